//! The reads with which the watcher finds the changes of other processes.

use std::collections::HashMap;

use async_trait::async_trait;
use rusqlite::{Connection, Row};
use stipule_engine::store::{Mark, Probe, StoreError};
use stipule_engine::{RunId, Timestamp};

use crate::drivers::Drivers;
use crate::fault::Fault;
use crate::reader::Reader;
use crate::{firings, follow_ups, notices, query};

const RUN_MARK: &str = "
    SELECT driver, concat_ws(' ', status, epoch,
        (SELECT max(number) FROM entries WHERE run = runs.number),
        (SELECT group_concat(number) FROM inbox WHERE run = runs.id),
        (SELECT state FROM turns WHERE run = runs.id)
    ) AS mark
    FROM runs WHERE id = ?";

const REGISTRY_MARK: &str = "
    SELECT concat(
        (SELECT count(*) FROM releases),
        (SELECT group_concat(' ' || revision || course) FROM rollouts)
    )";

#[async_trait]
impl Probe for Reader {
    async fn activity_mark(&self) -> Result<Mark, StoreError> {
        self.read(activity_mark).await
    }

    async fn run_marks(&self, runs: Vec<RunId>) -> Result<HashMap<RunId, Mark>, StoreError> {
        self.read(move |db, drivers| run_marks(db, drivers, runs))
            .await
    }

    async fn runs_with_messages(&self) -> Result<Vec<RunId>, StoreError> {
        self.read(|db, _| runs_with_messages(db)).await
    }

    async fn has_due_runs(&self, now: Timestamp) -> Result<bool, StoreError> {
        let due = self.read(move |db, drivers| query::due(db, drivers, now));
        Ok(!due.await?.is_empty())
    }

    async fn has_pending_firings(&self) -> Result<bool, StoreError> {
        self.read(|db, _| firings::any_pending(db)).await
    }

    async fn has_due_notices(&self, now: Timestamp) -> Result<bool, StoreError> {
        self.read(move |db, _| notices::any_due(db, now)).await
    }

    async fn has_adoptable_follow_ups(&self, now: Timestamp) -> Result<bool, StoreError> {
        let owners = self.read(move |db, drivers| follow_ups::adoptable_owners(db, drivers, now));
        Ok(!owners.await?.is_empty())
    }

    async fn registry_mark(&self) -> Result<Mark, StoreError> {
        self.read(|db, _| registry_mark(db)).await
    }
}

/// `data_version` changes with each commit of another connection. A driver dies without a commit.
fn activity_mark(db: &Connection, drivers: &Drivers) -> Result<Mark, Fault> {
    let version: i64 = db.pragma_query_value(None, "data_version", |row| row.get(0))?;
    let deaths = drivers.count_deaths()?;
    Ok(Mark(format!("{version} {deaths}")))
}

fn run_marks(
    db: &Connection,
    drivers: &Drivers,
    runs: Vec<RunId>,
) -> Result<HashMap<RunId, Mark>, Fault> {
    let mut statement = db.prepare_cached(RUN_MARK)?;
    let mut liveness = drivers.liveness();
    let mut marks = HashMap::new();
    for run in runs {
        let mut rows = statement.query([&run.0])?;
        let Some(row) = rows.next()? else { continue };

        let stored: String = row.get("mark")?;
        let is_driven = liveness.is_alive(row.get("driver")?)?;
        marks.insert(run, Mark(format!("{stored} {is_driven}")));
    }
    Ok(marks)
}

fn runs_with_messages(db: &Connection) -> Result<Vec<RunId>, Fault> {
    let run = |row: &Row<'_>| Ok(RunId(row.get("run")?));
    db.prepare_cached("SELECT DISTINCT run FROM inbox")?
        .query_and_then([], run)?
        .collect()
}

fn registry_mark(db: &Connection) -> Result<Mark, Fault> {
    let mut statement = db.prepare_cached(REGISTRY_MARK)?;
    Ok(Mark(statement.query_row([], |row| row.get(0))?))
}
