//! The store on one machine: a SQLite database that several processes share.
//!
//! It keeps entries and content as the engine hands them over, and knows nothing of what is in
//! them.

mod answers;
mod database;
mod drivers;
mod erasing;
mod exporting;
mod listing;
mod private;
mod pruning;
mod releases;
mod rollouts;
mod runs;
mod writer;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use rusqlite::Connection;
use stipule_contracts::{Digest, SkillId};
use stipule_engine::rollout::{Rollout, RolloutRouting};
use stipule_engine::store::{
    Admitted, Entry, Feedback, InboxMessage, Lease, NewRun, Pruned, Query, Release, Request,
    RolloutChange, Rows, StoreError, Summary,
};
use stipule_engine::{RunId, Store, Timestamp};

use self::database::{Database, Fault};
use self::drivers::Drivers;
use self::writer::Writer;

pub struct SqliteStore {
    file: PathBuf,
    // Declared before the writer so that it closes first: the last connection to close tidies the
    // write-ahead log.
    reader: Arc<Mutex<Option<Connection>>>,
    writer: Writer,
    drivers: Arc<Drivers>,
}

impl SqliteStore {
    pub fn exists(folder: &Path) -> bool {
        folder.join(database::FILE).exists()
    }

    /// Opens the store in `folder`, and makes both if need be.
    pub fn open(folder: &Path) -> Result<Self, StoreError> {
        let file = folder.join(database::FILE);
        let opened = database::open(folder)
            .and_then(|connection| Ok(Writer::start(connection, file.clone())?));
        let writer = opened.map_err(|fault| fault.explain(&file))?;
        Ok(Self {
            file,
            reader: Arc::default(),
            writer,
            drivers: Arc::new(Drivers::new(folder)),
        })
    }

    /// Hands over every row, on a thread that may block, for as long as `take` says so. No run may
    /// be under way.
    pub async fn export(
        &self,
        take: impl FnMut(Rows) -> bool + Send + 'static,
    ) -> Result<(), StoreError> {
        self.read(move |db, drivers| exporting::export(db, drivers, take))
            .await
    }

    async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection, &Drivers) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let drivers = Arc::clone(&self.drivers);
        self.writer
            .write(move |connection| work(connection, &drivers))
            .await
            .map_err(|fault| fault.explain(&self.file))
    }

    async fn alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        self.writer
            .alone(work)
            .await
            .map_err(|fault| fault.explain(&self.file))
    }

    /// Reads have their own connection, so that they never wait for another process's commit.
    async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Drivers) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (reader, drivers, file) = (
            Arc::clone(&self.reader),
            Arc::clone(&self.drivers),
            self.file.clone(),
        );
        let read = tokio::task::spawn_blocking(move || {
            let mut reader = reader.lock().unwrap_or_else(PoisonError::into_inner);
            let connection = reader.take().map_or_else(|| database::connect(&file), Ok)?;
            work(reader.insert(connection), &drivers)
        });
        read.await
            .unwrap_or_else(|error| Err(std::io::Error::other(error).into()))
            .map_err(|fault| fault.explain(&self.file))
    }
}

#[async_trait]
impl Store for SqliteStore {
    async fn admit(&self, run: NewRun, entry: Entry) -> Result<Admitted, StoreError> {
        self.write(move |db, drivers| runs::admit(db, drivers, &run, &entry))
            .await
    }

    async fn claim(&self, run: &RunId) -> Result<Option<Lease>, StoreError> {
        let run = run.clone();
        self.write(move |db, drivers| runs::claim(db, drivers, &run))
            .await
    }

    async fn append(&self, lease: &Lease, entry: Entry) -> Result<Vec<InboxMessage>, StoreError> {
        let held = lease.clone();
        self.write(move |db, _| runs::append(db, &held, &entry))
            .await?
            .ok_or(StoreError::Fenced)
    }

    async fn post(&self, run: &RunId, request: &Request) -> Result<(), StoreError> {
        let (run, request) = (run.clone(), serde_json::to_string(request)?);
        self.write(move |db, _| runs::post(db, &run, &request))
            .await
    }

    async fn inbox(&self, run: &RunId) -> Result<Vec<InboxMessage>, StoreError> {
        let run = run.clone();
        self.read(move |db, _| runs::inbox(db, &run)).await
    }

    async fn entries(&self, run: &RunId, skipped: u32) -> Result<Vec<String>, StoreError> {
        let run = run.clone();
        self.read(move |db, _| runs::entries(db, &run, skipped))
            .await
    }

    async fn content(&self, digest: &Digest) -> Result<Option<String>, StoreError> {
        let digest = digest.clone();
        self.read(move |db, _| runs::content(db, &digest)).await
    }

    async fn runs(&self, query: Query) -> Result<Vec<Summary>, StoreError> {
        self.read(move |db, drivers| listing::page(db, drivers, &query))
            .await
    }

    async fn due(&self, now: Timestamp) -> Result<Vec<RunId>, StoreError> {
        self.read(move |db, drivers| listing::due(db, drivers, now))
            .await
    }

    async fn releases(&self) -> Result<Vec<Release>, StoreError> {
        self.read(|db, _| releases::all(db)).await
    }

    async fn publish(
        &self,
        release: Release,
        definition: String,
        earlier: usize,
    ) -> Result<bool, StoreError> {
        self.write(move |db, _| releases::publish(db, &release, &definition, earlier))
            .await
    }

    async fn courses(&self) -> Result<Vec<RolloutRouting>, StoreError> {
        self.read(|db, _| rollouts::courses(db)).await
    }

    async fn rollout(&self, number: u32) -> Result<Rollout, StoreError> {
        self.read(move |db, _| rollouts::one(db, number)).await
    }

    async fn change_rollouts(
        &self,
        skill: &SkillId,
        change: RolloutChange,
    ) -> Result<Result<(), String>, StoreError> {
        let skill = skill.clone();
        // A change can be made only once, so it cannot share a commit that might be rolled back.
        self.alone(move |database| {
            let transaction = database.begin()?;
            let outcome = rollouts::change(&transaction, &skill, change)?;
            database.commit(transaction)?;
            Ok(outcome)
        })
        .await
    }

    async fn give_feedback(&self, feedback: Vec<Feedback>) -> Result<usize, StoreError> {
        self.write(move |db, _| rollouts::add_feedback(db, &feedback))
            .await
    }

    async fn feedback(&self, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
        let run = run.clone();
        self.read(move |db, _| rollouts::feedback(db, &run)).await
    }

    async fn cached_answer(
        &self,
        key: &Digest,
        since: Timestamp,
    ) -> Result<Option<String>, StoreError> {
        let key = key.clone();
        self.read(move |db, _| answers::find(db, &key, since)).await
    }

    async fn cache_answer(
        &self,
        key: Digest,
        answer: String,
        now: Timestamp,
        expiry: Timestamp,
    ) -> Result<(), StoreError> {
        self.write(move |db, _| answers::keep(db, &key, &answer, now, expiry))
            .await
    }

    async fn prune(&self, before: Timestamp) -> Result<Pruned, StoreError> {
        pruning::prune(self, before).await
    }

    async fn examine(&self) -> Result<String, StoreError> {
        let standing = self.read(|db, _| database::examine(db)).await?;
        self.write(|db, drivers| Ok(drivers.enlist().map(|_| database::touch(db))??))
            .await
            .map(|()| standing)
    }
}
