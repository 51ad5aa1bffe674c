//! The store for many machines. Its tables are in the schema `stipule`.
//!
//! This file sends each operation to its module, and wakes subscribers.

mod blobs;
mod cache;
mod connection;
mod consequences;
mod database;
mod decisions;
mod erase;
mod events;
mod expiry;
mod fault;
mod feedback;
mod firings;
mod follow_ups;
mod health;
mod import;
mod leases;
mod locks;
mod migrations;
mod notices;
mod pins;
mod probe;
mod prune;
mod query;
mod queues;
mod releases;
mod reports;
mod rollouts;
mod runs;
mod transaction;
mod values;
mod writer;
mod writes;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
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
    RolloutUpdate, RunLog, Sending, StoreError, StoredEvent, StoredFollowUp, Subscription, Summary,
    Topic, UnfinishedFirings,
};
use stipule_engine::{RunId, Timestamp};
use tokio_postgres::Row;

use self::database::Database;
use self::writer::Writer;
use self::writes::{Finish, Write};

/// A store in a PostgreSQL database, which any number of processes share.
pub struct PostgresStore {
    database: Arc<Database>,
    /// Only a process that drives runs has one.
    writer: OnceLock<Writer>,
    notifier: Notifier,
    router: Arc<NoticeRouter>,
    /// This process's name in the `drivers` table.
    driver_name: String,
    follow_up_leases: FollowUpLeases,
}

impl PostgresStore {
    /// Makes a store that connects, and creates or migrates its tables, when it is first used.
    ///
    /// `url` may be any connection string of libpq's, and the `PG…` variables fill in what it
    /// leaves out. Messages name the `variable` that it came from, and never show the `url`.
    pub fn new(url: &str, variable: &str) -> Result<Self, StoreError> {
        let database = Arc::new(Database::new(url, variable)?);
        Ok(Self {
            notifier: Notifier::new(&database),
            database,
            writer: OnceLock::new(),
            router: Arc::default(),
            driver_name: leases::new_driver_name(),
            follow_up_leases: FollowUpLeases::default(),
        })
    }

    /// Fills an empty store with the rows of another, and counts the rows of the main tables.
    ///
    /// `None` in the channel says that there are no more rows. If the channel closes without it,
    /// nothing is stored.
    pub async fn import(
        &self,
        source: import::Source,
    ) -> Result<BTreeMap<&'static str, u64>, StoreError> {
        import::import(&self.database, source).await
    }

    async fn write(&self, write: Write) -> Result<Row, StoreError> {
        self.writer().write(write).await
    }

    /// Returns the writer, and starts it if need be. It keeps showing that this process lives.
    fn writer(&self) -> &Writer {
        self.writer.get_or_init(|| {
            Writer::start(
                Arc::clone(&self.database),
                self.notifier.clone(),
                Arc::clone(&self.router),
                self.driver_name.clone(),
            )
        })
    }

    /// Returns the follow-ups to lease. It writes only to drop or to adopt some.
    async fn take_follow_ups(
        &self,
        request: FollowUpRequest,
        under_way: Vec<i64>,
    ) -> Result<Vec<StoredFollowUp>, StoreError> {
        let database = &self.database;
        let owner = &self.driver_name;
        loop {
            let own = follow_ups::own(database, owner, request.limit, &under_way).await?;
            let rest = FollowUpRequest {
                limit: request.limit - own.len() as u32,
                ..request
            };
            if !rest.adopts || rest.limit == 0 {
                return Ok(own);
            }
            let gone_owners = follow_ups::adoptable_owners(database, request.now).await?;
            if gone_owners.is_empty() {
                return Ok(own);
            }

            // Without a writer, this process would soon be taken for dead.
            self.writer();
            let adopt = |transaction| follow_ups::adopt(transaction, owner, &gone_owners, rest);
            if !database.transact_until_known(adopt).await? {
                // A try whose answer was lost may have adopted some.
                return follow_ups::own(database, owner, request.limit, &under_way).await;
            }
        }
    }
}

#[async_trait]
impl RunLog for PostgresStore {
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError> {
        let id = run.id.clone();
        let workflow = run.workflow.clone();
        let row = self.write(Write::Admit(run, entry)).await?;
        if let Some(known) = row.get("known") {
            return Ok(Admitted::Known(RunId(known)));
        }

        match row.get::<_, Option<String>>("holder").map(RunId) {
            None => Ok(Admitted::New(Lease { run: id, epoch: 1 })),
            Some(_) if writes::is_applied(&row) => Ok(Admitted::Queued(id)),
            Some(holder) => Err(StoreError::QueueBusy { workflow, holder }),
        }
    }

    async fn claim(&self, run: &RunId) -> Result<Option<Lease>, StoreError> {
        let row = self.write(Write::Claim(run.clone())).await?;
        let is_stored: bool = row.get("is_stored");
        if !is_stored {
            return Err(StoreError::Pruned(run.clone()));
        }

        let epoch: Option<i64> = row.get("epoch");
        Ok(epoch.map(|epoch| Lease {
            run: run.clone(),
            epoch: epoch as u32,
        }))
    }

    async fn append(&self, lease: &Lease, entry: Entry) -> Result<Vec<InboxMessage>, StoreError> {
        let row = self.write(Write::Append(lease.clone(), entry)).await?;
        if !writes::is_applied(&row) {
            return Err(StoreError::Fenced);
        }
        runs::unread_messages(&row)
    }

    async fn post(&self, run: &RunId, request: &InboxRequest) -> Result<(), StoreError> {
        runs::post(&self.database, run, request).await?;
        self.notifier.posted(run);
        Ok(())
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<InboxMessage>, StoreError> {
        runs::inbox(&self.database, run).await
    }

    async fn entries(&self, run: &RunId, skipped: u32) -> Result<Vec<String>, StoreError> {
        runs::entries(&self.database, run, skipped).await
    }

    async fn content(&self, digest: &Digest) -> Result<Option<String>, StoreError> {
        let sql = "SELECT body FROM contents WHERE digest = $1";
        self.database.read_value(sql, &[&digest.as_str()]).await
    }

    async fn runs(&self, query: Query) -> Result<Vec<Summary>, StoreError> {
        query::page(&self.database, &query).await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<RunId>, StoreError> {
        query::due(&self.database, now).await
    }
}

#[async_trait]
impl EventLog for PostgresStore {
    async fn send_event(&self, event: ExternalEvent) -> Result<Sending, StoreError> {
        let sending = events::send(&self.database, &event).await?;
        self.notifier.event_sent(&sending);
        Ok(sending)
    }

    async fn find_listener(
        &self,
        subjects: Vec<String>,
        now: Timestamp,
    ) -> Result<Option<(RunId, String)>, StoreError> {
        events::find_listener(&self.database, subjects, now).await
    }

    async fn events(&self, query: EventQuery) -> Result<Vec<StoredEvent>, StoreError> {
        events::page(&self.database, &query).await
    }
}

#[async_trait]
impl Queues for PostgresStore {
    async fn take_turn(&self, lease: &Lease, queue: &Queue) -> Result<bool, StoreError> {
        queues::take_turn(&self.database, lease, queue).await
    }

    async fn queue_place(&self, run: &RunId) -> Result<Option<QueuePlace>, StoreError> {
        queues::place(&self.database, run).await
    }
}

#[async_trait]
impl Firings for PostgresStore {
    async fn add_firing(&self, firing: NewFiring) -> Result<AddedFiring, StoreError> {
        let added = self
            .database
            .transact_until_known(|transaction| firings::add(transaction, &firing))
            .await?;
        if added.firing.state == FiringState::Pending {
            self.notifier.firing_pending();
        }
        Ok(added)
    }

    async fn settle_firing(&self, number: i64, outcome: FiringOutcome) -> Result<bool, StoreError> {
        let is_recorded = self
            .database
            .transact_until_known(|transaction| firings::settle(transaction, number, &outcome))
            .await?;
        if is_recorded && outcome.state == FiringState::Pending {
            self.notifier.firing_pending();
        }
        Ok(is_recorded)
    }

    async fn firings(&self, query: FiringQuery) -> Result<Vec<Firing>, StoreError> {
        firings::page(&self.database, &query).await
    }

    async fn firing_payload(&self, number: i64) -> Result<Option<Value>, StoreError> {
        firings::payload(&self.database, number).await
    }

    async fn unfinished_firings(&self, trigger: &str) -> Result<UnfinishedFirings, StoreError> {
        firings::unfinished(&self.database, trigger).await
    }

    async fn serve_schedule(
        &self,
        trigger: &str,
        schedule: &str,
        now: Timestamp,
    ) -> Result<Timestamp, StoreError> {
        firings::serve_schedule(&self.database, trigger, schedule, now).await
    }
}

#[async_trait]
impl Outbox for PostgresStore {
    fn notice_router(&self) -> &NoticeRouter {
        &self.router
    }

    async fn due_destinations(&self, now: Timestamp) -> Result<Vec<String>, StoreError> {
        notices::due_destinations(&self.database, now).await
    }

    async fn lease_notices(&self, request: NoticeLease) -> Result<Vec<OutboxRow>, StoreError> {
        notices::lease(&self.database, &request).await
    }

    async fn settle_notice(
        &self,
        row: &OutboxRow,
        outcome: NoticeOutcome,
    ) -> Result<(), StoreError> {
        notices::settle(&self.database, row, &outcome).await
    }

    async fn undelivered_notices(&self, limit: u32) -> Result<Vec<OutboxRow>, StoreError> {
        notices::undelivered(&self.database, limit).await
    }

    async fn make_notices_due(&self, now: Timestamp) -> Result<(), StoreError> {
        notices::make_due(&self.database, now).await?;
        self.notifier.notices_due();
        Ok(())
    }
}

#[async_trait]
impl Registry for PostgresStore {
    async fn releases(&self) -> Result<Vec<Release>, StoreError> {
        releases::all(&self.database).await
    }

    async fn add_release(&self, new: NewRelease) -> Result<Publishing, StoreError> {
        let outcome = self
            .database
            .transact(|transaction| releases::add(transaction, &new))
            .await?;
        if outcome == Publishing::Stored {
            self.notifier.registry_changed();
        }
        Ok(outcome)
    }

    async fn routings(&self) -> Result<Vec<RolloutRouting>, StoreError> {
        rollouts::routings(&self.database).await
    }

    async fn rollout(&self, number: u32) -> Result<Rollout, StoreError> {
        rollouts::get(&self.database, number).await
    }

    async fn rollouts_of(&self, skill: &SkillId) -> Result<Vec<Rollout>, StoreError> {
        rollouts::of_skill(&self.database, skill).await
    }

    async fn update_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<RolloutUpdate, StoreError> {
        let outcome = rollouts::update(&self.database, &self.router, skill, change).await?;
        if outcome == RolloutUpdate::Applied {
            self.notifier.registry_changed();
        }
        Ok(outcome)
    }

    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError> {
        let scored = rollouts::give_feedback(&self.database, &self.router, &feedback).await?;
        if scored.changed_routing {
            self.notifier.registry_changed();
        }
        Ok(scored.counted)
    }

    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
        feedback::of_run(&self.database, run).await
    }

    async fn monitor_errors(&self, rollout: u32) -> Result<Vec<MonitorErrors>, StoreError> {
        feedback::monitor_errors(&self.database, rollout).await
    }
}

#[async_trait]
impl FollowUps for PostgresStore {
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
        let finish = Finish {
            number: lease.number,
            run: lease.work.run.clone(),
            result,
        };
        let row = self.write(Write::Finish(finish)).await?;
        if writes::is_applied(&row) {
            Ok(Finishing::Stored)
        } else {
            Ok(Finishing::Gone)
        }
    }

    async fn postpone_follow_up(
        &self,
        lease: &FollowUpLease,
        until: Timestamp,
    ) -> Result<(), StoreError> {
        follow_ups::postpone(&self.database, &self.driver_name, lease, until).await
    }

    async fn count_own_follow_ups(&self) -> Result<u64, StoreError> {
        follow_ups::count_own(&self.database, &self.driver_name).await
    }
}

#[async_trait]
impl AnswerCache for PostgresStore {
    async fn cached_answer(
        &self,
        key: &Digest,
        since: Timestamp,
    ) -> Result<Option<String>, StoreError> {
        cache::get(&self.database, key, since).await
    }

    async fn put_answer(&self, answer: NewAnswer) -> Result<(), StoreError> {
        cache::put(&self.database, &answer).await
    }
}

#[async_trait]
impl BlobStore for PostgresStore {
    async fn put_blob(&self, blob: NewBlob) -> Result<(), StoreError> {
        self.database
            .transact(|transaction| blobs::put(transaction, &blob))
            .await
    }

    async fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError> {
        let sql = "SELECT bytes FROM blobs WHERE digest = $1";
        self.database.read_value(sql, &[&digest.as_str()]).await
    }
}

#[async_trait]
impl Maintenance for PostgresStore {
    async fn prune(&self, before: Timestamp) -> Result<Pruned, StoreError> {
        let pruned = prune::delete_old_runs(&self.database, before).await?;
        self.notifier.deleted_runs();

        // This is done even if no run was deleted, so that it finishes an earlier prune's work.
        if let Err(cause) = erase::erase(&self.database).await {
            return Err(StoreError::Unavailable(format!(
                "the runs were deleted, but their text may still be in the tables' files, so prune \
                 again: {cause}"
            )));
        }
        Ok(pruned)
    }

    async fn delete_run(&self, run: &RunId) -> Result<Deletion, StoreError> {
        let deletion = prune::delete_run(&self.database, run).await?;
        self.notifier.deleted_runs();
        Ok(deletion)
    }

    async fn expire(&self, now: Timestamp) -> Result<(), StoreError> {
        expiry::expire(&self.database, now).await
    }

    async fn check_health(&self) -> Result<Health, StoreError> {
        health::check(&self.database).await
    }
}

impl ChangeFeed for PostgresStore {
    fn subscribe(&self, topic: Topic) -> Subscription {
        self.notifier.subscribe(topic)
    }
}
