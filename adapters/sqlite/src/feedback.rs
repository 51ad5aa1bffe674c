//! The statements that store and read feedback. What it does to the guards is in
//! [`rollouts`](crate::rollouts).

use rusqlite::{Connection, Row, params};
use serde_json::json;
use stipule_engine::store::{Feedback, JudgeCost, MonitorErrors};
use stipule_engine::{Path, RunId};

use crate::columns::{self, millis};
use crate::fault::Fault;
use crate::{decisions, runs};

const INSERT: &str = "
    INSERT INTO feedback (
        run, step, metric, value, given_at, given_by, expect, note, error, is_judged, cost_usd
    ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";

/// SQLite takes `error` from the row that has the maximum.
const MONITOR_ERRORS: &str = "
    SELECT metric, count(*) AS count, error, max(given_at)
    FROM samples CROSS JOIN feedback
        ON feedback.run IN (samples.run, samples.shadow_run) AND feedback.step = samples.step
    WHERE rollout = ? AND error IS NOT NULL
    GROUP BY metric ORDER BY metric";

/// Stores feedback, and brings the index of decisions up to date with it.
pub(crate) fn add(db: &Connection, feedback: &[Feedback]) -> Result<(), Fault> {
    if feedback.is_empty() {
        return Ok(());
    }

    let mut insert = db.prepare_cached(INSERT)?;
    for given in feedback {
        insert.execute(params![
            given.run.0,
            given.step.as_str(),
            given.metric,
            given.value,
            millis(given.at),
            given.by,
            given
                .expect
                .as_ref()
                .map(|expect| json!(expect).to_string()),
            given.note.as_ref().map(|note| json!(note).to_string()),
            given.error.as_ref().map(|error| json!(error).to_string()),
            !given.cost.is_unasked(),
            given.cost.usd(),
        ])?;
    }
    decisions::add_feedback(db, feedback)
}

/// Returns some feedback without that on runs that have been deleted.
pub(crate) fn on_stored_runs(
    db: &Connection,
    feedback: &[Feedback],
) -> Result<Vec<Feedback>, Fault> {
    let mut kept = Vec::new();
    for given in feedback {
        if runs::exists(db, &given.run)? {
            kept.push(given.clone());
        }
    }
    Ok(kept)
}

/// Returns the feedback on a run's decisions, oldest first.
pub(crate) fn of_run(db: &Connection, run: &str) -> Result<Vec<Feedback>, Fault> {
    db.prepare_cached("SELECT * FROM feedback WHERE run = ? ORDER BY number")?
        .query_and_then([run], read_feedback)?
        .collect()
}

pub(crate) fn monitor_errors(db: &Connection, rollout: u32) -> Result<Vec<MonitorErrors>, Fault> {
    db.prepare_cached(MONITOR_ERRORS)?
        .query_and_then([rollout], read_errors)?
        .collect()
}

/// Reads a whole row of the table.
pub(crate) fn read_feedback(row: &Row<'_>) -> Result<Feedback, Fault> {
    let step: String = row.get("step")?;
    Ok(Feedback {
        run: RunId(row.get("run")?),
        step: Path::root().step(&step),
        metric: row.get("metric")?,
        value: row.get("value")?,
        at: columns::timestamp(row, "given_at")?,
        by: row.get("given_by")?,
        expect: columns::optional_json(row, "expect")?,
        note: columns::optional_json(row, "note")?,
        error: columns::optional_json(row, "error")?,
        cost: JudgeCost::from_columns(row.get("is_judged")?, row.get("cost_usd")?),
    })
}

fn read_errors(row: &Row<'_>) -> Result<MonitorErrors, Fault> {
    Ok(MonitorErrors {
        monitor: row.get("metric")?,
        count: row.get::<_, i64>("count")?.cast_unsigned(),
        last_error: columns::json(row, "error")?,
    })
}
