//! Writing the index of decisions. Every function here is already inside a transaction.

use rusqlite::{Connection, params};
use stipule_engine::store::Feedback;
use stipule_engine::store::decisions::{
    DecisionRow, RowKind, RowScores, judge_position, scored_steps,
};
use stipule_engine::{Path, RunId, Timestamp};

use crate::columns::millis;
use crate::fault::Fault;

/// Finds the decisions of the step `?2` of the run `?1`. The other kinds of rows are payments.
const ATTEMPTS: &str = "run = ?1 AND step = ?2 AND kind BETWEEN 1 AND 4";

/// Stores those of the rows that are new.
pub(crate) fn add(db: &Connection, rows: &[DecisionRow]) -> Result<(), Fault> {
    for row in rows {
        let (series, labels) = row.series.encode()?;
        db.prepare_cached("INSERT OR IGNORE INTO decision_series (id, labels) VALUES (?, ?)")?
            .execute(params![series, labels])?;
        db.prepare_cached(
            "INSERT OR IGNORE INTO decisions
                 (at, run, position, series, kind, millis, cost_usd, step)
             VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute(params![
            millis(row.at),
            row.run.0,
            row.position,
            series,
            row.kind.code(),
            row.millis,
            row.usage.cost_usd,
            row.step.as_str(),
        ])?;

        // A step may have been scored before its decision ended or was indexed.
        if row.kind.is_decision() {
            rescore(db, &row.run.0, row.step.as_str())?;
        }
    }
    Ok(())
}

/// Brings the index up to date with feedback that has just been stored.
pub(crate) fn add_feedback(db: &Connection, feedback: &[Feedback]) -> Result<(), Fault> {
    for (run, step) in scored_steps(feedback) {
        rescore(db, run, step)?;
    }
    for given in feedback {
        if !given.cost.is_unasked() {
            add_judge_cost(db, given)?;
        }
    }
    Ok(())
}

/// Notes that all decisions of these runs are indexed.
pub(crate) fn mark_indexed(db: &Connection, runs: &[RunId]) -> Result<(), Fault> {
    for run in runs {
        db.prepare_cached("UPDATE runs SET is_indexed = 1 WHERE id = ?")?
            .execute([&run.0])?;
    }
    Ok(())
}

/// Gives a step's scores to its latest attempt, and takes them from any earlier one.
fn rescore(db: &Connection, run: &str, step: &str) -> Result<(), Fault> {
    let feedback: Vec<Feedback> = db
        .prepare_cached(
            "SELECT metric, value, given_by FROM feedback
             WHERE run = ? AND step = ? ORDER BY number",
        )?
        .query_map([run, step], |row| {
            let metric: String = row.get("metric")?;
            let by: String = row.get("given_by")?;
            let at = Timestamp::default();
            Ok(Feedback {
                value: row.get("value")?,
                ..Feedback::score(RunId::default(), Path::root(), &metric, 0.0, &by, at)
            })
        })?
        .collect::<Result<_, _>>()?;
    if feedback.is_empty() {
        return Ok(());
    }

    let scores = RowScores::of(&feedback).encode()?;
    db.prepare_cached(&format!(
        "UPDATE decisions INDEXED BY decisions_by_step SET scores = CASE
             WHEN position = (
                 SELECT max(position) FROM decisions INDEXED BY decisions_by_step WHERE {ATTEMPTS}
             ) THEN ?3
         END
         WHERE {ATTEMPTS}"
    ))?
    .execute([run, step, &scores])?;
    Ok(())
}

/// Stores what a judge has cost, in the series of the decision that it has judged.
fn add_judge_cost(db: &Connection, feedback: &Feedback) -> Result<(), Fault> {
    db.prepare_cached(&format!(
        "INSERT OR IGNORE INTO decisions (at, run, position, series, kind, cost_usd, step)
         SELECT ?3, run, ?4, series, ?5, ?6, step FROM decisions INDEXED BY decisions_by_step
         WHERE {ATTEMPTS} ORDER BY position DESC LIMIT 1"
    ))?
    .execute(params![
        feedback.run.0,
        feedback.step.as_str(),
        millis(feedback.at),
        judge_position(feedback),
        RowKind::Judge.code(),
        feedback.cost.usd(),
    ])?;
    Ok(())
}
