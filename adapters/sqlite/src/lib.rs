//! The store on one machine: a SQLite database that several processes share.
//!
//! It keeps entries and content as the engine hands them over, and knows nothing of what is in
//! them. This file sends each operation to the writer or the reader, and wakes subscribers. The
//! statements are in the modules.
#![warn(missing_docs)]

mod blobs;
mod cache;
mod columns;
mod database;
mod decisions;
mod drivers;
mod erase;
mod events;
mod expiry;
mod export;
mod fault;
mod feedback;
mod firings;
mod follow_ups;
mod migrations;
mod notices;
mod permissions;
mod pins;
mod probe;
mod prune;
mod query;
mod queues;
mod reader;
mod releases;
mod reports;
mod rollouts;
mod runs;
mod setup;
mod writer;
mod written;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::Connection;
use serde_json::Value;
use stipule_contracts::{Digest, SkillId};
use stipule_engine::event::ExternalEvent;
use stipule_engine::rollout::{Rollout, RolloutRouting};
use stipule_engine::store::{
    AddedFiring, Admitted, AnswerCache, BlobStore, ChangeFeed, Deletion, Entry, EventLog,
    EventQuery, Feedback, Finishing, Firing, FiringOutcome, FiringQuery, FiringState, Firings,
    FollowUpLease, FollowUpLeases, FollowUpRequest, FollowUpResult, FollowUps, Health,
    InboxMessage, InboxRequest, Lease, Maintenance, MonitorErrors, NewAnswer, NewBlob, NewFiring,
    NewRelease, NewRun, NoticeLease, NoticeOutcome, NoticeRouter, Notifier, Outbox, OutboxRow,
    Pruned, Publishing, Query, Queue, QueuePlace, Queues, Registry, Release, RolloutChange,
    RolloutUpdate, Rows, RunLog, Sending, StoreError, StoredEvent, StoredFollowUp, Subscription,
    Summary, Topic, UnfinishedFirings,
};
use stipule_engine::{RunId, Status, Timestamp};

use self::drivers::Drivers;
use self::fault::Fault;
pub use self::fault::RESTORE_ADVICE;
use self::reader::Reader;
use self::writer::Writer;
use self::written::Written;

/// The name of the database in the store's folder.
const DATABASE_FILE: &str = "store.db";

/// A store in one folder.
pub struct SqliteStore {
    // This is declared before the writer so that it closes first. The last connection to close
    // tidies the write-ahead log.
    reader: Arc<Reader>,
    writer: Writer,
    drivers: Arc<Drivers>,
    notifier: Notifier,
    router: Arc<NoticeRouter>,
    follow_up_leases: FollowUpLeases,
}

impl SqliteStore {
    /// Returns whether `folder` has a store.
    pub fn exists(folder: &Path) -> bool {
        folder.join(DATABASE_FILE).exists()
    }

    /// Opens the store in `folder`, and creates or migrates it if need be.
    ///
    /// This blocks: it may wait for another process, and a migration reads every run. Async code
    /// should call it through `spawn_blocking`.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let file = folder.join(DATABASE_FILE);
        let connection = setup::open(folder).map_err(|fault| fault.explain(&file))?;
        let writer = Writer::start(connection, file.clone())?;

        let drivers = Arc::new(Drivers::new(folder));
        let reader = Arc::new(Reader::new(file, Arc::clone(&drivers)));
        Ok(Self {
            notifier: Notifier::new(&reader),
            reader,
            writer,
            drivers,
            router: Arc::default(),
            follow_up_leases: FollowUpLeases::default(),
        })
    }

    /// Hands every row to `sink`, on a thread that may block, until `sink` returns false. It fails
    /// if any run is under way.
    pub async fn export(
        &self,
        sink: impl FnMut(Rows) -> bool + Send + 'static,
    ) -> Result<(), StoreError> {
        let export = move |db: &Connection, drivers: &Drivers| export::export(db, drivers, sink);
        self.reader.read(export).await
    }

    /// Makes a write that may store notices, change a routing or free a turn, and wakes the
    /// subscribers to whatever it has done.
    async fn write_and_report<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection, &NoticeRouter) -> Result<Written<T>, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let router = Arc::clone(&self.router);
        let written = self.writer.write(move |db| work(db, &router)).await?;
        Ok(written.report(&self.notifier))
    }

    /// Returns the follow-ups to lease. It writes only to drop or to adopt some, so usually this is
    /// one read.
    async fn take_follow_ups(
        &self,
        request: FollowUpRequest,
        under_way: Vec<i64>,
    ) -> Result<Vec<StoredFollowUp>, StoreError> {
        loop {
            let leased = under_way.clone();
            let found = self
                .reader
                .read(move |db, drivers| follow_ups::find(db, drivers, request, &leased))
                .await?;
            if found.moved_on.is_empty() && found.gone_owners.is_empty() {
                return Ok(found.wanted);
            }

            let leased = under_way.clone();
            let drivers = Arc::clone(&self.drivers);
            let missing = request.limit - found.wanted.len() as u32;
            let tidied = self.writer.write(move |db| {
                follow_ups::drop_shadows(db, &drivers, &found.moved_on, &leased)?;
                follow_ups::adopt(db, &drivers, &found.gone_owners, request.now, missing)
            });
            tidied.await?;
        }
    }
}

#[async_trait]
impl RunLog for SqliteStore {
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError> {
        let status = entry.status;
        let drivers = Arc::clone(&self.drivers);
        let admitted = self
            .write_and_report(move |db, router| runs::admit(db, &drivers, router, &run, &entry))
            .await??;

        match &admitted {
            Admitted::New(lease) => self.notifier.appended(&lease.run, status),
            Admitted::Queued(run) => self.notifier.appended(run, Status::Queued),
            Admitted::Known(_) => {}
        }
        Ok(admitted)
    }

    async fn claim(&self, run: &RunId) -> Result<Option<Lease>, StoreError> {
        let id = run.clone();
        let drivers = Arc::clone(&self.drivers);
        let lease = self
            .writer
            .write(move |db| runs::claim(db, &drivers, &id))
            .await?;

        if lease.is_some() {
            self.notifier.claimed(run);
        }
        Ok(lease)
    }

    async fn append(&self, lease: &Lease, entry: Entry) -> Result<Vec<InboxMessage>, StoreError> {
        let status = entry.status;
        let held = lease.clone();
        let router = Arc::clone(&self.router);
        let drivers = Arc::clone(&self.drivers);
        let appended = self
            .writer
            .write(move |db| runs::append(db, &drivers, &router, &held, &entry))
            .await?;

        let written = appended.ok_or(StoreError::Fenced)?;
        self.notifier.appended(&lease.run, status);
        Ok(written.report(&self.notifier))
    }

    async fn post(&self, run: &RunId, request: &InboxRequest) -> Result<(), StoreError> {
        let id = run.clone();
        let request = serde_json::to_string(request)?;
        self.writer
            .write(move |db| runs::post(db, &id, &request))
            .await?;
        self.notifier.posted(run);
        Ok(())
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<InboxMessage>, StoreError> {
        let run = run.clone();
        self.reader.read(move |db, _| runs::inbox(db, &run)).await
    }

    async fn entries(&self, run: &RunId, skipped: u32) -> Result<Vec<String>, StoreError> {
        let run = run.clone();
        self.reader
            .read(move |db, _| runs::entries(db, &run, skipped))
            .await
    }

    async fn content(&self, digest: &Digest) -> Result<Option<String>, StoreError> {
        let digest = digest.clone();
        self.reader
            .read(move |db, _| pins::content(db, &digest))
            .await
    }

    async fn runs(&self, query: Query) -> Result<Vec<Summary>, StoreError> {
        if query.needs_index() && self.reader.read(|db, _| pins::has_old_runs(db)).await? {
            self.writer.write(pins::index_old_runs).await?;
        }
        self.reader
            .read(move |db, drivers| query::page(db, drivers, &query))
            .await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<RunId>, StoreError> {
        self.reader
            .read(move |db, drivers| query::due(db, drivers, now))
            .await
    }
}

#[async_trait]
impl EventLog for SqliteStore {
    async fn send_event(&self, event: ExternalEvent) -> Result<Sending, StoreError> {
        let sending = self
            .writer
            .write(move |db| events::send(db, &event))
            .await?;
        self.notifier.event_sent(&sending);
        Ok(sending)
    }

    async fn find_listener(
        &self,
        subjects: Vec<String>,
        now: Timestamp,
    ) -> Result<Option<(RunId, String)>, StoreError> {
        self.reader
            .read(move |db, _| events::find_listener(db, &subjects, now))
            .await
    }

    async fn events(&self, query: EventQuery) -> Result<Vec<StoredEvent>, StoreError> {
        self.reader
            .read(move |db, _| events::page(db, &query))
            .await
    }
}

#[async_trait]
impl Queues for SqliteStore {
    async fn take_turn(&self, lease: &Lease, queue: &Queue) -> Result<bool, StoreError> {
        let lease = lease.clone();
        let queue = queue.clone();
        let has_turn = self
            .writer
            .write(move |db| queues::take_turn(db, &lease, &queue));
        has_turn.await?.ok_or(StoreError::Fenced)
    }

    async fn queue_place(&self, run: &RunId) -> Result<Option<QueuePlace>, StoreError> {
        let run = run.clone();
        self.reader.read(move |db, _| queues::place(db, &run)).await
    }
}

#[async_trait]
impl Firings for SqliteStore {
    async fn add_firing(&self, firing: NewFiring) -> Result<AddedFiring, StoreError> {
        let added = self
            .writer
            .write(move |db| firings::add(db, &firing))
            .await?;
        if added.is_new {
            self.notifier.firing_pending();
        }
        Ok(added)
    }

    async fn settle_firing(&self, number: i64, outcome: FiringOutcome) -> Result<bool, StoreError> {
        let state = outcome.state;
        let is_recorded = self
            .writer
            .write(move |db| firings::settle(db, number, &outcome))
            .await?;
        if is_recorded && state == FiringState::Pending {
            self.notifier.firing_pending();
        }
        Ok(is_recorded)
    }

    async fn firings(&self, query: FiringQuery) -> Result<Vec<Firing>, StoreError> {
        self.reader
            .read(move |db, _| firings::page(db, &query))
            .await
    }

    async fn firing_payload(&self, number: i64) -> Result<Option<Value>, StoreError> {
        self.reader
            .read(move |db, _| firings::payload(db, number))
            .await
    }

    async fn unfinished_firings(&self, trigger: &str) -> Result<UnfinishedFirings, StoreError> {
        let trigger = trigger.to_owned();
        self.reader
            .read(move |db, _| firings::unfinished(db, &trigger))
            .await
    }

    async fn serve_schedule(
        &self,
        trigger: &str,
        schedule: &str,
        now: Timestamp,
    ) -> Result<Timestamp, StoreError> {
        let trigger = trigger.to_owned();
        let schedule = schedule.to_owned();
        self.writer
            .write(move |db| firings::serve_schedule(db, &trigger, &schedule, now))
            .await
    }
}

#[async_trait]
impl Outbox for SqliteStore {
    fn notice_router(&self) -> &NoticeRouter {
        &self.router
    }

    async fn due_destinations(&self, now: Timestamp) -> Result<Vec<String>, StoreError> {
        self.reader
            .read(move |db, _| notices::due_destinations(db, now))
            .await
    }

    async fn lease_notices(&self, request: NoticeLease) -> Result<Vec<OutboxRow>, StoreError> {
        self.writer
            .write(move |db| notices::lease(db, &request))
            .await
    }

    async fn settle_notice(
        &self,
        row: &OutboxRow,
        outcome: NoticeOutcome,
    ) -> Result<(), StoreError> {
        let row = row.clone();
        self.writer
            .write(move |db| notices::settle(db, &row, &outcome))
            .await
    }

    async fn undelivered_notices(&self, limit: u32) -> Result<Vec<OutboxRow>, StoreError> {
        self.reader
            .read(move |db, _| notices::undelivered(db, limit))
            .await
    }

    async fn make_notices_due(&self, now: Timestamp) -> Result<(), StoreError> {
        self.writer
            .write(move |db| notices::make_due(db, now))
            .await?;
        self.notifier.notices_due();
        Ok(())
    }
}

#[async_trait]
impl Registry for SqliteStore {
    async fn releases(&self) -> Result<Vec<Release>, StoreError> {
        self.reader.read(|db, _| releases::all(db)).await
    }

    async fn add_release(&self, new: NewRelease) -> Result<Publishing, StoreError> {
        let outcome = self.writer.write(move |db| releases::add(db, &new)).await?;
        if outcome == Publishing::Stored {
            self.notifier.registry_changed();
        }
        Ok(outcome)
    }

    async fn routings(&self) -> Result<Vec<RolloutRouting>, StoreError> {
        self.reader.read(|db, _| rollouts::routings(db)).await
    }

    async fn rollout(&self, number: u32) -> Result<Rollout, StoreError> {
        let found = self.reader.read(move |db, _| rollouts::find(db, number));
        found
            .await?
            .ok_or_else(|| StoreError::missing_rollout(number))
    }

    async fn rollouts_of(&self, skill: &SkillId) -> Result<Vec<Rollout>, StoreError> {
        let skill = skill.clone();
        self.reader
            .read(move |db, _| rollouts::of_skill(db, &skill))
            .await
    }

    async fn update_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<RolloutUpdate, StoreError> {
        let skill = skill.clone();
        let router = Arc::clone(&self.router);
        // A change can be made only once, so it cannot share a commit that might be rolled back.
        let written = self.writer.exclusive(move |database| {
            let transaction = database.begin()?;
            let written = rollouts::update(&transaction, &router, &skill, change)?;
            database.commit(transaction)?;
            Ok(written)
        });
        Ok(written.await?.report(&self.notifier))
    }

    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError> {
        self.write_and_report(move |db, router| rollouts::add_evidence(db, router, &[], &feedback))
            .await
    }

    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
        let run = run.clone();
        self.reader
            .read(move |db, _| feedback::of_run(db, &run.0))
            .await
    }

    async fn monitor_errors(&self, rollout: u32) -> Result<Vec<MonitorErrors>, StoreError> {
        self.reader
            .read(move |db, _| feedback::monitor_errors(db, rollout))
            .await
    }
}

#[async_trait]
impl FollowUps for SqliteStore {
    async fn lease_follow_ups(
        &self,
        request: FollowUpRequest,
    ) -> Result<Vec<FollowUpLease>, StoreError> {
        let take = |under_way| self.take_follow_ups(request, under_way);
        self.follow_up_leases.lease(take).await
    }

    async fn finish_follow_up(
        &self,
        lease: &FollowUpLease,
        result: FollowUpResult,
    ) -> Result<Finishing, StoreError> {
        let number = lease.number;
        let drivers = Arc::clone(&self.drivers);
        self.write_and_report(move |db, router| {
            follow_ups::finish(db, &drivers, router, number, &result)
        })
        .await
    }

    async fn postpone_follow_up(
        &self,
        lease: &FollowUpLease,
        until: Timestamp,
    ) -> Result<(), StoreError> {
        let number = lease.number;
        let drivers = Arc::clone(&self.drivers);
        self.writer
            .write(move |db| follow_ups::postpone(db, &drivers, number, until))
            .await
    }

    async fn count_own_follow_ups(&self) -> Result<u64, StoreError> {
        self.reader.read(follow_ups::count_own).await
    }
}

#[async_trait]
impl AnswerCache for SqliteStore {
    async fn cached_answer(
        &self,
        key: &Digest,
        since: Timestamp,
    ) -> Result<Option<String>, StoreError> {
        let key = key.clone();
        self.reader
            .read(move |db, _| cache::get(db, &key, since))
            .await
    }

    async fn put_answer(&self, answer: NewAnswer) -> Result<(), StoreError> {
        self.writer.write(move |db| cache::put(db, &answer)).await
    }
}

#[async_trait]
impl BlobStore for SqliteStore {
    async fn put_blob(&self, blob: NewBlob) -> Result<(), StoreError> {
        self.writer.write(move |db| blobs::put(db, &blob)).await
    }

    async fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let digest = digest.clone();
        self.reader.read(move |db, _| blobs::get(db, &digest)).await
    }
}

#[async_trait]
impl Maintenance for SqliteStore {
    async fn prune(&self, before: Timestamp) -> Result<Pruned, StoreError> {
        let runs = prune::delete_old_runs(&self.writer, before).await?;
        self.notifier.deleted_runs();
        let freed_bytes = erase::reclaim_space(&self.writer).await?;
        Ok(Pruned { runs, freed_bytes })
    }

    async fn delete_run(&self, run: &RunId) -> Result<Deletion, StoreError> {
        let run = run.clone();
        let deletion = self
            .writer
            .write(move |db| prune::delete_run(db, &run))
            .await?;
        self.notifier.deleted_runs();
        Ok(deletion)
    }

    async fn expire(&self, now: Timestamp) -> Result<(), StoreError> {
        expiry::expire(&self.writer, now).await
    }

    async fn check_health(&self) -> Result<Health, StoreError> {
        let health = self.reader.read(|db, _| database::check_health(db)).await?;

        // A driver must be able to lock its file, and to commit.
        let drivers = Arc::clone(&self.drivers);
        let trial = self.writer.write(move |db| {
            drivers.register()?;
            migrations::rewrite_format(db)
        });
        trial.await?;
        Ok(health)
    }
}

impl ChangeFeed for SqliteStore {
    fn subscribe(&self, topic: Topic) -> Subscription {
        self.notifier.subscribe(topic)
    }
}
