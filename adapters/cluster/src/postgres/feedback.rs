//! The statements that store and read feedback. What it does to the guards is in
//! [`rollouts`](super::rollouts).

use std::collections::HashSet;

use serde_json::json;
use stipule_engine::store::{Feedback, JudgeCost, MonitorErrors, StoreError};
use stipule_engine::{Path, RunId};
use tokio_postgres::Row;

use super::database::Database;
use super::decisions;
use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column, millis, optional_json, timestamp};

const INSERT: &str = "
    INSERT INTO feedback (
        run, step, metric, value, given_at, given_by, expect, note, error, is_judged, cost_usd
    )
    SELECT run, step, metric, value, given_at, given_by, expect, note, error, is_judged, cost_usd
    FROM unnest($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11) WITH ORDINALITY AS given (
        run, step, metric, value, given_at, given_by, expect, note, error, is_judged, cost_usd,
        place
    )
    ORDER BY place";

const OF_RUNS: &str = "SELECT * FROM feedback WHERE run = ANY($1) ORDER BY number";

/// A standby that was promoted may never have heard of the transaction `$1`, or may have given its
/// id to another. So its rows on the run `$2` are looked for, and its status is not asked.
const WAS_STORED_BY: &str = "
    SELECT
        txid_visible_in_snapshot($1, txid_current_snapshot()) OR $1 > txid_current() AS has_ended,
        EXISTS (
            SELECT FROM feedback WHERE run = $2 AND xmin::text::bigint = $1 % 4294967296
        ) AS is_stored";

const MONITOR_ERRORS: &str = r#"
    SELECT DISTINCT ON (metric COLLATE "C")
        metric, error, count(*) OVER (PARTITION BY metric) AS count
    FROM samples
    CROSS JOIN unnest(ARRAY[samples.run, samples.shadow_run]) AS scored (run)
    JOIN feedback ON feedback.run = scored.run AND feedback.step = samples.step
    WHERE rollout = $1 AND error IS NOT NULL
    ORDER BY metric COLLATE "C", given_at DESC"#;

/// Stores feedback, and brings the index of decisions up to date with it.
pub(super) async fn add(transaction: &Transaction, feedback: &[Feedback]) -> Result<(), Fault> {
    if feedback.is_empty() {
        return Ok(());
    }

    let values: &Values<'_> = &[
        &column(feedback, |given| &given.run.0),
        &column(feedback, |given| given.step.as_str()),
        &column(feedback, |given| &given.metric),
        &column(feedback, |given| given.value),
        &column(feedback, |given| millis(given.at)),
        &column(feedback, |given| &given.by),
        &column(feedback, |given| {
            given
                .expect
                .as_ref()
                .map(|expect| json!(expect).to_string())
        }),
        &column(feedback, |given| {
            given.note.as_ref().map(|note| json!(note).to_string())
        }),
        &column(feedback, |given| {
            given.error.as_ref().map(|error| json!(error).to_string())
        }),
        &column(feedback, |given| !given.cost.is_unasked()),
        &column(feedback, |given| given.cost.usd()),
    ];
    transaction.query(INSERT, values).await?;
    decisions::add_feedback(transaction, feedback).await
}

/// Returns whether the transaction with this id has stored `feedback`. While that transaction is
/// still open, the fault is a transient one, so that the caller asks again.
pub(super) async fn was_stored_by(
    transaction: &Transaction,
    id: i64,
    feedback: &[Feedback],
) -> Result<bool, Fault> {
    let Some(given) = feedback.first() else {
        return Ok(true);
    };
    let row = transaction
        .query_one(WAS_STORED_BY, &[&id, &given.run.0])
        .await?;
    if !row.get::<_, bool>("has_ended") {
        let message = "the server is still committing the feedback";
        return Err(Fault::Transient(message.to_owned()));
    }
    Ok(row.get("is_stored"))
}

/// Removes the feedback on runs that have been deleted.
pub(super) async fn retain_stored_runs(
    transaction: &Transaction,
    feedback: &mut Vec<Feedback>,
) -> Result<(), Fault> {
    let runs = column(feedback, |given| &given.run.0);
    let sql = "SELECT id FROM runs WHERE id = ANY($1)";
    let rows = transaction.query(sql, &[&runs]).await?;
    let stored: HashSet<&str> = rows.iter().map(|row| row.get("id")).collect();
    feedback.retain(|given| stored.contains(given.run.0.as_str()));
    Ok(())
}

/// Returns the feedback on a run's decisions, oldest first.
pub(super) async fn of_run(database: &Database, run: &RunId) -> Result<Vec<Feedback>, StoreError> {
    let rows = database.read(OF_RUNS, &[&vec![&run.0]]).await?;
    rows.iter().map(read_feedback).collect()
}

/// Returns the feedback on the decisions of some runs, oldest first.
pub(super) async fn of_runs(
    transaction: &Transaction,
    runs: Vec<&str>,
) -> Result<Vec<Feedback>, Fault> {
    let rows = transaction.query(OF_RUNS, &[&runs]).await?;
    let feedback: Result<_, StoreError> = rows.iter().map(read_feedback).collect();
    Ok(feedback?)
}

pub(super) async fn monitor_errors(
    database: &Database,
    rollout: u32,
) -> Result<Vec<MonitorErrors>, StoreError> {
    let mut errors = Vec::new();
    for row in database
        .read(MONITOR_ERRORS, &[&i64::from(rollout)])
        .await?
    {
        errors.push(MonitorErrors {
            monitor: row.get("metric"),
            count: row.get::<_, i64>("count").cast_unsigned(),
            last_error: serde_json::from_str(row.get("error"))?,
        });
    }
    Ok(errors)
}

/// Reads a whole row of the table.
pub(super) fn read_feedback(row: &Row) -> Result<Feedback, StoreError> {
    Ok(Feedback {
        run: RunId(row.get("run")),
        step: Path::root().step(row.get("step")),
        metric: row.get("metric"),
        value: row.get("value"),
        at: timestamp(row.get("given_at")),
        by: row.get("given_by"),
        expect: optional_json(row, "expect")?,
        note: optional_json(row, "note")?,
        error: optional_json(row, "error")?,
        cost: JudgeCost::from_columns(row.get("is_judged"), row.get("cost_usd")),
    })
}
