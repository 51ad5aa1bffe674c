//! One thread makes every write, and whatever has queued up shares one commit.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use rusqlite::{Connection, TransactionBehavior};
use tokio::sync::oneshot;

use crate::database::{Fault, identity};

/// Bounds how long the write lock is held, so that other processes get their turn.
const MOST_WRITES_IN_A_COMMIT: usize = 1024;

/// Syncing a log that grows costs more than syncing one that is written over, so it starts again after this many
/// pages. Once commits are large, that would mean a checkpoint after every few.
const SHORT_LOG_PAGES: u32 = 128;
const LONG_LOG_PAGES: u32 = 1000;
/// Given the transaction, or why there is none, a job does its work and says how to tell its caller.
type Job = Box<dyn FnOnce(Result<&Connection, &Fault>) -> Result<Announce, Fault> + Send>;
/// It is called after the commit, with the commit's result.
type Announce = Box<dyn FnOnce(Result<(), Fault>)>;

pub(crate) struct Writer {
    running: Option<(Sender<Job>, JoinHandle<()>)>,
}

impl Writer {
    pub(crate) fn start(connection: Connection, file: PathBuf) -> io::Result<Self> {
        let (jobs, queue) = mpsc::channel();
        let thread = thread::Builder::new().name("store".into()).spawn(move || serve(connection, &file, &queue))?;
        Ok(Self { running: Some((jobs, thread)) })
    }

    /// Gives the work's result once it is durable.
    pub(crate) async fn write<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let (answer, answered) = oneshot::channel();
        let job: Job = Box::new(|transaction| match transaction.map_err(Fault::clone).and_then(work) {
            Ok(value) => Ok(Box::new(|committed: Result<(), Fault>| _ = answer.send(committed.map(|()| value)))),
            Err(fault) => {
                _ = answer.send(Err(fault.clone()));
                Err(fault)
            }
        });
        _ = self.running.as_ref().map(|(jobs, _)| jobs.send(job));
        answered.await.unwrap_or_else(|_| Err(io::Error::other("its writer has stopped").into()))
    }
}

fn serve(mut connection: Connection, file: &Path, queue: &Receiver<Job>) {
    let (mut log_pages, opened) = (0, identity(file));
    while let Ok(first) = queue.recv() {
        let mut transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(Fault::from);
        let mut announcements = Vec::new();
        for job in [first].into_iter().chain(queue.try_iter()).take(MOST_WRITES_IN_A_COMMIT) {
            match job(transaction.as_deref()) {
                Ok(announce) => announcements.push(announce),
                // Half a write must not be committed, so the whole transaction is rolled back.
                Err(fault) => transaction = Err(fault),
            }
        }
        let committed = transaction.and_then(|transaction| match identity(file) == opened {
            true => Ok(transaction.commit()?),
            // SQLite would go on writing to a file that nobody can open again.
            false => Err(io::Error::other("it has been deleted or replaced while in use; start stipule again").into()),
        });
        let wanted = log_pages.max(if announcements.len() < 8 { SHORT_LOG_PAGES } else { LONG_LOG_PAGES });
        announcements.into_iter().for_each(|announce| announce(committed.clone()));
        if std::mem::replace(&mut log_pages, wanted) != wanted {
            _ = connection.pragma_update(None, "wal_autocheckpoint", wanted);
        }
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
