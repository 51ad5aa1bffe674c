//! One thread makes every write, and whatever has queued up shares one commit.
//!
//! A write that fails does so alone: the transaction is rolled back, and the others are made again
//! without it. A savepoint around each write would cost every commit something, and would not help
//! where SQLite rolls the whole transaction back by itself, as it may on a full disk.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use rusqlite::Connection;
use stipule_engine::store::StoreError;
use tokio::sync::oneshot;

use crate::database::Database;
use crate::fault::Fault;

/// This bounds how long the write lock is held, so that other processes get their turn.
const MAX_WRITES_IN_A_COMMIT: usize = 1024;

/// Syncing a log that grows costs more than syncing one that is written over, so it starts again
/// after this many pages.
const SHORT_LOG_PAGES: u32 = 128;
/// Once commits are large, the short log would mean a checkpoint after every few.
const LONG_LOG_PAGES: u32 = 1000;
const WRITES_IN_A_LARGE_COMMIT: usize = 8;

/// Enough for all statements that the writes of runs, samples, events and the rest use in turn.
const CACHED_STATEMENTS: usize = 96;

/// The handle on the thread that writes. Dropping it waits for the queued writes.
pub(crate) struct Writer {
    file: PathBuf,
    /// It is absent only while the writer is dropped.
    thread: Option<WriterThread>,
}

struct WriterThread {
    jobs: Sender<Job>,
    handle: JoinHandle<()>,
}

enum Job {
    /// A write that may share a commit with others.
    Shared(Box<dyn Write>),
    /// Work that gets the database to itself between two commits.
    Exclusive(Box<dyn FnOnce(&Database) + Send>),
}

impl Writer {
    pub(crate) fn start(connection: Connection, file: PathBuf) -> Result<Self, StoreError> {
        connection.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        let committer = Committer {
            database: Database::new(connection, file.clone()),
            log_pages: 0,
        };

        let (jobs, queue) = mpsc::channel();
        let handle = thread::Builder::new()
            .name("store".into())
            .spawn(move || committer.serve(&queue))
            .map_err(|error| Fault::from(error).explain(&file))?;
        Ok(Self {
            file,
            thread: Some(WriterThread { jobs, handle }),
        })
    }

    pub(crate) fn file(&self) -> &Path {
        &self.file
    }

    /// Returns the work's result once it is durable. The work may be done more than once, but is
    /// committed only once.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (caller, reply) = oneshot::channel();
        self.enqueue(Job::Shared(Box::new(PendingWrite {
            work,
            value: None,
            caller,
        })));
        self.receive(reply).await
    }

    /// Does work that cannot be repeated, or that cannot be inside a transaction.
    pub(crate) async fn exclusive<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let (caller, reply) = oneshot::channel();
        self.enqueue(Job::Exclusive(Box::new(move |database| {
            _ = caller.send(catch_panic(|| work(database)));
        })));
        self.receive(reply).await
    }

    /// If the thread has stopped, the job is dropped, and its caller sees the channel close.
    fn enqueue(&self, job: Job) {
        if let Some(thread) = &self.thread {
            _ = thread.jobs.send(job);
        }
    }

    async fn receive<T>(
        &self,
        reply: oneshot::Receiver<Result<T, Fault>>,
    ) -> Result<T, StoreError> {
        let result = match reply.await {
            Ok(result) => result,
            Err(_) => Err(io::Error::other("its writer has stopped").into()),
        };
        result.map_err(|fault| fault.explain(&self.file))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            drop(thread.jobs);
            _ = thread.handle.join();
        }
    }
}

/// A write that may share a commit, and so may be rolled back and made again.
trait Write: Send {
    fn apply(&mut self, transaction: &Connection) -> Result<(), Fault>;

    /// Tells the caller what became of the last time that the write was applied.
    fn reply(self: Box<Self>, committed: Result<(), Fault>);
}

struct PendingWrite<W, T> {
    work: W,
    /// The work's result, which the caller gets only after the commit.
    value: Option<T>,
    caller: oneshot::Sender<Result<T, Fault>>,
}

impl<W, T> Write for PendingWrite<W, T>
where
    W: Fn(&Connection) -> Result<T, Fault> + Send,
    T: Send,
{
    fn apply(&mut self, transaction: &Connection) -> Result<(), Fault> {
        self.value = Some(catch_panic(|| (self.work)(transaction))?);
        Ok(())
    }

    fn reply(self: Box<Self>, committed: Result<(), Fault>) {
        if let Err(fault) = committed {
            _ = self.caller.send(Err(fault));
        } else if let Some(value) = self.value {
            _ = self.caller.send(Ok(value));
        }
    }
}

/// Turns a panic into a fault. Whatever the work has half done is in a transaction, which is rolled
/// back.
fn catch_panic<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(_) => {
            Err(io::Error::other("a write crashed, and none of its changes were stored").into())
        }
    }
}

/// The state of the writer's thread.
struct Committer {
    database: Database,
    /// The size of the write-ahead log at which SQLite now makes a checkpoint.
    log_pages: u32,
}

/// The reason why a transaction was not committed.
enum CommitError {
    /// No transaction could begin, which is no fault of any write.
    Begin(Fault),
    /// One write has failed.
    Write { index: usize, fault: Fault },
    /// Every write has succeeded, but the commit has failed.
    Commit(Fault),
}

impl Committer {
    fn serve(mut self, queue: &Receiver<Job>) {
        let mut deferred = None;
        while let Some(job) = deferred.take().or_else(|| queue.recv().ok()) {
            match job {
                Job::Exclusive(work) => work(&self.database),
                Job::Shared(first) => deferred = self.commit_group(first, queue),
            }
        }
    }

    /// Commits a write along with those that queue up behind it. If an exclusive job ends the
    /// group, returns that job.
    fn commit_group(&mut self, first: Box<dyn Write>, queue: &Receiver<Job>) -> Option<Job> {
        let mut deferred = None;
        let next_write = || match queue.try_recv().ok()? {
            Job::Shared(write) => Some(write),
            exclusive => {
                deferred = Some(exclusive);
                None
            }
        };

        let mut writes = vec![first];
        let outcome = self.try_commit(&mut writes, next_write);
        let count = writes.len();
        self.reply_or_retry(writes, outcome);
        self.grow_log(count);
        deferred
    }

    /// Applies the writes in one transaction, and adds to them what `next_write` gives meanwhile.
    fn try_commit(
        &self,
        writes: &mut Vec<Box<dyn Write>>,
        mut next_write: impl FnMut() -> Option<Box<dyn Write>>,
    ) -> Result<(), CommitError> {
        let transaction = self.database.begin().map_err(CommitError::Begin)?;
        for index in 0..MAX_WRITES_IN_A_COMMIT {
            if index == writes.len() {
                let Some(write) = next_write() else { break };
                writes.push(write);
            }
            if let Err(fault) = writes[index].apply(&transaction) {
                return Err(CommitError::Write { index, fault });
            }
        }
        self.database
            .commit(transaction)
            .map_err(CommitError::Commit)
    }

    /// Replies to every write, in order. After a failure, the group is split and tried again until
    /// the write at fault is by itself.
    fn reply_or_retry(&self, mut writes: Vec<Box<dyn Write>>, outcome: Result<(), CommitError>) {
        let parts = match outcome {
            Ok(()) => return reply_to_all(writes, &Ok(())),
            Err(CommitError::Begin(fault)) => return reply_to_all(writes, &Err(fault)),
            Err(CommitError::Write { fault, .. } | CommitError::Commit(fault))
                if writes.len() == 1 =>
            {
                return reply_to_all(writes, &Err(fault));
            }
            // The suspect gets a try of its own, since it may only have been the one that found
            // the disk full.
            Err(CommitError::Write { index, .. }) => {
                let later = writes.split_off(index + 1);
                let suspect = writes.split_off(index);
                vec![writes, suspect, later]
            }
            Err(CommitError::Commit(_)) => {
                let second_half = writes.split_off(writes.len() / 2);
                vec![writes, second_half]
            }
        };

        tracing::debug!("a group commit failed, so its writes are retried one by one");
        for mut part in parts {
            if !part.is_empty() {
                let outcome = self.try_commit(&mut part, || None);
                self.reply_or_retry(part, outcome);
            }
        }
    }

    /// Lets the write-ahead log grow as far as suits a commit of this many writes.
    fn grow_log(&mut self, writes: usize) {
        let pages = if writes < WRITES_IN_A_LARGE_COMMIT {
            SHORT_LOG_PAGES
        } else {
            LONG_LOG_PAGES
        };
        if pages > self.log_pages {
            self.log_pages = pages;
            let connection = &self.database.connection;
            _ = connection.pragma_update(None, "wal_autocheckpoint", pages);
        }
    }
}

fn reply_to_all(writes: Vec<Box<dyn Write>>, committed: &Result<(), Fault>) {
    for write in writes {
        write.reply(committed.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::{DATABASE_FILE, setup};

    const TABLES: &str = "
        CREATE TABLE parents (id INTEGER PRIMARY KEY);
        CREATE TABLE numbers (
            n INTEGER,
            parent REFERENCES parents DEFERRABLE INITIALLY DEFERRED,
            filler
        );
        PRAGMA max_page_count = 100";

    fn start_writer(folder: &Path) -> Arc<Writer> {
        let connection = setup::open(folder).unwrap();
        connection.execute_batch(TABLES).unwrap();
        Arc::new(Writer::start(connection, folder.join(DATABASE_FILE)).unwrap())
    }

    /// Queues all scripts for one commit, and returns which of them have succeeded.
    async fn commit_together(writer: &Arc<Writer>, scripts: &[&'static str]) -> Vec<bool> {
        // The writer is held up until all of them are queued.
        let (open_gate, gate) = mpsc::channel::<()>();
        writer.enqueue(Job::Exclusive(Box::new(move |_| _ = gate.recv())));

        let mut tasks = Vec::new();
        for &script in scripts {
            let writer = Arc::clone(writer);
            let work = move |db: &Connection| {
                db.execute_batch(script)?;
                assert!(!script.ends_with("panic"), "this write is meant to crash");
                Ok(())
            };
            tasks.push(tokio::spawn(async move { writer.write(work).await }));
        }
        tokio::task::yield_now().await;
        drop(open_gate);

        let mut succeeded = Vec::new();
        for task in tasks {
            succeeded.push(task.await.unwrap().is_ok());
        }
        succeeded
    }

    fn stored_numbers(db: &Connection) -> Result<String, Fault> {
        let sql = "SELECT group_concat(n) FROM numbers";
        Ok(db.query_row(sql, [], |row| row.get(0))?)
    }

    #[tokio::test]
    async fn a_write_fails_alone_and_leaves_nothing_however_it_fails() {
        for failing in [
            "INSERT INTO numbers (n) VALUES (0); INSERT INTO missing VALUES (0)",
            "INSERT INTO numbers (n) VALUES (0); -- panic",
            // SQLite rolls the whole transaction back.
            "INSERT INTO parents VALUES (1); INSERT OR ROLLBACK INTO parents VALUES (1)",
            // The store is full.
            "INSERT INTO numbers (n, filler) VALUES (0, zeroblob(1000000))",
            // Only the commit fails.
            "INSERT INTO numbers (n, parent) VALUES (0, 99)",
        ] {
            let folder = tempfile::tempdir().unwrap();
            let writer = start_writer(folder.path());
            let scripts = [
                "INSERT INTO numbers (n) VALUES (1)",
                failing,
                "INSERT INTO numbers (n) VALUES (2)",
                failing,
                "INSERT INTO numbers (n) VALUES (3)",
            ];

            let succeeded = commit_together(&writer, &scripts).await;

            assert_eq!(succeeded, [true, false, true, false, true], "{failing}");
            let stored = writer.write(stored_numbers).await.unwrap();
            assert_eq!(stored, "1,2,3", "{failing}");
        }
    }
}
