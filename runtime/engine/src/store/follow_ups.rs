//! Work that follows a decision: a shadow, or a judge's score.
//!
//! A follow-up is stored in the commit that ends its decision, and is deleted in the commit that
//! stores its result. So a crash loses none, and no result is stored twice. It belongs to the
//! process that has stored it, and any other may adopt it once that process is dead.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use stipule_rollout::{Rollout, RolloutState, Sample, Stage};

use super::{Entry, Feedback, NewRun, StoreError};
use crate::{Path, RunId, Timestamp};

/// The part of a store that holds pending shadows and judges.
#[async_trait]
pub trait FollowUps: Send + Sync {
    /// Returns follow-ups that the caller is to work on, oldest first. None of them is returned
    /// again while its lease exists. Fewer than the limit means that there are no more.
    ///
    /// A shadow whose rollout is paused or has left its shadow stage is deleted, and not returned.
    async fn lease_follow_ups(
        &self,
        request: FollowUpRequest,
    ) -> Result<Vec<FollowUpLease>, StoreError>;

    /// Stores a follow-up's result, and deletes the follow-up. An empty result only deletes it.
    ///
    /// After an error, the caller may try again with the same lease.
    async fn finish_follow_up(
        &self,
        lease: &FollowUpLease,
        result: FollowUpResult,
    ) -> Result<Finishing, StoreError>;

    /// Gives up a follow-up that cannot be done now. Any process may adopt it from `until` on.
    async fn postpone_follow_up(
        &self,
        lease: &FollowUpLease,
        until: Timestamp,
    ) -> Result<(), StoreError>;

    /// Returns how many follow-ups belong to this process, whether or not they are leased.
    async fn count_own_follow_ups(&self) -> Result<u64, StoreError>;
}

/// A shadow or a judge's score that is still to be made.
#[derive(Clone, Debug)]
pub struct FollowUp {
    /// The run that made the decision. The follow-up is deleted with it.
    pub run: RunId,
    /// The step that made the decision.
    pub step: Path,
    /// What is to be done.
    pub kind: FollowUpKind,
    /// Whatever else the work needs, as JSON. A store never looks inside it.
    pub payload: String,
}

/// The kinds of follow-up. This type is part of the stored format.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FollowUpKind {
    /// A rollout's candidate tries the step. This is the stable version's half of the pair.
    Shadow(Sample),
    /// A judge scores the decision.
    Judge,
}

impl FollowUp {
    /// Returns the stable version's half of the pair, if this is a shadow.
    pub fn shadow_sample(&self) -> Option<&Sample> {
        match &self.kind {
            FollowUpKind::Shadow(sample) => Some(sample),
            FollowUpKind::Judge => None,
        }
    }

    /// Returns whether the work is worth paying for, given the rollouts that shadows name.
    ///
    /// Before a store keeps a shadow, it also checks that the key has no sample and no other
    /// pending shadow in that rollout's shadow phase.
    pub fn is_wanted(&self, rollouts: &[Rollout]) -> bool {
        let Some(sample) = self.shadow_sample() else {
            return true;
        };
        let Some(rollout) = rollouts.iter().find(|found| found.number == sample.rollout) else {
            return false;
        };
        sample.is_eligible()
            && rollout.state == RolloutState::Active
            && rollout.stage == Some(Stage::Shadow)
    }
}

/// The follow-ups that a caller asks for.
#[derive(Clone, Copy, Debug)]
pub struct FollowUpRequest {
    /// The largest number to return.
    pub limit: u32,
    /// Whether to take over those that have no living owner, once this process's own are used up.
    pub adopts: bool,
    /// The present time, which ends postponements.
    pub now: Timestamp,
}

/// A follow-up as a store holds it.
#[derive(Clone, Debug)]
pub struct StoredFollowUp {
    /// The follow-up's number. A later one has a higher number.
    pub number: i64,
    /// How often it has been adopted, after a crash or a postponement.
    pub adoptions: u32,
    /// The work.
    pub work: FollowUp,
}

/// A follow-up that this process is working on. If the lease is dropped unfinished, the process
/// gets the follow-up again when it next asks.
#[derive(Debug)]
pub struct FollowUpLease {
    /// The follow-up's number. A later one has a higher number.
    pub number: i64,
    /// How often it has been adopted, after a crash or a postponement.
    pub adoptions: u32,
    /// The work.
    pub work: FollowUp,
    leased: Arc<Mutex<BTreeSet<i64>>>,
}

impl Drop for FollowUpLease {
    fn drop(&mut self) {
        lock(&self.leased).remove(&self.number);
    }
}

/// What a follow-up has produced.
#[derive(Clone, Debug, Default)]
pub struct FollowUpResult {
    /// A shadow's own run, with its only entry, which ends it. The entry may carry the paired
    /// sample, feedback and further follow-ups.
    pub shadow: Option<(NewRun, Entry)>,
    /// A judge's scores and errors.
    pub feedback: Vec<Feedback>,
}

/// The outcome of finishing a follow-up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Finishing {
    /// The result is stored.
    Stored,
    /// The follow-up had been finished already, or deleted with its run. Nothing was stored.
    Gone,
}

/// The follow-ups that one process has leased. They are not marked in the database, so a write
/// whose answer is lost cannot leave one marked that nobody works on.
#[derive(Default)]
pub struct FollowUpLeases {
    leased: Arc<Mutex<BTreeSet<i64>>>,
    /// Callers take turns, or one could read a row that another leases and finishes meanwhile.
    turn: tokio::sync::Mutex<()>,
}

impl FollowUpLeases {
    /// Leases the follow-ups that `find` returns. It is given the numbers to leave out.
    pub async fn lease<F>(
        &self,
        find: impl FnOnce(Vec<i64>) -> F,
    ) -> Result<Vec<FollowUpLease>, StoreError>
    where
        F: Future<Output = Result<Vec<StoredFollowUp>, StoreError>>,
    {
        let _turn = self.turn.lock().await;
        let under_way = lock(&self.leased).iter().copied().collect();

        let mut leases = Vec::new();
        for stored in find(under_way).await? {
            lock(&self.leased).insert(stored.number);
            leases.push(FollowUpLease {
                number: stored.number,
                adoptions: stored.adoptions,
                work: stored.work,
                leased: Arc::clone(&self.leased),
            });
        }
        Ok(leases)
    }
}

fn lock(leased: &Mutex<BTreeSet<i64>>) -> MutexGuard<'_, BTreeSet<i64>> {
    leased.lock().unwrap_or_else(PoisonError::into_inner)
}
