//! A run's part in rollouts: which version of a skill it gets, and the samples that it yields.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_plan::{Arm, Resolved, SkillCall};
use stipule_rollout::{Assignment, Observed, Phase, Sample, Side};
use stipule_source::json;

use super::Machine;
use super::cursor::StepCursor;
use super::other_skills::mentioned_versions;
use super::walk::WorkItem;
use crate::event::{AssignmentKey, Fact};
use crate::record::{SkillUsed, UsedAs};
use crate::rehearsal::{Script, Shadow};
use crate::state::Activity;
use crate::{Failure, FailureKind, Path};

/// What the machine remembers about the rollouts that the run has reached.
#[derive(Default)]
pub(super) struct Rollouts {
    /// The work that cannot begin until a rollout has said which version it gets.
    unassigned: IndexMap<AssignmentKey, Vec<StepCursor>>,
    /// The keys whose rollout has answered since the last commit. A candidate is confirmed before
    /// each use, so that a rollback reaches the rest of a run.
    confirmed: HashSet<AssignmentKey>,
    /// The versions that had been rolled back when this driver took over.
    rolled_back: Vec<SkillUsed>,
    /// The work for which a shadow has been requested, with the number of the rollout.
    shadowed: HashSet<(Path, u32)>,
    /// The run's input, which all of its shadows share.
    run_input: Option<Arc<Value>>,
}

impl Rollouts {
    pub(super) fn has_unassigned_work(&self) -> bool {
        !self.unassigned.is_empty()
    }

    pub(super) fn forget_confirmations(&mut self) {
        self.confirmed.clear();
    }
}

// Picking a version.
impl Machine {
    /// Returns a key that its rollout has to assign before the run can go on. The driver answers
    /// with [`Signal::Assigned`](super::Signal::Assigned).
    pub fn pending_assignment(&self) -> Option<AssignmentKey> {
        let (key, _) = self.rollouts.unassigned.last()?;
        Some(key.clone())
    }

    /// Sets the versions that no step may begin.
    pub(crate) fn set_rolled_back(&mut self, versions: Vec<SkillUsed>) {
        self.rollouts.rolled_back = versions;
    }

    pub(super) fn on_assigned(&mut self, assignment: Assignment) {
        let key = (assignment.rollout, assignment.key.clone());
        if let Some(cursors) = self.rollouts.unassigned.swap_remove(&key) {
            let ready = cursors.into_iter().map(WorkItem::Proceed);
            self.queue.extend(ready);
        }

        self.record_assignment(assignment);
        self.rollouts.confirmed.insert(key);
    }

    /// Records what a rollout has assigned, unless the run keeps what it got earlier.
    pub(super) fn record_assignment(&mut self, assignment: Assignment) {
        let key = (assignment.rollout, assignment.key.clone());
        if assignment.has_stopped() || !self.state.assignments.contains_key(&key) {
            self.record(&Path::root(), Fact::Assigned(Box::new(assignment)));
        }
    }

    /// Returns the version of a skill that is to run. If that is not known yet, returns `None`, and
    /// the work proceeds again when it is.
    pub(super) fn pick_version<'s>(
        &mut self,
        cursor: &StepCursor,
        skill: &'s SkillCall,
    ) -> Option<&'s SkillCall> {
        match (self.pick_side(cursor, &skill.resolved)?, &skill.candidate) {
            (Side::Candidate, Some(candidate)) => Some(candidate),
            _ => Some(skill),
        }
    }

    /// Returns the run's side in a skill's rollout, or `None` if the rollout has to be asked.
    pub(super) fn pick_side(&mut self, cursor: &StepCursor, skill: &Resolved) -> Option<Side> {
        if skill.candidate.is_none() {
            return Some(Side::Stable);
        }
        let Some(key) = self.assignment_key(cursor, skill) else {
            return Some(Side::Stable);
        };

        let assignment = self.state.assignments.get(&key);
        match assignment.map(|assignment| assignment.side) {
            Some(Side::Stable) => Some(Side::Stable),
            Some(Side::Candidate) if self.rollouts.confirmed.contains(&key) => {
                Some(Side::Candidate)
            }
            Some(Side::Candidate) | None => {
                let cursors = self.rollouts.unassigned.entry(key).or_default();
                cursors.push(cursor.clone());
                None
            }
        }
    }

    /// Fails if a version has been rolled back. A run that started after the version's promotion
    /// had ended has no other version to fall back on.
    pub(super) fn check_not_rolled_back(
        &self,
        cursor: &StepCursor,
        version: &Resolved,
    ) -> Result<(), Failure> {
        let skill = &version.prepared.skill;
        let is_same = |used: &SkillUsed| used.id == *skill.id() && used.version == skill.version;
        if !self.rollouts.rolled_back.iter().any(is_same) {
            return Ok(());
        }

        let message = format!(
            "`{skill}` has been rolled back since this run started; continue with `stipule runs \
             fork {} --from {} --use {}@VERSION`",
            self.state.header.id,
            cursor.path.top_step(),
            skill.id()
        );
        Err(Failure::new(FailureKind::Denied, message))
    }

    /// Returns the key by which the skill's rollout assigns this run, if the skill has one.
    pub(super) fn assignment_key(
        &self,
        cursor: &StepCursor,
        skill: &Resolved,
    ) -> Option<AssignmentKey> {
        Some((skill.rollout?, self.rollout_key(cursor)))
    }

    /// Returns the key by which any rollout assigns this run.
    pub(super) fn rollout_key(&self, cursor: &StepCursor) -> Digest {
        let key = match self.evaluate_rollout_key(cursor) {
            Some(key @ (Value::Object(_) | Value::Array(_))) => key,
            // `7` and `"7"` are the same key.
            Some(scalar) => json::to_text(&scalar).into(),
            None => json!({"run": self.state.header.id}),
        };
        Digest::of(&key)
    }

    /// Returns the `rollout_key` of the outermost workflow in which it has a value.
    fn evaluate_rollout_key(&self, cursor: &StepCursor) -> Option<Value> {
        let mut outermost = None;
        for caller in cursor.call_stack() {
            if let Some(formula) = &caller.frame.plan.rollout_key
                && let Ok(key) = formula.evaluate(&caller.frame.scope(&self.state))
                && !key.is_null()
            {
                outermost = Some(key);
            }
        }
        outermost
    }
}

// Taking samples.
impl Machine {
    /// Reports an attempt to the rollout of each skill that it has used. Call this before the
    /// attempt's end is recorded.
    pub(super) fn sample_attempt(&mut self, cursor: &StepCursor, failure: Option<&Failure>) {
        let Some(skill) = self.running_skill(cursor) else {
            return;
        };
        let Some(activity) = self.state.activity(&cursor.path) else {
            return;
        };

        // Several uses of one skill are one decision for its rollout.
        let mut keys = IndexSet::new();
        keys.extend(activity.start.assignment_key.clone());
        for usage in &activity.skill_uses {
            keys.extend(usage.assignment_key.clone());
        }

        let is_outage = failure.is_some_and(|failure| failure.is_outage);
        for key in keys {
            let Some(sample) = self.make_sample(cursor, &key, failure) else {
                continue;
            };
            if sample.phase != Phase::Shadow {
                self.transition.samples.push(sample);
            } else if skill.is_confined() && !is_outage {
                self.request_shadow(cursor, skill, sample);
            }
        }
    }

    fn make_sample(
        &self,
        cursor: &StepCursor,
        key: &AssignmentKey,
        failure: Option<&Failure>,
    ) -> Option<Sample> {
        let activity = self.state.activity(&cursor.path)?;
        let assignment = self.state.assignments.get(key)?;
        let phase = assignment.phase?;
        let measure = activity.attempt.measure(failure)?;

        // The guards count the work that began first, since the work that ends first is more often
        // a failure.
        let is_first = self.state.first_in_rollout.get(key) == Some(&cursor.path);

        Some(Sample {
            rollout: assignment.rollout,
            phase,
            key: assignment.key.clone(),
            run: self.state.header.id.0.clone(),
            step: cursor.path.to_string(),
            shadow_run: None,
            observed: Observed::Single {
                side: assignment.side,
                share: assignment.share,
                value: measure,
            },
            is_first,
        })
    }

    /// Asks the driver to try the candidate on what the stable version was given, once for a path.
    fn request_shadow(&mut self, cursor: &StepCursor, skill: &SkillCall, sample: Sample) {
        let Some(activity) = self.state.activity(&cursor.path) else {
            return;
        };
        let is_new = self
            .rollouts
            .shadowed
            .insert((cursor.path.clone(), sample.rollout));
        if !is_new {
            return;
        }

        let run_input = self
            .rollouts
            .run_input
            .get_or_insert_with(|| Arc::new(cursor.run_input().clone()));
        let mut script = Script {
            reads_live: true,
            workflows: cursor.workflow_names(),
            ..Script::recorded(activity, &self.state, Arc::clone(run_input))
        };
        let Some(candidate) = with_candidate(skill, activity, sample.rollout, &mut script) else {
            return;
        };

        let plan = &cursor.frame.plan;
        self.transition.shadows.push(Shadow {
            plan: plan.shadow(cursor.step(), cursor.path.as_str(), &candidate),
            script,
            sample,
        });
    }
}

/// Returns the call of an attempt with a rollout's candidate in place of its stable version.
///
/// That version may be the step's own, one that the prompt names, or one that the model has loaded.
/// For the last of these, it is the script that changes.
fn with_candidate(
    skill: &SkillCall,
    activity: &Activity,
    rollout: u32,
    script: &mut Script,
) -> Option<SkillCall> {
    if skill.resolved.rollout == Some(rollout) {
        return skill.candidate.as_deref().cloned();
    }

    let mut call = skill.clone();
    call.mentioned = mentioned_versions(skill, activity);
    let mut has_candidate = false;

    for (planned, version) in skill.mentioned.iter().zip(&mut call.mentioned) {
        if planned.resolved.rollout == Some(rollout)
            && let Some(candidate) = &planned.resolved.candidate
        {
            version.resolved = Resolved::new(Arc::clone(candidate), Arm::Shadow);
            has_candidate = true;
        }
    }

    for usage in &mut script.skill_uses {
        let is_in_rollout = matches!(usage.assignment_key, Some((number, _)) if number == rollout);
        if is_in_rollout && let Some(candidate) = usage.candidate.take() {
            // The guidance has the stable version's text, so it is composed again.
            script.recomposes_guidance |= usage.used_as == UsedAs::LanguageSkill;
            usage.skill = candidate;
            usage.arm = Arm::Shadow;
            has_candidate = true;
        }
    }

    if has_candidate { Some(call) } else { None }
}
