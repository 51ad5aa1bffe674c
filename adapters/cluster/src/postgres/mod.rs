//! The store for many machines. Its tables are in the schema `stipule`.
//!
//! This file sends each operation to its module, and wakes subscribers.

mod blobs;
mod cache;
mod connection;
mod database;
mod erase;
mod fault;
mod health;
mod import;
mod leases;
mod migrations;
mod pins;
mod probe;
mod prune;
mod query;
mod releases;
mod rollouts;
mod runs;
mod transaction;
mod values;
mod writer;
mod writes;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use stipule_contracts::{Digest, SkillId};
use stipule_engine::rollout::{Rollout, RolloutRouting};
use stipule_engine::store::{
    Admitted, AnswerCache, BlobStore, ChangeFeed, Deletion, Entry, Feedback, Health, InboxMessage,
    InboxRequest, Lease, Maintenance, NewAnswer, NewBlob, NewRelease, NewRun, Notifier, Pruned,
    Publishing, Query, Registry, Release, RolloutChange, RolloutUpdate, RunLog, StoreError,
    Subscription, Summary, Topic,
};
use stipule_engine::{RunId, Timestamp};
use tokio_postgres::Row;

use self::database::Database;
use self::writer::Writer;
use self::writes::Write;

/// A store in a PostgreSQL database, which any number of processes share.
pub struct PostgresStore {
    database: Arc<Database>,
    /// Only a process that drives runs has one.
    writer: OnceLock<Writer>,
    notifier: Notifier,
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
        let writer = self
            .writer
            .get_or_init(|| Writer::start(Arc::clone(&self.database), self.notifier.clone()));
        writer.write(write).await
    }
}

#[async_trait]
impl RunLog for PostgresStore {
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError> {
        let id = run.id.clone();
        let row = self.write(Write::Admit(run, entry)).await?;
        Ok(match row.get("known") {
            Some(known) => Admitted::Known(RunId(known)),
            None => Admitted::New(Lease { run: id, epoch: 1 }),
        })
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

    async fn update_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<RolloutUpdate, StoreError> {
        let outcome = rollouts::update(&self.database, skill, change).await?;
        if outcome == RolloutUpdate::Applied {
            self.notifier.registry_changed();
        }
        Ok(outcome)
    }

    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError> {
        let scored = self
            .database
            .transact(|transaction| rollouts::add_feedback(transaction, &feedback))
            .await?;
        if scored.changed_routing {
            self.notifier.registry_changed();
        }
        Ok(scored.counted)
    }

    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
        rollouts::feedback(&self.database, run).await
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

    async fn check_health(&self) -> Result<Health, StoreError> {
        health::check(&self.database).await
    }
}

impl ChangeFeed for PostgresStore {
    fn subscribe(&self, topic: Topic) -> Subscription {
        self.notifier.subscribe(topic)
    }
}
