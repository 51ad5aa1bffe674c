//! One task makes every write that takes or needs a lease, and whatever has queued up shares one commit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use deadpool_postgres::{Client, Transaction};
use futures::future::try_join_all;
use stipule_engine::store::{Entry, Lease, NewRun, StoreError};
use stipule_engine::{RunId, Timestamp};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Row;

use super::database::{Database, Fault, commit, query};
use super::{millis, rollouts};

const MOST_WRITES_IN_A_COMMIT: usize = 512;
/// PostgreSQL takes no message over 1 GiB. It hangs up on one, which would look like a restart to every other write.
const MOST_BYTES_IN_A_COMMIT: usize = 1_000_000_000;
/// A fifth of the time for which a renewal holds.
const RENEWAL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) enum Write {
    Admit(NewRun, Entry),
    Claim(RunId),
    Append(Lease, Entry),
}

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
        tokio::spawn(Committer { database, name: new_name(), commits: 0 }.serve(queue));
        Self(jobs)
    }

    pub(super) async fn write(&self, write: Write) -> Result<Row, StoreError> {
        let (answer, answered) = oneshot::channel();
        _ = self.0.send((write, answer));
        answered.await.unwrap_or_else(|_| Err(StoreError::Unavailable("the store's writer has stopped".to_owned())))
    }
}

struct Committer {
    database: Arc<Database>,
    /// This process's, as a driver.
    name: String,
    commits: i64,
}

fn new_name() -> String {
    format!("{}-{:016x}", std::process::id(), fastrand::u64(..))
}

impl Committer {
    async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut jobs = Vec::new();
        // With nothing to write, the commit only says that this process lives.
        while tokio::time::timeout(RENEWAL_INTERVAL, queue.recv_many(&mut jobs, MOST_WRITES_IN_A_COMMIT)).await != Ok(0)
        {
            self.settle(std::mem::take(&mut jobs)).await;
        }
        _ = self.database.query("DELETE FROM drivers WHERE name = $1", &[&self.name]).await;
    }

    /// Commits the jobs and answers each. One run's bad write must not fail the others, so a group that is refused is
    /// halved until that write is by itself.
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
            return Err(Fault::Refused("one commit of a run can hold at most 1 GB".to_owned()));
        }

        loop {
            self.commits += 1;
            match self.database.persist(|client| self.try_commit(client, writes)).await? {
                (rows, Ok(())) => return Ok(rows),
                (rows, Err(Fault::InDoubt(why))) => match self.has_committed().await {
                    Ok(true) => return Ok(rows),
                    Ok(false) => {}
                    // It may now hold runs that nobody here knows of. Under a new name, those come free.
                    Err(_) => {
                        self.name = new_name();
                        return Err(Fault::InDoubt(why));
                    }
                },
                (_, Err(fault)) => return Err(fault),
            }
        }
    }

    /// The insert waits for the transaction in question, if the server is still at it.
    async fn has_committed(&self) -> Result<bool, StoreError> {
        let count = "INSERT INTO drivers VALUES ($1, 0, now()) ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING commits = $2";
        Ok(self.database.query(count, &[&self.name, &self.commits]).await?.iter().any(|row| row.get(0)))
    }

    async fn try_commit(&self, mut client: Client, writes: &[Write]) -> Result<(Vec<Row>, Result<(), Fault>), Fault> {
        let transaction = client.transaction().await?;
        // The lease counts from when the statement runs, since it may first have waited for a prune.
        let renew = "INSERT INTO drivers VALUES ($1, $2, clock_timestamp() + interval '10 seconds')
            ON CONFLICT (name) DO UPDATE SET commits = $2, alive_until = excluded.alive_until";
        query(&transaction, renew, &[&self.name, &self.commits]).await?;
        keep_contents(&transaction, writes).await?;
        // They are all sent before the first is answered.
        let rows = try_join_all(writes.iter().map(|write| self.apply(&transaction, write))).await?;
        let applied = writes.iter().zip(&rows).filter(|(_, row)| row.get(0));
        let samples: Vec<_> = applied.filter_map(|(write, _)| write.entry()).flat_map(|entry| &entry.samples).collect();
        rollouts::add_samples(&transaction, &samples).await?;
        Ok((rows, commit(transaction).await))
    }

    async fn apply(&self, transaction: &Transaction<'_>, write: &Write) -> Result<Row, Fault> {
        let now = millis(Timestamp::now());
        let mut rows = match write {
            Write::Admit(
                NewRun { id, workflow, started_at, key, shadow_of, .. },
                Entry { events, status, wake_at, .. },
            ) => {
                let (key, original) = (key.as_ref().map(|key| key.as_str()), shadow_of.as_ref().map(|run| &run.0));
                let admit = "SELECT * FROM admit($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";
                let (started_at, status, wake_at) = (millis(*started_at), status.name(), wake_at.map(millis));
                query(
                    transaction,
                    admit,
                    &[&id.0, workflow, &started_at, &key, &original, &self.name, events, &status, &wake_at, &now],
                )
                .await?
            }
            Write::Claim(run) => {
                let claim = "WITH claimed AS (
                    UPDATE runs SET epoch = epoch + 1, driver = $2, status = 'running' WHERE id = $1 AND NOT is_alive(driver) RETURNING epoch
                ) SELECT count(*) > 0, max(epoch), EXISTS (SELECT FROM runs WHERE id = $1) FROM claimed";
                query(transaction, claim, &[&run.0, &self.name]).await?
            }
            Write::Append(Lease { run, epoch }, Entry { events, status, read_up_to, wake_at, .. }) => {
                let (append, epoch) = ("SELECT * FROM append($1, $2, $3, $4, $5, $6, $7)", i64::from(*epoch));
                query(
                    transaction,
                    append,
                    &[&run.0, &epoch, events, &status.name(), read_up_to, &wake_at.map(millis), &now],
                )
                .await?
            }
        };
        rows.pop().ok_or_else(|| Fault::Refused("a write has given no row".to_owned()))
    }
}

impl Write {
    fn bytes(&self) -> usize {
        let mut bytes = self.entry().and_then(|entry| entry.events.as_ref()).map_or(0, String::len);
        if let Self::Admit(run, _) = self {
            bytes += run.contents.iter().map(|(_, body)| body.len()).sum::<usize>();
        }
        bytes
    }

    fn entry(&self) -> Option<&Entry> {
        match self {
            Self::Admit(_, entry) | Self::Append(_, entry) => Some(entry),
            Self::Claim(_) => None,
        }
    }
}

async fn keep_contents(transaction: &Transaction<'_>, writes: &[Write]) -> Result<(), Fault> {
    let mut contents = BTreeMap::new();
    for write in writes {
        if let Write::Admit(run, _) = write {
            contents.extend(run.contents.iter().map(|(digest, body)| (digest.as_str(), body.as_str())));
        }
    }
    if contents.is_empty() { Ok(()) } else { super::contents::keep(transaction, contents).await }
}
