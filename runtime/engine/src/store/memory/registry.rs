//! The registry of the in-memory store.

use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use async_trait::async_trait;
use stipule_contracts::{Digest, SkillId};
use stipule_rollout::{Rollout, RolloutRouting, Sample};

use super::{Data, MemoryStore};
use crate::store::sampling::{self, StoredSample};
use crate::store::scores::DecisionScores;
use crate::store::{
    Feedback, MonitorErrors, NewRelease, Notice, Publishing, Registry, Release, RolloutChange,
    RolloutUpdate, StoreError,
};
use crate::{RunId, Timestamp};

pub(super) struct SampleRow {
    key: Digest,
    /// Its runs and its step are emptied when its run is deleted.
    pub(super) sample: StoredSample,
}

#[async_trait]
impl Registry for MemoryStore {
    async fn releases(&self) -> Result<Vec<Release>, StoreError> {
        let data = self.data();
        let releases = data.releases.iter().map(|(release, _)| release.clone());
        Ok(releases.collect())
    }

    async fn add_release(&self, new: NewRelease) -> Result<Publishing, StoreError> {
        let mut data = self.data();
        let versions = data
            .releases
            .iter()
            .filter(|(release, _)| release.id == new.release.id);
        if versions.count() != new.earlier_versions {
            return Ok(Publishing::Conflict);
        }
        data.check_blobs(&new.blobs)?;

        let pins = new.pins();
        data.store_pins(&pins);
        data.releases.push((new.release, pins));
        self.notifier.registry_changed();
        Ok(Publishing::Stored)
    }

    async fn routings(&self) -> Result<Vec<RolloutRouting>, StoreError> {
        Ok(self.data().routings())
    }

    async fn rollout(&self, number: u32) -> Result<Rollout, StoreError> {
        let data = self.data();
        match data.rollouts.iter().find(|found| found.number == number) {
            Some(rollout) => Ok(rollout.clone()),
            None => Err(StoreError::missing_rollout(number)),
        }
    }

    async fn rollouts_of(&self, skill: &SkillId) -> Result<Vec<Rollout>, StoreError> {
        Ok(self.data().rollouts_of(skill))
    }

    async fn update_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<RolloutUpdate, StoreError> {
        let mut data = self.data();
        let mut rollouts = data.rollouts_of(skill);

        let Ok(outcome) = catch_unwind(AssertUnwindSafe(|| change(&mut rollouts))) else {
            let message = "a write crashed, and none of its changes were stored".to_owned();
            return Err(StoreError::Unavailable(message));
        };
        if let Err(reason) = outcome {
            return Ok(RolloutUpdate::Refused(reason));
        }

        self.edit_rollouts(&mut data, |data| data.save_rollouts(rollouts));
        Ok(RolloutUpdate::Applied)
    }

    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError> {
        Ok(self.edit_rollouts(&mut self.data(), |data| data.add_evidence(&[], &feedback)))
    }

    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
        Ok(self.data().feedback.get(run).cloned().unwrap_or_default())
    }

    async fn monitor_errors(&self, rollout: u32) -> Result<Vec<MonitorErrors>, StoreError> {
        let data = self.data();
        let mut of_samples = Vec::new();
        for row in data.samples.values() {
            if row.sample.rollout == rollout {
                of_samples.extend(data.feedback_on(&row.sample));
            }
        }
        of_samples.sort_by_key(|given| given.at);

        let mut by_monitor: BTreeMap<&str, MonitorErrors> = BTreeMap::new();
        for given in of_samples {
            let Some(error) = &given.error else { continue };
            let earlier = by_monitor.get(given.metric.as_str());
            let errors = MonitorErrors {
                monitor: given.metric.clone(),
                count: earlier.map_or(0, |errors| errors.count) + 1,
                last_error: error.clone(),
            };
            by_monitor.insert(&given.metric, errors);
        }
        Ok(by_monitor.into_values().collect())
    }
}

impl MemoryStore {
    /// Makes an edit, and wakes the registry's subscribers if it has changed a routing.
    pub(super) fn edit_rollouts<T>(&self, data: &mut Data, edit: impl FnOnce(&mut Data) -> T) -> T {
        let before = data.routings();
        let result = edit(data);
        if data.routings() != before {
            for (index, routing) in before.iter().enumerate() {
                let rollout = &data.rollouts[index];
                if rollout.routing() != *routing
                    && let Some(notice) = Notice::of_rerouted(rollout)
                {
                    self.add_notices(data, &[notice]);
                }
            }
            self.notifier.registry_changed();
        }
        result
    }
}

impl Data {
    pub(super) fn routings(&self) -> Vec<RolloutRouting> {
        self.rollouts.iter().map(Rollout::routing).collect()
    }

    fn rollouts_of(&self, skill: &SkillId) -> Vec<Rollout> {
        let mut rollouts = self.rollouts.clone();
        rollouts.retain(|rollout| rollout.skill == *skill);
        rollouts
    }

    pub(super) fn is_key_sampled(&self, sample: &Sample) -> bool {
        self.samples.values().any(|row| row.has_key_of(sample))
    }

    /// Returns the feedback on a sample's decisions.
    fn feedback_on(&self, sample: &StoredSample) -> Vec<&Feedback> {
        let mut feedback = Vec::new();
        for run in sample.runs() {
            feedback.extend(
                self.feedback
                    .get(&RunId(run.to_owned()))
                    .into_iter()
                    .flatten(),
            );
        }
        feedback.retain(|given| given.step.as_str() == sample.step);
        feedback
    }

    fn save_rollouts(&mut self, rollouts: Vec<Rollout>) {
        for mut rollout in rollouts {
            if rollout.number == 0 {
                rollout.number = self.rollouts.len() as u32 + 1;
                self.rollouts.push(rollout);
            } else if let Some(stored) = self.rollouts.get_mut(rollout.number as usize - 1) {
                *stored = rollout;
            }
        }
    }

    /// Stores samples and feedback. Returns how many scores have reached the guards.
    pub(super) fn add_evidence(&mut self, samples: &[Sample], feedback: &[Feedback]) -> usize {
        for given in feedback {
            let of_run = self.feedback.entry(given.run.clone()).or_default();
            of_run.push(given.clone());
        }
        self.index_feedback(feedback);

        self.add_samples(samples);
        self.apply_feedback(feedback)
    }

    fn add_samples(&mut self, samples: &[Sample]) {
        for sample in samples {
            let number = self.next_number();
            let mut stored = StoredSample::from(sample);
            let scores = self.scores_of([&stored]);
            let is_key_sampled = self.is_key_sampled(sample);

            if let Some(rollout) = sampling::count_decision(&mut self.rollouts, sample)
                && !is_key_sampled
            {
                sampling::observe_sample(rollout, &mut stored, &scores, Timestamp::now());
                let row = SampleRow {
                    key: sample.key.clone(),
                    sample: stored,
                };
                self.samples.insert(number, row);
            }
        }
    }

    fn apply_feedback(&mut self, feedback: &[Feedback]) -> usize {
        let scored_runs: HashSet<_> = feedback.iter().map(|given| given.run.0.as_str()).collect();
        let mut samples = BTreeMap::new();
        for (&number, row) in &self.samples {
            if row.sample.runs().any(|run| scored_runs.contains(run)) {
                samples.insert(number, row.sample.clone());
            }
        }

        let scores = self.scores_of(samples.values());
        let now = Timestamp::now();
        let applied =
            sampling::apply_feedback(&mut self.rollouts, &mut samples, &scores, feedback, now);

        for (number, sample) in samples {
            if let Some(row) = self.samples.get_mut(&number) {
                row.sample = sample;
            }
        }
        applied.counted
    }

    fn scores_of<'s>(&self, samples: impl IntoIterator<Item = &'s StoredSample>) -> DecisionScores {
        let mut scores = DecisionScores::default();
        for sample in samples {
            for given in self.feedback_on(sample) {
                scores.add(given);
            }
        }
        scores
    }
}

impl SampleRow {
    fn has_key_of(&self, other: &Sample) -> bool {
        self.sample.rollout == other.rollout
            && self.sample.phase == other.phase
            && self.key == other.key
    }
}
