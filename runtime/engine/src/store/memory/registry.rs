//! The registry of the in-memory store.

use std::collections::{BTreeMap, HashSet};
use std::panic::{AssertUnwindSafe, catch_unwind};

use async_trait::async_trait;
use stipule_contracts::{Digest, SkillId};
use stipule_rollout::{Rollout, RolloutRouting, Sample};

use super::{Data, MemoryStore};
use crate::store::sampling::{self, FirstScores, StoredSample};
use crate::store::{
    Feedback, NewRelease, Notice, Publishing, Registry, Release, RolloutChange, RolloutUpdate,
    StoreError,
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

    async fn update_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<RolloutUpdate, StoreError> {
        let mut data = self.data();
        let mut rollouts = data.rollouts.clone();
        rollouts.retain(|rollout| rollout.skill == *skill);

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
        Ok(self.edit_rollouts(&mut self.data(), |data| data.add_feedback(feedback)))
    }

    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
        Ok(self.data().feedback.get(run).cloned().unwrap_or_default())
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

    pub(super) fn add_samples(&mut self, samples: &[Sample]) {
        for sample in samples {
            let number = self.next_number();
            let stored = StoredSample::from(sample);
            let scores = self.first_scores([&stored]);
            let is_key_sampled = self.samples.values().any(|row| row.has_key_of(sample));

            if let Some(rollout) = sampling::count_decision(&mut self.rollouts, sample)
                && !is_key_sampled
            {
                sampling::observe_sample(rollout, &stored, &scores, Timestamp::now());
                let row = SampleRow {
                    key: sample.key.clone(),
                    sample: stored,
                };
                self.samples.insert(number, row);
            }
        }
    }

    fn add_feedback(&mut self, feedback: Vec<Feedback>) -> usize {
        let scored_runs: HashSet<_> = feedback.iter().map(|given| given.run.0.as_str()).collect();
        let mut samples = BTreeMap::new();
        for (&number, row) in &self.samples {
            if row.sample.runs().any(|run| scored_runs.contains(run)) {
                samples.insert(number, row.sample.clone());
            }
        }

        let scores = self.first_scores(samples.values());
        let now = Timestamp::now();
        let counted =
            sampling::apply_feedback(&mut self.rollouts, &samples, scores, &feedback, now);

        for given in feedback {
            let of_run = self.feedback.entry(given.run.clone()).or_default();
            of_run.push(given);
        }
        counted
    }

    fn first_scores<'s>(&self, samples: impl IntoIterator<Item = &'s StoredSample>) -> FirstScores {
        let mut scores = FirstScores::default();
        for run in samples.into_iter().flat_map(StoredSample::runs) {
            let Some(feedback) = self.feedback.get(&RunId(run.to_owned())) else {
                continue;
            };
            for given in feedback {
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
