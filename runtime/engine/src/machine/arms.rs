//! A run's part in rollouts: which version it gets, and what is learned from it.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};
use stipule_contracts::{Digest, json};
use stipule_plan::SkillCall;
use stipule_rollout::{Assignment, Observed, Phase, Sample, Side};

use super::site::Site;
use super::{Machine, WorkItem};
use crate::event::{AssignmentKey, Fact};
use crate::record::SkillUsed;
use crate::rehearsal::{Script, Shadow};
use crate::{Failure, FailureKind, Path};

#[derive(Default)]
pub(super) struct Arms {
    /// The work that waits to hear which version it gets.
    asked: IndexMap<AssignmentKey, Vec<Site>>,
    /// The keys whose rollout has answered since the last commit. A candidate is confirmed before
    /// each use, so that a rollback reaches the rest of a run.
    pub(super) confirmed: HashSet<AssignmentKey>,
    /// The versions that had been rolled back when this driver took over.
    rolled_back: Vec<SkillUsed>,
    shadowed: HashSet<Path>,
    /// Its input, shared by all of its shadows.
    run_input: Option<Arc<Value>>,
}

impl Arms {
    pub(super) fn is_waiting(&self) -> bool {
        !self.asked.is_empty()
    }
}

impl Machine {
    /// A rollout that has to assign this key before the run can go on.
    pub fn unassigned(&self) -> Option<AssignmentKey> {
        self.arms.asked.last().map(|(lot, _)| lot.clone())
    }

    pub(super) fn hear_rollout(&mut self, assignment: Assignment) {
        let lot = (assignment.rollout, assignment.key.clone());
        let waiting = self.arms.asked.swap_remove(&lot);
        self.agenda
            .extend(waiting.into_iter().flatten().map(WorkItem::Proceed));

        // A run keeps its side from stage to stage. It loses the candidate only if the rollout has
        // stopped serving that.
        let has_stopped = assignment.side == Side::Stable && assignment.phase.is_none();
        if has_stopped || !self.state.assignments.contains_key(&lot) {
            self.record(&Path::root(), Fact::Assigned(Box::new(assignment)));
        }
        self.arms.confirmed.insert(lot);
    }

    pub(crate) fn set_rolled_back(&mut self, versions: Vec<SkillUsed>) {
        self.arms.rolled_back = versions;
    }

    /// The version that is to answer. If that is not known yet, the work is taken up again when it
    /// is.
    pub(super) fn version<'c>(
        &mut self,
        site: &Site,
        call: &'c SkillCall,
    ) -> Option<&'c SkillCall> {
        let Some((lot, candidate)) = self.lot(site, call).zip(call.candidate.as_deref()) else {
            return Some(call);
        };
        match self
            .state
            .assignments
            .get(&lot)
            .map(|assignment| assignment.side)
        {
            Some(Side::Stable) => Some(call),
            Some(Side::Candidate) if self.arms.confirmed.contains(&lot) => Some(candidate),
            _ => {
                self.arms.asked.entry(lot).or_default().push(site.clone());
                None
            }
        }
    }

    /// A run that started after a promotion had ended has no other version to fall back on.
    pub(super) fn refuse_rolled_back(&self, site: &Site, call: &SkillCall) -> Result<(), Failure> {
        let skill = &call.resolved.prepared.skill;
        let is_it = |used: &SkillUsed| used.id == *skill.id() && used.version == skill.version;
        if !self.arms.rolled_back.iter().any(is_it) {
            return Ok(());
        }
        let message = format!(
            "`{skill}` has been rolled back since this run started; go on with `stipule runs fork {} --from {} --use {}@VERSION`",
            self.state.admission.id,
            site.path.top(),
            skill.id()
        );
        Err(Failure::new(FailureKind::Denied, message))
    }

    pub(super) fn lot(&self, site: &Site, call: &SkillCall) -> Option<AssignmentKey> {
        call.resolved
            .rollout
            .map(|rollout| (rollout, self.rollout_key(site)))
    }

    /// That of the outermost workflow that gives one. `7` and `"7"` are one key.
    fn rollout_key(&self, site: &Site) -> Digest {
        let key = |site: &Site| {
            site.frame
                .plan
                .rollout_key
                .as_ref()?
                .evaluate(&site.frame.scope(&self.state))
                .ok()
        };
        let given = site
            .callers()
            .filter_map(key)
            .filter(|key| !key.is_null())
            .last();
        Digest::of(
            &match given.unwrap_or_else(|| json!({"run": self.state.admission.id})) {
                key @ (Value::Object(_) | Value::Array(_)) => key,
                key => json::to_text(&key).into(),
            },
        )
    }

    /// Call it before an attempt's end is recorded. The sample is the attempt that began first,
    /// since the one that ends first is more often a failure.
    pub(super) fn learn(&mut self, site: &Site, failure: Option<&Failure>) {
        let Some(call) = self.skill_at(site).filter(|_| self.is_under_way(site)) else {
            return;
        };
        let Some((lot, activity)) = self
            .state
            .activity(&site.path)
            .and_then(|it| Some((it.start.lot.as_ref()?, it)))
        else {
            return;
        };
        let Some(assignment) = self.state.assignments.get(lot) else {
            return;
        };
        let Some((phase, value)) = assignment.phase.zip(activity.attempt.measure(failure)) else {
            return;
        };
        let Assignment {
            rollout,
            side,
            share,
            ..
        } = *assignment;
        let sample = Sample {
            rollout,
            phase,
            key: assignment.key.clone(),
            run: self.state.admission.id.0.clone(),
            step: site.path.to_string(),
            shadow_run: None,
            observed: Observed::Single { side, share, value },
            is_first: self.state.first_in_rollout.get(lot) == Some(&site.path),
        };
        if phase != Phase::Shadow {
            return self.decided.samples.push(sample);
        }
        let Some(candidate) = call
            .candidate
            .as_deref()
            .filter(|it| it.is_confined() && !value.is_outage)
        else {
            return;
        };
        if self.arms.shadowed.insert(site.path.clone()) {
            let run_input = self
                .arms
                .run_input
                .get_or_insert_with(|| Arc::new(site.run_input().clone()));
            let mut script = Script::recorded(activity, &self.state, Arc::clone(run_input));
            script.reads_live = true;
            script.workflows = site.workflows();
            self.decided.shadows.push(Shadow {
                plan: site
                    .frame
                    .plan
                    .shadow(site.step(), site.path.as_str(), candidate),
                script,
                sample,
            });
        }
    }
}
