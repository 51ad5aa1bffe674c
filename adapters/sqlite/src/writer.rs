//! One thread makes every write, and whatever has queued up shares one commit.
//!
//! A write that fails does so alone: the transaction is rolled back, and the others are made again
//! without it. A savepoint around each write would cost every commit something, and would not help
//! where SQLite rolls the whole transaction back by itself, as it may on a full disk.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use rusqlite::Connection;
use tokio::sync::oneshot;

use crate::database::{Database, Fault};

/// Bounds how long the write lock is held, so that other processes get their turn.
const MOST_WRITES_IN_A_COMMIT: usize = 1024;

/// Syncing a log that grows costs more than syncing one that is written over, so it starts again
/// after this many pages. Once commits are large, that would mean a checkpoint after every few.
const SHORT_LOG_PAGES: u32 = 128;
const LONG_LOG_PAGES: u32 = 1000;
const WRITES_IN_A_LARGE_COMMIT: usize = 8;

enum Job {
    Shared(Box<dyn Write>),
    /// It gets the database between two commits.
    Alone(Box<dyn FnOnce(&Database) + Send>),
}

/// A write that may share a commit, and so may be rolled back and made again.
trait Write: Send {
    fn make(&mut self, transaction: &Connection) -> Result<(), Fault>;

    /// Tells the caller what became of the last time that it was made.
    fn answer(self: Box<Self>, committed: Result<(), Fault>);
}

struct Pending<W, T> {
    work: W,
    value: Option<T>,
    caller: oneshot::Sender<Result<T, Fault>>,
}

impl<W, T> Write for Pending<W, T>
where
    W: Fn(&Connection) -> Result<T, Fault> + Send,
    T: Send,
{
    fn make(&mut self, transaction: &Connection) -> Result<(), Fault> {
        self.value = Some(without_panic(|| (self.work)(transaction))?);
        Ok(())
    }

    fn answer(self: Box<Self>, committed: Result<(), Fault>) {
        if let Err(fault) = committed {
            _ = self.caller.send(Err(fault));
        } else if let Some(value) = self.value {
            _ = self.caller.send(Ok(value));
        }
    }
}

/// Whatever the work has half done is in a transaction, which is rolled back.
fn without_panic<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(_) => Err(io::Error::other("a write has crashed, and none of it was stored").into()),
    }
}

pub(crate) struct Writer {
    running: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl Writer {
    pub(crate) fn start(connection: Connection, file: PathBuf) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let committer = Committer {
            database: Database::new(connection, file),
            log_pages: 0,
        };
        let thread = thread::Builder::new()
            .name("store".into())
            .spawn(move || committer.serve(&queue))?;
        Ok(Self {
            running: Some((jobs, thread)),
        })
    }

    /// Returns the work's result once it is durable. The work may be done more than once, but is
    /// committed only once.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl Fn(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (caller, answer) = oneshot::channel();
        self.submit(
            Job::Shared(Box::new(Pending {
                work,
                value: None,
                caller,
            })),
            answer,
        )
        .await
    }

    /// Does work that cannot be repeated, or that cannot be inside a transaction.
    pub(crate) async fn alone<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Database) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (caller, answer) = oneshot::channel();
        let job = move |database: &Database| {
            _ = caller.send(without_panic(|| work(database)));
        };
        self.submit(Job::Alone(Box::new(job)), answer).await
    }

    async fn submit<T>(
        &self,
        job: Job,
        answer: oneshot::Receiver<Result<T, Fault>>,
    ) -> Result<T, Fault> {
        if let Some((jobs, _)) = &self.running {
            _ = jobs.send(job);
        }
        answer
            .await
            .unwrap_or_else(|_| Err(io::Error::other("its writer has stopped").into()))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        if let Some((jobs, thread)) = self.running.take() {
            drop(jobs);
            _ = thread.join();
        }
    }
}

struct Committer {
    database: Database,
    log_pages: u32,
}

/// Why a transaction was not committed.
enum Setback {
    /// No transaction could begin, which is no fault of any write.
    Begin(Fault),
    /// The write at this index failed.
    Write(usize, Fault),
    Commit(Fault),
}

impl Committer {
    fn serve(mut self, queue: &Receiver<Job>) {
        let mut held_over = None;
        while let Some(job) = held_over.take().or_else(|| queue.recv().ok()) {
            let first = match job {
                Job::Shared(write) => write,
                Job::Alone(work) => {
                    work(&self.database);
                    continue;
                }
            };

            let mut writes = vec![first];
            let outcome = self.try_commit(&mut writes, || match queue.try_recv().ok()? {
                Job::Shared(write) => Some(write),
                alone => {
                    held_over = Some(alone);
                    None
                }
            });
            let count = writes.len();
            self.settle(writes, outcome);
            self.size_log(count);
        }
    }

    /// Makes the writes in one transaction, and adds to them what `more` gives meanwhile.
    fn try_commit(
        &self,
        writes: &mut Vec<Box<dyn Write>>,
        mut more: impl FnMut() -> Option<Box<dyn Write>>,
    ) -> Result<(), Setback> {
        let transaction = self.database.begin().map_err(Setback::Begin)?;
        for index in 0..MOST_WRITES_IN_A_COMMIT {
            if index == writes.len() {
                let Some(write) = more() else { break };
                writes.push(write);
            }
            writes[index]
                .make(&transaction)
                .map_err(|fault| Setback::Write(index, fault))?;
        }
        self.database.commit(transaction).map_err(Setback::Commit)
    }

    /// Answers every write, in order. After a setback, the group is split until the write at fault
    /// is by itself.
    fn settle(&self, mut writes: Vec<Box<dyn Write>>, outcome: Result<(), Setback>) {
        let parts = match outcome {
            Ok(()) => return answer_all(writes, &Ok(())),
            Err(Setback::Begin(fault)) => return answer_all(writes, &Err(fault)),
            Err(Setback::Write(_, fault) | Setback::Commit(fault)) if writes.len() == 1 => {
                return answer_all(writes, &Err(fault));
            }
            // It gets a try of its own, since it may only have been the one that found the disk
            // full.
            Err(Setback::Write(index, _)) => {
                let later = writes.split_off(index + 1);
                let suspect = writes.split_off(index);
                vec![writes, suspect, later]
            }
            Err(Setback::Commit(_)) => {
                let second_half = writes.split_off(writes.len() / 2);
                vec![writes, second_half]
            }
        };

        for mut part in parts {
            if !part.is_empty() {
                let outcome = self.try_commit(&mut part, || None);
                self.settle(part, outcome);
            }
        }
    }

    fn size_log(&mut self, writes: usize) {
        let wanted = if writes < WRITES_IN_A_LARGE_COMMIT {
            SHORT_LOG_PAGES
        } else {
            LONG_LOG_PAGES
        };
        if wanted > self.log_pages {
            self.log_pages = wanted;
            _ = self
                .database
                .connection
                .pragma_update(None, "wal_autocheckpoint", wanted);
        }
    }
}

fn answer_all(writes: Vec<Box<dyn Write>>, committed: &Result<(), Fault>) {
    for write in writes {
        write.answer(committed.clone());
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::database;

    /// Queues each script for one commit. Returns which of them succeeded, and the numbers that
    /// were stored.
    async fn commit_together(scripts: &[&'static str]) -> (Vec<bool>, String) {
        let folder = tempfile::tempdir().unwrap();
        let connection = database::open(folder.path()).unwrap();
        let tables = "CREATE TABLE parents (id INTEGER PRIMARY KEY);
            CREATE TABLE numbers (n INTEGER, parent REFERENCES parents DEFERRABLE INITIALLY DEFERRED, filler);
            PRAGMA max_page_count = 100";
        connection.execute_batch(tables).unwrap();
        let writer =
            Arc::new(Writer::start(connection, folder.path().join(database::FILE)).unwrap());

        // The writer is held up until all of them are queued.
        let (open_gate, gate) = mpsc::channel::<()>();
        let hold = move |_: &Database| _ = gate.recv();
        writer
            .running
            .as_ref()
            .unwrap()
            .0
            .send(Job::Alone(Box::new(hold)))
            .unwrap();
        let mut tasks = Vec::new();
        for &script in scripts {
            let writer = Arc::clone(&writer);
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
        let all = |db: &Connection| {
            Ok(db.query_row("SELECT group_concat(n) FROM numbers", [], |row| row.get(0))?)
        };
        (succeeded, writer.write(all).await.unwrap())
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
            let (succeeded, stored) = commit_together(&[
                "INSERT INTO numbers (n) VALUES (1)",
                failing,
                "INSERT INTO numbers (n) VALUES (2)",
                failing,
                "INSERT INTO numbers (n) VALUES (3)",
            ])
            .await;
            assert_eq!(succeeded, [true, false, true, false, true], "{failing}");
            assert_eq!(stored, "1,2,3", "{failing}");
        }
    }
}
