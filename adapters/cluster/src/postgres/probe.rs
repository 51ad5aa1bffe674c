//! The reads with which the watcher finds the changes of other processes.
//!
//! `LISTEN` would need a session of its own, which a pooler in transaction mode does not give. None
//! of these reads is retried, so that subscribers learn of an outage at once.

use std::collections::HashMap;

use async_trait::async_trait;
use stipule_engine::store::{Mark, Probe, StoreError};
use stipule_engine::{RunId, Timestamp};

use super::database::Database;
use super::values::{column, millis};
use super::{follow_ups, query};

/// The snapshot changes with each commit that writes. A driver dies without a commit.
const ACTIVITY_MARK: &str = "
    SELECT concat_ws(' ',
        txid_current_snapshot(),
        (SELECT count(*) FROM drivers WHERE is_alive(name))
    )";

const RUN_MARKS: &str = "
    SELECT id, concat_ws(' ', status, epoch, is_alive(driver),
        (SELECT max(number) FROM entries WHERE run = runs.number),
        ARRAY(SELECT number FROM inbox WHERE run = runs.id ORDER BY number),
        (SELECT state FROM turns WHERE run = runs.id)
    ) AS mark
    FROM runs WHERE id = ANY($1)";

/// Here and in the next statement, the order makes the planner use the index.
const FIRST_PENDING_FIRING: &str =
    "SELECT FROM firings WHERE state = 'pending' ORDER BY number LIMIT 1";

const FIRST_DUE_NOTICE: &str = "SELECT FROM notices WHERE next_at <= $1 ORDER BY next_at LIMIT 1";

const REGISTRY_MARK: &str = "
    SELECT concat_ws(' ',
        (SELECT count(*) FROM releases),
        (SELECT string_agg(revision || course, ' ' ORDER BY number) FROM rollouts)
    )";

#[async_trait]
impl Probe for Database {
    async fn activity_mark(&self) -> Result<Mark, StoreError> {
        read_mark(self, ACTIVITY_MARK).await
    }

    async fn run_marks(&self, runs: Vec<RunId>) -> Result<HashMap<RunId, Mark>, StoreError> {
        // PostgreSQL would refuse the whole read for one id with a NUL in it.
        let mut ids = column(&runs, |run| &run.0);
        ids.retain(|id| !id.contains('\0'));

        let mut marks = HashMap::new();
        for row in self.read_once(RUN_MARKS, &[&ids]).await? {
            marks.insert(RunId(row.get("id")), Mark(row.get("mark")));
        }
        Ok(marks)
    }

    async fn runs_with_messages(&self) -> Result<Vec<RunId>, StoreError> {
        let rows = self
            .read_once("SELECT DISTINCT run FROM inbox", &[])
            .await?;
        Ok(column(&rows, |row| RunId(row.get("run"))))
    }

    async fn has_due_runs(&self, now: Timestamp) -> Result<bool, StoreError> {
        let (wake_by, pending_since) = query::due_limits(now);
        let sql = format!("{} LIMIT 1", query::DUE);
        let rows = self.read_once(&sql, &[&wake_by, &pending_since]).await?;
        Ok(!rows.is_empty())
    }

    async fn has_pending_firings(&self) -> Result<bool, StoreError> {
        Ok(!self.read_once(FIRST_PENDING_FIRING, &[]).await?.is_empty())
    }

    async fn has_due_notices(&self, now: Timestamp) -> Result<bool, StoreError> {
        let rows = self.read_once(FIRST_DUE_NOTICE, &[&millis(now)]).await?;
        Ok(!rows.is_empty())
    }

    async fn has_adoptable_follow_ups(&self, now: Timestamp) -> Result<bool, StoreError> {
        follow_ups::any_adoptable(self, now).await
    }

    async fn registry_mark(&self) -> Result<Mark, StoreError> {
        read_mark(self, REGISTRY_MARK).await
    }
}

async fn read_mark(database: &Database, sql: &str) -> Result<Mark, StoreError> {
    let rows = database.read_once(sql, &[]).await?;
    let text = rows.first().map(|row| row.get(0));
    Ok(Mark(text.unwrap_or_default()))
}
