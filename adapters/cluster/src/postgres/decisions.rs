//! Writing the index of decisions.

use std::collections::{BTreeMap, BTreeSet};

use stipule_engine::store::Feedback;
use stipule_engine::store::decisions::{
    DecisionRow, RowKind, RowScores, judge_position, scored_steps,
};
use stipule_engine::{Path, RunId, Timestamp};

use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column, millis};

/// The run and the path of a step.
type Step<'a> = (&'a str, &'a str);

/// This is a function, so that the server keeps its plans. It gives the steps that had feedback
/// before their decisions were indexed.
const ADD: &str = "SELECT * FROM add_decisions($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)";

/// Of two commits that score one decision, the second waits here, and then reads the feedback of
/// the first.
const LOCK: &str = "
    SELECT FROM decisions JOIN unnest($1, $2) AS scored (run, step)
        ON decisions.run = scored.run COLLATE \"C\" AND decisions.step = scored.step
    ORDER BY decisions.run, position
    FOR NO KEY UPDATE OF decisions";

const FEEDBACK: &str = "
    SELECT scored.run, scored.step, metric, value, given_by
    FROM feedback JOIN unnest($1, $2) AS scored (run, step)
        ON feedback.run = scored.run COLLATE \"C\" AND feedback.step = scored.step
    ORDER BY number";

/// The kinds from 1 to 4 are decisions, and the others are payments.
const SET_SCORES: &str = "
    UPDATE decisions SET scores = CASE
        WHEN position = (
            SELECT max(position) FROM decisions AS attempt
            WHERE attempt.run = decisions.run AND attempt.step = decisions.step
                AND attempt.kind BETWEEN 1 AND 4
        ) THEN scored.scores
    END
    FROM unnest($1, $2, $3) AS scored (run, step, scores)
    WHERE decisions.run = scored.run COLLATE \"C\" AND decisions.step = scored.step
        AND kind BETWEEN 1 AND 4";

const ADD_JUDGE_COSTS: &str = "
    INSERT INTO decisions (at, run, position, series, kind, cost_usd, step)
    SELECT judge.at, judge.run, judge.place, judged.series, $6, judge.cost_usd, judge.step
    FROM unnest($1, $2, $3, $4, $5) AS judge (at, run, place, cost_usd, step),
        LATERAL (
            SELECT series FROM decisions
            WHERE run = judge.run COLLATE \"C\" AND step = judge.step AND kind BETWEEN 1 AND 4
            ORDER BY position DESC LIMIT 1
        ) AS judged
    ON CONFLICT DO NOTHING";

/// Stores those of the rows that are new.
pub(super) async fn add(transaction: &Transaction, rows: &[&DecisionRow]) -> Result<(), Fault> {
    if rows.is_empty() {
        return Ok(());
    }

    let mut series_of_rows = Vec::new();
    // The series are sorted, so that two commits with the same new ones cannot deadlock.
    let mut series = BTreeMap::new();
    for row in rows {
        let (id, labels) = row.series.encode()?;
        series_of_rows.push(id);
        series.insert(id, labels);
    }
    let (series_ids, series_labels): (Vec<i64>, Vec<String>) = series.into_iter().unzip();

    let values: &Values<'_> = &[
        &series_ids,
        &series_labels,
        &column(rows, |row| millis(row.at)),
        &column(rows, |row| &row.run.0),
        &column(rows, |row| row.position),
        &series_of_rows,
        &column(rows, |row| row.kind.code()),
        &column(rows, |row| row.millis.map(i64::from)),
        &column(rows, |row| row.usage.cost_usd),
        &column(rows, |row| row.step.as_str()),
    ];
    let scored = transaction.query(ADD, values).await?;

    let mut steps = BTreeSet::new();
    for row in &scored {
        steps.insert((row.get("scored_run"), row.get("scored_step")));
    }
    rescore(transaction, steps).await
}

/// Brings the index up to date with feedback that has just been stored.
pub(super) async fn add_feedback(
    transaction: &Transaction,
    feedback: &[Feedback],
) -> Result<(), Fault> {
    rescore(transaction, scored_steps(feedback)).await?;

    let judged: Vec<&Feedback> = feedback
        .iter()
        .filter(|given| !given.cost.is_unasked())
        .collect();
    if judged.is_empty() {
        return Ok(());
    }
    let values: &Values<'_> = &[
        &column(&judged, |given| millis(given.at)),
        &column(&judged, |given| &given.run.0),
        &column(&judged, |given| judge_position(given)),
        &column(&judged, |given| given.cost.usd()),
        &column(&judged, |given| given.step.as_str()),
        &RowKind::Judge.code(),
    ];
    transaction.query(ADD_JUDGE_COSTS, values).await?;
    Ok(())
}

/// Gives each step's scores to its latest attempt, and takes them from any earlier one.
async fn rescore(transaction: &Transaction, steps: BTreeSet<Step<'_>>) -> Result<(), Fault> {
    if steps.is_empty() {
        return Ok(());
    }
    let (runs, paths): (Vec<&str>, Vec<&str>) = steps.into_iter().unzip();
    transaction.query(LOCK, &[&runs, &paths]).await?;
    let rows = transaction.query(FEEDBACK, &[&runs, &paths]).await?;

    let mut by_step: BTreeMap<Step<'_>, Vec<Feedback>> = BTreeMap::new();
    for row in &rows {
        let metric = row.get("metric");
        let by = row.get("given_by");
        let at = Timestamp::default();
        let given = Feedback {
            value: row.get("value"),
            ..Feedback::score(RunId::default(), Path::root(), metric, 0.0, by, at)
        };
        let step = (row.get("run"), row.get("step"));
        by_step.entry(step).or_default().push(given);
    }

    let mut scores = Vec::new();
    for feedback in by_step.values() {
        scores.push(RowScores::of(feedback).encode()?);
    }
    let (runs, paths): (Vec<&str>, Vec<&str>) = by_step.into_keys().unzip();
    transaction
        .query(SET_SCORES, &[&runs, &paths, &scores])
        .await?;
    Ok(())
}
