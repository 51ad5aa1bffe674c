//! A store that lives in memory, for tests and for runs that need not outlast their process.

mod decisions;
mod events;
mod firings;
mod follow_ups;
mod maintenance;
mod notices;
mod queues;
mod registry;
mod runs;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use stipule_contracts::Digest;
use stipule_rollout::Rollout;

use self::decisions::DecisionRows;
use self::events::EventRow;
use self::firings::{FiringRow, ScheduleRow};
use self::follow_ups::FollowUpRow;
use self::notices::NoticeRow;
use self::queues::TurnRow;
use self::registry::SampleRow;
use self::runs::RunRow;
use super::{
    AnswerCache, BlobStore, ChangeFeed, Feedback, FiringState, FollowUpLeases, Mark, NewAnswer,
    NewBlob, NoticeRouter, Notifier, Pins, Probe, Release, StoreError, Subscription, Topic,
};
use crate::{RunId, Status, Timestamp};

/// A store that behaves like the durable ones, but forgets everything with its last handle.
///
/// Each handle stands for one process. Dropping it interrupts the runs that it drives.
pub struct MemoryStore {
    data: Arc<Mutex<Data>>,
    notifier: Notifier,
    router: NoticeRouter,
    driver: DriverId,
    follow_up_leases: FollowUpLeases,
}

type DriverId = u64;

/// All that the store holds. A write checks everything before it changes anything, so that one
/// that fails leaves nothing behind.
#[derive(Default)]
struct Data {
    /// The last number that was given to a row of any kind, or to a driver.
    last_number: i64,
    living_drivers: HashSet<DriverId>,
    runs: HashMap<RunId, RunRow>,
    runs_by_key: HashMap<Digest, RunId>,
    contents: HashMap<Digest, String>,
    blobs: HashMap<Digest, BlobRow>,
    answers: HashMap<Digest, NewAnswer>,
    releases: Vec<(Release, Pins)>,
    /// A rollout's number is its index plus one.
    rollouts: Vec<Rollout>,
    samples: BTreeMap<i64, SampleRow>,
    feedback: HashMap<RunId, Vec<Feedback>>,
    follow_ups: BTreeMap<i64, FollowUpRow>,
    decisions: DecisionRows,
    /// The events, oldest first.
    events: Vec<EventRow>,
    /// The runs in each queue, in order of arrival.
    queues: HashMap<Digest, Vec<TurnRow>>,
    firings: BTreeMap<i64, FiringRow>,
    schedules: HashMap<String, ScheduleRow>,
    /// The notices, oldest first.
    notices: Vec<NoticeRow>,
}

struct BlobRow {
    bytes: Vec<u8>,
    held_until: Option<Timestamp>,
}

impl MemoryStore {
    /// Makes an empty store.
    pub fn new() -> Self {
        let data = Arc::new(Mutex::new(Data::default()));
        let notifier = Notifier::new(&data);
        Self::handle(data, notifier)
    }

    /// Returns another handle on the same store, which stands for another process.
    pub fn connect(&self) -> Self {
        Self::handle(Arc::clone(&self.data), self.notifier.clone())
    }

    fn handle(data: Arc<Mutex<Data>>, notifier: Notifier) -> Self {
        let driver = lock(&data).next_number().cast_unsigned();
        lock(&data).living_drivers.insert(driver);
        Self {
            data,
            notifier,
            router: NoticeRouter::default(),
            driver,
            follow_up_leases: FollowUpLeases::default(),
        }
    }

    fn data(&self) -> MutexGuard<'_, Data> {
        lock(&self.data)
    }
}

impl Default for MemoryStore {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for MemoryStore {
    fn drop(&mut self) {
        self.data().living_drivers.remove(&self.driver);
    }
}

fn lock(data: &Mutex<Data>) -> MutexGuard<'_, Data> {
    data.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Data {
    fn next_number(&mut self) -> i64 {
        self.last_number += 1;
        self.last_number
    }

    fn check_blobs(&self, digests: &[Digest]) -> Result<(), StoreError> {
        for digest in digests {
            if !self.blobs.contains_key(digest) {
                return Err(StoreError::MissingBlob(digest.clone()));
            }
        }
        Ok(())
    }

    fn end_holds(&mut self, digests: &[Digest]) {
        for digest in digests {
            if let Some(blob) = self.blobs.get_mut(digest) {
                blob.held_until = None;
            }
        }
    }

    fn store_pins(&mut self, pins: &Pins) {
        for (digest, body) in pins.contents() {
            if !self.contents.contains_key(digest) {
                self.contents.insert(digest.clone(), body.clone());
            }
        }
        self.end_holds(pins.blobs());
    }
}

#[async_trait]
impl AnswerCache for MemoryStore {
    async fn cached_answer(
        &self,
        key: &Digest,
        since: Timestamp,
    ) -> Result<Option<String>, StoreError> {
        Ok(match self.data().answers.get(key) {
            Some(cached) if cached.stored_at >= since => Some(cached.answer.clone()),
            _ => None,
        })
    }

    async fn put_answer(&self, answer: NewAnswer) -> Result<(), StoreError> {
        let answers = &mut self.data().answers;
        answers.retain(|_, cached| cached.expires_at >= answer.stored_at);
        answers.insert(answer.key.clone(), answer);
        Ok(())
    }
}

#[async_trait]
impl BlobStore for MemoryStore {
    async fn put_blob(&self, blob: NewBlob) -> Result<(), StoreError> {
        let mut data = self.data();
        let row = data.blobs.entry(blob.digest).or_insert(BlobRow {
            bytes: blob.bytes,
            held_until: None,
        });
        row.held_until = row.held_until.max(Some(blob.held_until));
        Ok(())
    }

    async fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        Ok(self.data().blobs.get(digest).map(|blob| blob.bytes.clone()))
    }
}

impl ChangeFeed for MemoryStore {
    fn subscribe(&self, topic: Topic) -> Subscription {
        self.notifier.subscribe(topic)
    }
}

/// All handles share one notifier, so the watcher has only to find what no write reports: a driver
/// that has gone, and a run whose time has come.
#[async_trait]
impl Probe for Mutex<Data> {
    async fn activity_mark(&self) -> Result<Mark, StoreError> {
        let data = lock(self);
        let drivers = data.living_drivers.len();
        Ok(Mark(format!("{} {drivers}", data.last_number)))
    }

    async fn run_marks(&self, runs: Vec<RunId>) -> Result<HashMap<RunId, Mark>, StoreError> {
        let data = lock(self);
        let mut marks = HashMap::new();
        for id in runs {
            if let Some(run) = data.runs.get(&id)
                && run.status == Status::Running
                && !data.is_driven(run)
            {
                marks.insert(id, Mark(format!("lost its driver in epoch {}", run.epoch)));
            }
        }
        Ok(marks)
    }

    async fn runs_with_messages(&self) -> Result<Vec<RunId>, StoreError> {
        let data = lock(self);
        let runs = data.runs.values().filter(|run| !run.inbox.is_empty());
        Ok(runs.map(|run| run.header.id.clone()).collect())
    }

    async fn has_due_runs(&self, now: Timestamp) -> Result<bool, StoreError> {
        let data = lock(self);
        Ok(data.runs.values().any(|run| data.is_due(run, now)))
    }

    async fn has_pending_firings(&self) -> Result<bool, StoreError> {
        let data = lock(self);
        let mut states = data.firings.values().map(|row| row.firing.state);
        Ok(states.any(|state| state == FiringState::Pending))
    }

    async fn has_due_notices(&self, now: Timestamp) -> Result<bool, StoreError> {
        Ok(lock(self).notices.iter().any(|notice| notice.is_due(now)))
    }

    async fn has_adoptable_follow_ups(&self, now: Timestamp) -> Result<bool, StoreError> {
        let data = lock(self);
        let mut rows = data.follow_ups.values();
        Ok(rows.any(|row| data.is_adoptable(row, now)))
    }

    async fn registry_mark(&self) -> Result<Mark, StoreError> {
        Ok(Mark(String::new()))
    }
}
