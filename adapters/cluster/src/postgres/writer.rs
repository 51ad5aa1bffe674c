//! One task makes every write that takes or needs a lease, and whatever has queued up shares one
//! commit.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use stipule_engine::store::StoreError;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::leases::Leases;
use super::rollouts;
use super::transaction::Transaction;
use super::writes::{self, Write};

const MOST_WRITES_IN_A_COMMIT: usize = 512;
/// PostgreSQL takes no message over 1 GiB. It hangs up on one, which would look like a restart to
/// every other write.
const MOST_BYTES_IN_A_COMMIT: usize = 1_000_000_000;
/// A fifth of the time for which a renewal holds.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

/// The answer is the row of the write's statement, which starts with whether it was applied.
type Caller = oneshot::Sender<Result<Row, StoreError>>;
type Job = (Write, Caller);

fn fail_all(callers: Vec<Caller>, error: &StoreError) {
    for caller in callers {
        _ = caller.send(Err(error.clone()));
    }
}

pub(super) struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    pub(super) fn start(database: Arc<Database>) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        tokio::spawn(
            Committer {
                database,
                leases: Leases::new(),
            }
            .serve(queue),
        );
        Self(jobs)
    }

    pub(super) async fn write(&self, write: Write) -> Result<Row, StoreError> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send((write, answer));
        answered.await.unwrap_or_else(|_| {
            Err(StoreError::Unavailable(
                "the store's writer has stopped".to_owned(),
            ))
        })
    }
}

struct Committer {
    database: Arc<Database>,
    leases: Leases,
}

/// How a try at a commit has ended.
enum Attempt {
    Committed(Vec<Row>),
    InDoubt {
        rows: Vec<Row>,
        why: String,
    },
    /// Nothing was committed, because the server's count of this process's commits is not the
    /// expected one.
    Miscounted {
        stored_commits: i64,
    },
}

impl Committer {
    async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut jobs = Vec::new();
        // With nothing to write, the commit only says that this process lives.
        while tokio::time::timeout(
            RENEWAL_INTERVAL,
            queue.recv_many(&mut jobs, MOST_WRITES_IN_A_COMMIT),
        )
        .await
            != Ok(0)
        {
            self.settle(std::mem::take(&mut jobs)).await;
        }
        _ = self
            .database
            .write("DELETE FROM drivers WHERE name = $1", &[&self.leases.name])
            .await;
    }

    /// Commits the jobs and answers each. One run's bad write must not fail the others, so a group
    /// that is refused is halved until that write is by itself.
    async fn settle(&mut self, jobs: Vec<Job>) {
        let (writes, callers): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        if let Err(error) = self.database.open().await {
            return fail_all(callers, &error);
        }

        let mut groups = vec![(writes, callers)];
        while let Some((mut writes, mut callers)) = groups.pop() {
            match self.commit(&writes).await {
                Ok(rows) => {
                    for (caller, row) in callers.into_iter().zip(rows) {
                        _ = caller.send(Ok(row));
                    }
                }
                Err(Fault::Refused(_) | Fault::Store(_)) if writes.len() > 1 => {
                    let middle = writes.len() / 2;
                    groups.push((writes.split_off(middle), callers.split_off(middle)));
                    groups.push((writes, callers));
                }
                Err(fault) => fail_all(callers, &self.database.explain(fault)),
            }
        }
    }

    async fn commit(&mut self, writes: &[Write]) -> Result<Vec<Row>, Fault> {
        if writes.iter().map(Write::bytes).sum::<usize>() > MOST_BYTES_IN_A_COMMIT {
            return Err(Fault::Refused(
                "one commit of a run can hold at most 1 GB".to_owned(),
            ));
        }

        let rows = loop {
            match self
                .database
                .persist(|transaction| self.try_commit(transaction, writes))
                .await?
            {
                Attempt::Committed(rows) => break rows,
                Attempt::Miscounted { stored_commits } => self.leases.reconcile(stored_commits),
                Attempt::InDoubt { rows, why } => {
                    match self.leases.has_committed(&self.database).await {
                        Ok(true) => break rows,
                        Ok(false) => {}
                        // If it was stored, the next commit finds that in the count, and frees the
                        // runs that it took.
                        Err(_) => return Err(Fault::InDoubt(why)),
                    }
                }
            }
        };

        self.leases.count_commit();
        for (write, row) in writes.iter().zip(&rows) {
            write.note(row, &mut self.leases);
        }
        Ok(rows)
    }

    async fn try_commit(
        &self,
        transaction: Transaction,
        writes: &[Write],
    ) -> Result<Attempt, Fault> {
        self.leases.recover(&transaction).await?;
        let (stored_commits, rows) = try_join(
            self.leases.renew(&transaction),
            writes::apply(&transaction, writes, &self.leases),
        )
        .await?;
        if !self.leases.agrees_with(stored_commits) {
            transaction.rollback().await?;
            return Ok(Attempt::Miscounted { stored_commits });
        }

        let mut samples = Vec::new();
        for (write, row) in writes.iter().zip(&rows) {
            let is_applied: bool = row.get(0);
            if is_applied && let Some(entry) = write.entry() {
                samples.extend(&entry.samples);
            }
        }
        rollouts::add_samples(&transaction, &samples).await?;

        match transaction.commit().await {
            Ok(()) => Ok(Attempt::Committed(rows)),
            Err(Fault::InDoubt(why)) => Ok(Attempt::InDoubt { rows, why }),
            Err(fault) => Err(fault),
        }
    }
}
