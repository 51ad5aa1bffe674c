//! A run's part in rollouts: which version of a skill it gets, and the samples that it yields.

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_plan::{Resolved, SkillCall};
use stipule_rollout::{Assignment, Observed, Phase, Sample, Side};
use stipule_source::json;

use super::Machine;
use super::cursor::StepCursor;
use super::walk::WorkItem;
use crate::event::{AssignmentKey, Fact};
use crate::record::SkillUsed;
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
        if skill.exemption.is_some() {
            return Some(skill);
        }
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
        // An attempt can begin in a rollout, and be resumed on a model that is no part of it.
        if skill.exemption.is_none() {
            keys.extend(activity.start.assignment_key.clone());
        }
        for usage in &activity.skill_uses {
            keys.extend(usage.assignment_key.clone());
        }

        let is_outage = failure.is_some_and(|failure| failure.is_outage);
        let has_fallen_back = activity.attempt.has_fallen_back;
        for key in keys {
            let Some(mut sample) = self.make_sample(cursor, &key, failure) else {
                continue;
            };

            // A fallback's answer says nothing about the arm's model, but that it could not answer.
            let is_own_rollout = skill.resolved.rollout == Some(sample.rollout);
            if is_own_rollout && skill.is_in_model_trial() && has_fallen_back {
                if sample.phase == Phase::Shadow {
                    continue;
                }
                count_as_outage(&mut sample);
            }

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
}

fn count_as_outage(sample: &mut Sample) {
    if let Observed::Single { value, .. } = &mut sample.observed {
        value.has_failed = true;
        value.is_outage = true;
    }
}
