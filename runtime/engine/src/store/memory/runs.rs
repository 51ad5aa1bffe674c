//! The run log of the in-memory store.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};

use async_trait::async_trait;
use stipule_contracts::Digest;

use super::{Data, DriverId, MemoryStore};
use crate::store::{
    ANY_SKILL, Admitted, Entry, InboxMessage, InboxRequest, Lease, Listener, MAX_COMMIT_BYTES,
    NewRun, PinKind, Query, RunLog, RunScope, StoreError, Summary, WakeColumns,
};
use crate::{Path, RunId, Status, Timestamp};

pub(super) struct RunRow {
    pub(super) number: i64,
    pub(super) header: NewRun,
    /// The stored status, which stays `running` when the driver dies.
    pub(super) status: Status,
    pub(super) epoch: u32,
    driver: Option<DriverId>,
    /// The time at which a driver last released the run.
    pub(super) left_at: Option<Timestamp>,
    clock: WakeColumns,
    pub(super) entries: Vec<String>,
    pub(super) inbox: Vec<InboxMessage>,
    pub(super) blobs: Vec<Digest>,
    /// The run gets the events whose numbers are higher than this.
    pub(super) events_after: i64,
    pub(super) listeners: HashMap<Path, Listener>,
    pub(super) taken_events: HashSet<String>,
    /// Those of the taken events that a fork has only from its parent.
    pub(super) inherited_events: HashSet<String>,
    /// The queue that the run has joined, even if it has left it since.
    pub(super) queue: Option<Digest>,
}

#[async_trait]
impl RunLog for MemoryStore {
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError> {
        self.admit_locked(&mut self.data(), run, entry)
    }

    async fn claim(&self, run: &RunId) -> Result<Option<Lease>, StoreError> {
        let mut data = self.data();
        if data.is_driven(data.run(run)?) {
            return Ok(None);
        }

        let row = data.run_mut(run)?;
        row.epoch += 1;
        row.driver = Some(self.driver);
        row.status = Status::Running;
        self.notifier.claimed(run);
        Ok(Some(Lease {
            run: run.clone(),
            epoch: row.epoch,
        }))
    }

    async fn append(&self, lease: &Lease, entry: Entry) -> Result<Vec<InboxMessage>, StoreError> {
        let mut data = self.data();
        data.check_lease(lease)?;
        data.check_entry(&entry)?;
        self.commit(&mut data, &lease.run, entry)
    }

    async fn post(&self, run: &RunId, request: &InboxRequest) -> Result<(), StoreError> {
        let mut data = self.data();
        data.post(run, request.clone())?;
        self.notifier.posted(run);
        Ok(())
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<InboxMessage>, StoreError> {
        Ok(match self.data().runs.get(run) {
            Some(row) => row.inbox.clone(),
            None => Vec::new(),
        })
    }

    async fn entries(&self, run: &RunId, skipped: u32) -> Result<Vec<String>, StoreError> {
        let data = self.data();
        let entries = data.run(run)?.entries.iter();
        Ok(entries.skip(skipped as usize).cloned().collect())
    }

    async fn content(&self, digest: &Digest) -> Result<Option<String>, StoreError> {
        Ok(self.data().contents.get(digest).cloned())
    }

    async fn runs(&self, query: Query) -> Result<Vec<Summary>, StoreError> {
        let data = self.data();
        let mut rows: Vec<_> = data
            .runs
            .values()
            .filter(|run| run.matches(&query))
            .collect();
        rows.sort_by_key(|run| Reverse(run.number));
        rows.truncate(query.limit as usize);
        Ok(rows.into_iter().map(|run| data.summary(run)).collect())
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<RunId>, StoreError> {
        let data = self.data();
        let mut rows: Vec<_> = data
            .runs
            .values()
            .filter(|run| data.is_due(run, now))
            .collect();
        rows.sort_by_key(|run| run.number);
        Ok(rows.into_iter().map(|run| run.header.id.clone()).collect())
    }
}

impl MemoryStore {
    /// Admits a run, for a caller that holds the lock on the data.
    pub(super) fn admit_locked(
        &self,
        data: &mut Data,
        run: NewRun,
        mut entry: Entry,
    ) -> Result<Admitted, StoreError> {
        let events_after = entry.listening.events_after;
        if let Some(key) = &run.key
            && let Some(known) = data.runs_by_key.get(key)
        {
            return Ok(Admitted::Known(known.clone()));
        }
        if data.runs.contains_key(&run.id) {
            let message = format!("run {} is in the store already", run.id);
            return Err(StoreError::Unavailable(message));
        }
        if let Some(queue) = &entry.queue
            && let Some(holder) = data.holder_if_busy(queue)
        {
            entry = run.queued_entry(&entry, holder)?;
        }
        data.check_blobs(run.pins.blobs())?;
        data.check_entry(&entry)?;

        let lease = Lease {
            run: run.id.clone(),
            epoch: 1,
        };
        let is_queued = entry.status == Status::Queued;
        let is_fork = run.parent.is_some();
        let is_late = events_after.is_some_and(|number| data.has_events_after(number));
        data.insert_run(run, entry.clock(), events_after, self.driver);
        if let Some(queue) = &entry.queue {
            data.join_queue(&lease.run, queue, is_queued || is_fork || is_late)?;
            data.try_take_turn(&lease.run, queue);
        }

        self.commit(data, &lease.run, entry)?;
        if is_queued {
            return Ok(Admitted::Queued(lease.run));
        }
        Ok(Admitted::New(lease))
    }

    /// Applies an entry that has been checked, and returns the unread messages.
    fn commit(
        &self,
        data: &mut Data,
        run: &RunId,
        mut entry: Entry,
    ) -> Result<Vec<InboxMessage>, StoreError> {
        data.end_holds(&entry.blobs);
        data.index_decisions(&entry.decisions);
        entry
            .feedback
            .retain(|given| data.runs.contains_key(&given.run));
        if !entry.samples.is_empty() || !entry.feedback.is_empty() {
            self.edit_rollouts(data, |data| {
                data.add_evidence(&entry.samples, &entry.feedback)
            });
        }
        self.add_follow_ups(data, std::mem::take(&mut entry.follow_ups));

        data.change_listeners(run, &entry.listening)?;
        self.add_notices(data, &entry.notices);
        if let Some(queue) = entry.queue_to_leave() {
            self.notifier.turns_offered(&data.leave_queue(run, queue));
        }

        let status = entry.status;
        let awaits_turn = data.awaits_turn(data.run(run)?);
        let row = data.run_mut(run)?;
        let unread = row.apply(entry);
        if awaits_turn && matches!(row.status, Status::Interrupted | Status::Pending) {
            row.status = Status::Queued;
        }
        self.notifier.appended(run, status);
        Ok(unread)
    }
}

impl Data {
    pub(super) fn run(&self, id: &RunId) -> Result<&RunRow, StoreError> {
        let row = self.runs.get(id);
        row.ok_or_else(|| StoreError::Pruned(id.clone()))
    }

    pub(super) fn run_mut(&mut self, id: &RunId) -> Result<&mut RunRow, StoreError> {
        let row = self.runs.get_mut(id);
        row.ok_or_else(|| StoreError::Pruned(id.clone()))
    }

    pub(super) fn check_lease(&self, lease: &Lease) -> Result<(), StoreError> {
        match self.runs.get(&lease.run) {
            Some(row) if row.epoch == lease.epoch && row.driver.is_some() => Ok(()),
            _ => Err(StoreError::Fenced),
        }
    }

    pub(super) fn post(&mut self, run: &RunId, request: InboxRequest) -> Result<(), StoreError> {
        let number = self.next_number();
        let message = InboxMessage { number, request };
        self.run_mut(run)?.inbox.push(message);
        Ok(())
    }

    fn check_entry(&self, entry: &Entry) -> Result<(), StoreError> {
        if let Some(events) = &entry.events
            && events.len() > MAX_COMMIT_BYTES
        {
            let message = "one commit of a run can be at most 1 GB".to_owned();
            return Err(StoreError::Unavailable(message));
        }
        self.check_blobs(&entry.blobs)
    }

    fn insert_run(
        &mut self,
        run: NewRun,
        clock: WakeColumns,
        events_after: Option<i64>,
        driver: DriverId,
    ) {
        self.store_pins(&run.pins);
        if let Some(key) = &run.key {
            self.runs_by_key.insert(key.clone(), run.id.clone());
        }

        let mut events_after = events_after.unwrap_or(self.last_number);
        let mut taken_events = HashSet::new();
        if let Some(parent) = &run.parent
            && let Some(parent) = self.runs.get(parent)
        {
            events_after = parent.events_after;
            taken_events.clone_from(&parent.taken_events);
        }

        let row = RunRow {
            number: self.next_number(),
            header: run,
            status: Status::Running,
            epoch: 1,
            driver: Some(driver),
            left_at: None,
            clock,
            entries: Vec::new(),
            inbox: Vec::new(),
            blobs: Vec::new(),
            events_after,
            listeners: HashMap::new(),
            inherited_events: taken_events.clone(),
            taken_events,
            queue: None,
        };
        self.runs.insert(row.header.id.clone(), row);
    }

    /// Returns whether the run has a living driver.
    pub(super) fn is_driven(&self, run: &RunRow) -> bool {
        run.driver
            .is_some_and(|driver| self.living_drivers.contains(&driver))
    }

    pub(super) fn is_due(&self, run: &RunRow, now: Timestamp) -> bool {
        let needs_driver = match run.status {
            Status::Pending | Status::Running | Status::Interrupted => {
                run.header.shadow_of.is_none()
            }
            Status::Waiting => run.clock.wake_at.is_some_and(|wake_at| wake_at <= now),
            Status::Queued => self.is_offered_turn(run),
            _ => false,
        };
        (needs_driver || !run.inbox.is_empty()) && !self.is_driven(run)
    }

    fn summary(&self, run: &RunRow) -> Summary {
        let status = match run.status {
            Status::Pending => Status::Running,
            Status::Running if !self.is_driven(run) => Status::Interrupted,
            stored => stored,
        };
        Summary {
            number: run.number,
            id: run.header.id.clone(),
            workflow: run.header.workflow.clone(),
            status,
            started_at: run.header.started_at,
            is_pending: run.status == Status::Pending,
        }
    }
}

impl RunRow {
    /// Applies an entry, and returns the unread messages.
    fn apply(&mut self, entry: Entry) -> Vec<InboxMessage> {
        if let Some(last_read) = entry.read_up_to {
            self.inbox.retain(|message| message.number > last_read);
        }

        let mut unread = Vec::new();
        if entry.status != Status::Interrupted {
            self.clock = entry.clock();
            unread.clone_from(&self.inbox);
        }
        if entry.status != Status::Running && unread.is_empty() {
            self.status = entry.status;
            self.driver = None;
            self.left_at = Some(Timestamp::now());
        }

        self.entries.extend(entry.events);
        self.blobs.extend(entry.blobs);
        unread
    }

    fn matches(&self, query: &Query) -> bool {
        let run = &self.header;
        let is_in_scope = match &query.scope {
            RunScope::Originals => run.shadow_of.is_none(),
            RunScope::All => true,
            RunScope::ShadowsOf(original) => run.shadow_of.as_ref() == Some(original),
        };
        if !is_in_scope || !self.matches_status(query) {
            return false;
        }

        if let Some(prefix) = &query.id_prefix
            && !run.id.0.starts_with(prefix)
        {
            return false;
        }
        if let Some(skill) = &query.skill
            && !self.is_pinned_to(PinKind::Skill, skill.as_str())
            && !self.is_pinned_to(PinKind::Skill, ANY_SKILL)
        {
            return false;
        }
        if let Some(since) = query.active_since
            && self.is_idle_since(since)
        {
            return false;
        }

        (query.key.is_none() || query.key == run.key)
            && (query.parent.is_none() || query.parent == run.parent)
            && (query.workflow.is_none() || query.workflow.as_ref() == Some(&run.workflow))
            && query.before.is_none_or(|before| self.number < before)
    }

    fn matches_status(&self, query: &Query) -> bool {
        if query.is_asking {
            let is_asking = self.clock.wake_at.is_some() && !self.clock.asks_nobody;
            return is_asking && !self.status.has_ended();
        }
        match query.status {
            None => true,
            Some(Status::Running | Status::Interrupted) => matches!(
                self.status,
                Status::Pending | Status::Running | Status::Interrupted
            ),
            Some(status) => self.status == status,
        }
    }

    fn is_pinned_to(&self, kind: PinKind, name: &str) -> bool {
        self.header.pins.index().any(|pin| pin == (kind, name))
    }

    fn is_idle_since(&self, since: Timestamp) -> bool {
        self.driver.is_none() && self.left_at.is_some_and(|left_at| left_at < since)
    }
}
