//! This process as a driver: its row in `drivers`, and the runs that it holds.
//!
//! The row counts the process's commits. A failover to an asynchronous standby can lose the last of
//! them, and the count then shows which. A driver must not add to a log that lacks its earlier
//! entries, so those runs are given up.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use stipule_engine::RunId;
use stipule_engine::store::{Lease, StoreError};

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;

/// After this long without a commit, the server may have been away for long enough that leases have
/// run out.
const MAX_USUAL_GAP: Duration = Duration::from_secs(4);

/// The lease counts from when the statement runs, since it may first have waited for a prune.
const RENEW: &str = "INSERT INTO drivers VALUES ($1, 1, clock_timestamp() + interval '10 seconds')
    ON CONFLICT (name) DO UPDATE
    SET commits = drivers.commits + 1, alive_until = excluded.alive_until
    RETURNING commits - 1";

/// Nobody could renew between the end of a primary and the promotion of its standby. So each driver
/// that was alive at the last replayed commit, and has not renewed since, gets a new lease. That
/// lease is too late to match again. `is_alive` allows for a restart by itself, and long after a
/// promotion every live driver has renewed. Some hosted servers, such as Aurora, do not offer the
/// function.
const EXTEND_AFTER_PROMOTION: &str = "DO $$ DECLARE ended timestamptz; BEGIN
        ended := pg_last_xact_replay_timestamp();
        IF ended > greatest(pg_postmaster_start_time(), now() - interval '10 minutes') THEN
            UPDATE drivers
            SET alive_until = greatest(alive_until, clock_timestamp() + interval '10 seconds')
            WHERE name IN (
                SELECT name FROM drivers
                WHERE alive_until > ended AND alive_until <= ended + interval '10 seconds'
                ORDER BY name FOR UPDATE
            );
        END IF;
    EXCEPTION WHEN feature_not_supported OR insufficient_privilege THEN NULL;
    END $$";

const RELEASE_OTHERS: &str = "UPDATE runs SET status = 'interrupted', driver = NULL
    WHERE status = 'running' AND driver = $1 AND id <> ALL($2)";

/// The insert waits for a commit that the server is still making.
const COUNT_COMMITS: &str = "INSERT INTO drivers VALUES ($1, 0, now())
    ON CONFLICT (name) DO UPDATE SET name = $1
    RETURNING commits";

/// Makes a name for this process as a driver, which no other has.
pub(super) fn new_driver_name() -> String {
    format!("{}-{:016x}", std::process::id(), fastrand::u64(..))
}

/// A run that this process drives.
struct Held {
    epoch: u32,
    /// The number of the last commit that wrote to the run.
    commit: i64,
}

/// What this process knows of its own leases.
pub(super) struct Leases {
    /// The process's name in the `drivers` table.
    pub(super) name: String,
    /// How many of its commits this process knows to be stored.
    commits: i64,
    last_commit_at: Option<Instant>,
    held: HashMap<RunId, Held>,
    /// The epoch of each lease that was given up. The server may have forgotten it, and would give
    /// it out again.
    lost: HashMap<RunId, u32>,
    /// Whether the server may take this process for the driver of runs that it does not hold.
    has_strays: bool,
}

impl Leases {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            commits: 0,
            last_commit_at: None,
            held: HashMap::new(),
            lost: HashMap::new(),
            has_strays: false,
        }
    }

    /// Repairs what an outage has left. This must come before any claim in the transaction.
    pub(super) async fn recover(&self, transaction: &Transaction) -> Result<(), Fault> {
        let is_after_gap = self
            .last_commit_at
            .is_none_or(|at| at.elapsed() > MAX_USUAL_GAP);
        if is_after_gap {
            transaction.script(EXTEND_AFTER_PROMOTION).await?;
        }

        if self.has_strays {
            let held: Vec<_> = self.held.keys().map(|run| &run.0).collect();
            transaction
                .query(RELEASE_OTHERS, &[&self.name, &held])
                .await?;
        }
        Ok(())
    }

    /// Renews the lease and counts a commit. Returns how many the server had counted before.
    pub(super) async fn renew(&self, transaction: &Transaction) -> Result<i64, Fault> {
        Ok(transaction.query_one(RENEW, &[&self.name]).await?.get(0))
    }

    pub(super) fn agrees_with(&self, stored_commits: i64) -> bool {
        stored_commits == self.commits
    }

    /// Takes over the server's count. It is lower after lost commits, and higher after one that
    /// stayed in doubt.
    pub(super) fn reconcile(&mut self, stored_commits: i64) {
        tracing::warn!(
            driver = self.name,
            expected = self.commits,
            stored = stored_commits,
            "the server's count of this process's commits differs from the expected count"
        );
        for (run, held) in self.held.extract_if(|_, held| held.commit > stored_commits) {
            tracing::warn!(%run, epoch = held.epoch, "giving up a run whose commits were lost");
            self.lost.insert(run, held.epoch);
        }
        self.commits = stored_commits;
        self.has_strays = true;
    }

    /// Returns whether a commit whose answer was lost has been stored.
    pub(super) async fn has_committed(&self, database: &Database) -> Result<bool, StoreError> {
        let Some(row) = database.write(COUNT_COMMITS, &[&self.name]).await?.pop() else {
            return Ok(false);
        };
        let stored_commits: i64 = row.get("commits");
        Ok(stored_commits == self.commits + 1)
    }

    /// Notes that one more commit is stored.
    pub(super) fn count_commit(&mut self) {
        self.commits += 1;
        self.last_commit_at = Some(Instant::now());
        self.has_strays = false;
    }

    /// Notes that the last commit wrote to a run that this process goes on driving.
    pub(super) fn hold(&mut self, run: &RunId, epoch: u32) {
        let commit = self.commits;
        self.held.insert(run.clone(), Held { epoch, commit });
    }

    /// Notes that a lease has ended, unless this process has a later one on the same run.
    pub(super) fn release(&mut self, lease: &Lease) {
        if let Some(held) = self.held.get(&lease.run)
            && held.epoch == lease.epoch
        {
            self.held.remove(&lease.run);
        }
    }

    /// Returns the epoch to send for a lease. One that was given up has none, so that the server
    /// refuses it like any stale one.
    pub(super) fn valid_epoch(&self, lease: &Lease) -> Option<i64> {
        if lease.epoch <= self.lost_epoch(&lease.run) {
            return None;
        }
        Some(i64::from(lease.epoch))
    }

    /// Returns the highest epoch of a run that this process has given up, or zero.
    pub(super) fn lost_epoch(&self, run: &RunId) -> u32 {
        self.lost.get(run).copied().unwrap_or(0)
    }
}
