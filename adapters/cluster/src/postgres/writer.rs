//! One task makes every write that takes or needs a lease, and whatever has queued up shares one
//! commit.

use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join;
use stipule_engine::store::{MAX_COMMIT_BYTES, NoticeRouter, Notifier, StoreError};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;

use super::consequences::Consequences;
use super::database::Database;
use super::fault::Fault;
use super::leases::Leases;
use super::transaction::Transaction;
use super::writes::{self, Write};

const MAX_WRITES_IN_A_COMMIT: usize = 512;

/// This is a fifth of the time for which a renewal holds.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

/// Whoever waits for the row of a write's statement.
type Caller = oneshot::Sender<Result<Row, StoreError>>;
type Job = (Write, Caller);

/// The handle on the task that writes. Dropping it ends this process's lease.
pub(super) struct Writer(mpsc::UnboundedSender<Job>);

impl Writer {
    pub(super) fn start(
        database: Arc<Database>,
        notifier: Notifier,
        router: Arc<NoticeRouter>,
        driver_name: String,
    ) -> Self {
        let (jobs, queue) = mpsc::unbounded_channel();
        let committer = Committer {
            database,
            notifier,
            router,
            leases: Leases::new(driver_name),
        };
        tokio::spawn(committer.serve(queue));
        Self(jobs)
    }

    /// Returns the row of the write's statement, once the write is durable.
    pub(super) async fn write(&self, write: Write) -> Result<Row, StoreError> {
        let (caller, reply) = oneshot::channel();
        _ = self.0.send((write, caller));

        let Ok(result) = reply.await else {
            let message = "the store's writer has stopped".to_owned();
            return Err(StoreError::Unavailable(message));
        };
        result
    }
}

/// The state of the writer's task.
struct Committer {
    database: Arc<Database>,
    notifier: Notifier,
    router: Arc<NoticeRouter>,
    leases: Leases,
}

/// What the writes of one transaction have done.
struct Applied {
    /// The row of each write, in order.
    rows: Vec<Row>,
    consequences: Consequences,
}

/// How a try at a commit has ended.
enum Attempt {
    Committed(Applied),
    /// The connection was lost during the commit.
    InDoubt {
        applied: Applied,
        cause: String,
    },
    /// Nothing was committed, because the server's count of this process's commits is not the
    /// expected one.
    Miscounted {
        stored_commits: i64,
    },
}

impl Committer {
    async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        loop {
            let mut jobs = Vec::new();
            let receive = queue.recv_many(&mut jobs, MAX_WRITES_IN_A_COMMIT);
            let is_closed = tokio::time::timeout(RENEWAL_INTERVAL, receive).await == Ok(0);
            if is_closed {
                break;
            }
            // With no jobs, the commit only says that this process lives.
            self.commit_and_reply(jobs).await;
        }

        let sql = "DELETE FROM drivers WHERE name = $1";
        _ = self.database.write(sql, &[&self.leases.name]).await;
    }

    /// Commits the jobs and replies to each. One run's bad write must not fail the others, so a
    /// group that is refused is halved until that write is by itself.
    async fn commit_and_reply(&mut self, mut jobs: Vec<Job>) {
        jobs.sort_by(|(left, _), (right, _)| left.lock_order().cmp(&right.lock_order()));
        let (writes, callers): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
        if let Err(error) = self.database.open().await {
            return fail_all(callers, &error);
        }

        let mut groups = vec![(writes, callers)];
        while let Some((mut writes, mut callers)) = groups.pop() {
            match self.commit(&writes).await {
                Ok(applied) => {
                    self.record(&writes, &applied);
                    for (caller, row) in callers.into_iter().zip(applied.rows) {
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

    /// Commits the writes exactly once, however often the connection is lost.
    async fn commit(&mut self, writes: &[Write]) -> Result<Applied, Fault> {
        let bytes: usize = writes.iter().map(Write::bytes).sum();
        if bytes > MAX_COMMIT_BYTES {
            return Err(Fault::too_large());
        }

        loop {
            let attempt = self
                .database
                .try_transact(|transaction| self.try_commit(transaction, writes))
                .await?;
            match attempt {
                Attempt::Committed(applied) => return Ok(applied),
                Attempt::Miscounted { stored_commits } => self.leases.reconcile(stored_commits),
                Attempt::InDoubt { applied, cause } => {
                    tracing::warn!(driver = self.leases.name, "looking up a commit in doubt");
                    // If the lookup fails and the commit was stored, the next commit finds that in
                    // the count, and frees the runs that this one took.
                    let Ok(is_stored) = self.leases.has_committed(&self.database).await else {
                        return Err(Fault::InDoubt(cause));
                    };
                    if is_stored {
                        return Ok(applied);
                    }
                }
            }
        }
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

        let driver = &self.leases.name;
        let consequences =
            Consequences::apply(&transaction, &self.router, driver, writes, &rows).await?;
        let applied = Applied { rows, consequences };
        match transaction.commit().await {
            Ok(()) => Ok(Attempt::Committed(applied)),
            Err(Fault::InDoubt(cause)) => Ok(Attempt::InDoubt { applied, cause }),
            Err(fault) => Err(fault),
        }
    }

    /// Updates the leases and wakes the subscribers after a commit.
    fn record(&mut self, writes: &[Write], applied: &Applied) {
        self.leases.count_commit();
        for (write, row) in writes.iter().zip(&applied.rows) {
            write.update_leases(row, &mut self.leases);
            if writes::is_applied(row) {
                write.notify(&self.notifier);
            }
        }
        applied.consequences.notify(&self.notifier);
    }
}

fn fail_all(callers: Vec<Caller>, error: &StoreError) {
    for caller in callers {
        _ = caller.send(Err(error.clone()));
    }
}
