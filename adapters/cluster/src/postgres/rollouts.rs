//! The statements behind rollouts, samples and feedback. A sample or a score, and what it does to
//! the guards, are one transaction, which holds the rollout's row. The rules are in [`sampling`].

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde_json::json;
use stipule_contracts::SkillId;
use stipule_engine::rollout::{Rollout, RolloutRouting, Sample};
use stipule_engine::store::sampling::{self, FirstScores, StoredSample};
use stipule_engine::store::{
    Feedback, Notice, NoticeRouter, RolloutChange, RolloutUpdate, StoreError,
};
use stipule_engine::{Path, RunId, Timestamp};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::notices;
use super::transaction::Transaction;
use super::values::{Values, column, millis, timestamp};

/// The subquery sees the row as it was before the update.
const UPDATE_ROLLOUT: &str = "
    UPDATE rollouts SET body = $3, course = $2, revision = revision + (course <> $2)::int
    WHERE number = $1
    RETURNING revision <> (SELECT revision FROM rollouts WHERE number = $1) AS changed_routing";

const INSERT_SAMPLE: &str = "
    INSERT INTO samples (rollout, phase, key, run, step, shadow_run, observed)
    VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT DO NOTHING RETURNING number";

const SAMPLES_OF_RUNS: &str = "
    SELECT number, rollout, phase, run, step, shadow_run, observed FROM samples
    WHERE run = ANY($1) OR shadow_run = ANY($1)";

const INSERT_FEEDBACK: &str = "
    INSERT INTO feedback (run, step, metric, value, given_at, given_by)
    SELECT run, step, metric, value, given_at, given_by
    FROM unnest($1, $2, $3, $4, $5, $6)
        WITH ORDINALITY AS given (run, step, metric, value, given_at, given_by, place)
    ORDER BY place";

const FEEDBACK_OF_RUNS: &str = "
    SELECT run, step, metric, value, given_at, given_by FROM feedback
    WHERE run = ANY($1) ORDER BY number";

/// The result of storing feedback.
pub(super) struct Scored {
    /// How many scores have reached the guards.
    pub(super) counted: usize,
    pub(super) changed_routing: bool,
}

pub(super) async fn routings(database: &Database) -> Result<Vec<RolloutRouting>, StoreError> {
    let sql = "SELECT number, course FROM rollouts ORDER BY number";
    let rows = database.read(sql, &[]).await?;
    rows.iter().map(read_routing).collect()
}

pub(super) async fn get(database: &Database, number: u32) -> Result<Rollout, StoreError> {
    let sql = "SELECT number, body FROM rollouts WHERE number = $1";
    match database.read(sql, &[&i64::from(number)]).await?.first() {
        Some(row) => read_rollout(row),
        None => Err(StoreError::missing_rollout(number)),
    }
}

pub(super) async fn feedback(
    database: &Database,
    run: &RunId,
) -> Result<Vec<Feedback>, StoreError> {
    let rows = database.read(FEEDBACK_OF_RUNS, &[&vec![&run.0]]).await?;
    Ok(rows.iter().map(read_feedback).collect())
}

pub(super) async fn update(
    database: &Database,
    router: &NoticeRouter,
    skill: &SkillId,
    change: RolloutChange,
) -> Result<RolloutUpdate, StoreError> {
    // A change can be made only once, so it is used up by the first try that gets as far.
    let change = Mutex::new(Some(change));
    database
        .transact(|transaction| try_update(transaction, router, skill, &change))
        .await
}

async fn try_update(
    transaction: Transaction,
    router: &NoticeRouter,
    skill: &SkillId,
    change: &Mutex<Option<RolloutChange>>,
) -> Result<RolloutUpdate, Fault> {
    transaction.lock(&format!("rollouts of {skill}")).await?;
    let mut rollouts = lock(&transaction, "skill = $1", &[&skill.as_str()]).await?;

    let Some(change) = change.lock().unwrap_or_else(PoisonError::into_inner).take() else {
        let message = "the connection was lost, and nothing was changed";
        return Err(Fault::Refused(message.to_owned()));
    };
    if let Err(reason) = change(&mut rollouts) {
        transaction.rollback().await?;
        return Ok(RolloutUpdate::Refused(reason));
    }

    save(&transaction, router, &rollouts).await?;
    transaction.commit().await?;
    Ok(RolloutUpdate::Applied)
}

/// Stores the samples of one commit. Returns whether that has changed a routing.
pub(super) async fn add_samples(
    transaction: &Transaction,
    router: &NoticeRouter,
    samples: &[&Sample],
) -> Result<bool, Fault> {
    if samples.is_empty() {
        return Ok(false);
    }
    let numbers = column(samples, |sample| i64::from(sample.rollout));
    let mut rollouts = lock(transaction, "number = ANY($1)", &[&numbers]).await?;

    let stored = column(samples, |&sample| StoredSample::from(sample));
    let runs = stored.iter().flat_map(StoredSample::runs).collect();
    let scores = first_scores(transaction, runs).await?;

    for (sample, stored) in samples.iter().zip(&stored) {
        if let Some(rollout) = sampling::count_decision(&mut rollouts, sample)
            && insert_sample(transaction, sample).await?
        {
            sampling::observe_sample(rollout, stored, &scores, Timestamp::now());
        }
    }
    save(transaction, router, &rollouts).await
}

/// Returns false if the sample's key has a sample in this phase already.
async fn insert_sample(transaction: &Transaction, sample: &Sample) -> Result<bool, Fault> {
    let values: &Values<'_> = &[
        &i64::from(sample.rollout),
        &json!(sample.phase).to_string(),
        &sample.key.as_str(),
        &sample.run,
        &sample.step,
        &sample.shadow_run,
        &json!(sample.observed).to_string(),
    ];
    let inserted = transaction.query(INSERT_SAMPLE, values).await?;
    Ok(!inserted.is_empty())
}

pub(super) async fn add_feedback(
    transaction: Transaction,
    router: &NoticeRouter,
    feedback: &[Feedback],
) -> Result<Scored, Fault> {
    // The lock comes first, so that a score and its sample cannot miss each other.
    let is_live = "(course::json ->> 'is_live')::boolean";
    let mut rollouts = lock(&transaction, is_live, &[]).await?;

    let samples = scored_samples(&transaction, feedback).await?;
    let runs = samples.values().flat_map(StoredSample::runs).collect();
    let scores = first_scores(&transaction, runs).await?;
    insert_feedback(&transaction, feedback).await?;

    let now = Timestamp::now();
    let counted = sampling::apply_feedback(&mut rollouts, &samples, scores, feedback, now);
    let changed_routing = save(&transaction, router, &rollouts).await?;
    transaction.commit().await?;
    Ok(Scored {
        counted,
        changed_routing,
    })
}

/// Returns the samples of the runs that `feedback` scores, by their numbers.
async fn scored_samples(
    transaction: &Transaction,
    feedback: &[Feedback],
) -> Result<BTreeMap<i64, StoredSample>, Fault> {
    let runs = column(feedback, |given| &given.run.0);
    let mut samples = BTreeMap::new();
    for row in transaction.query(SAMPLES_OF_RUNS, &[&runs]).await? {
        samples.insert(row.get("number"), read_sample(&row)?);
    }
    Ok(samples)
}

/// Returns the first scores that the decisions of some runs have got so far.
async fn first_scores(transaction: &Transaction, runs: Vec<&str>) -> Result<FirstScores, Fault> {
    let mut scores = FirstScores::default();
    for row in transaction.query(FEEDBACK_OF_RUNS, &[&runs]).await? {
        scores.add(&read_feedback(&row));
    }
    Ok(scores)
}

async fn insert_feedback(transaction: &Transaction, feedback: &[Feedback]) -> Result<(), Fault> {
    let values: &Values<'_> = &[
        &column(feedback, |given| &given.run.0),
        &column(feedback, |given| given.step.as_str()),
        &column(feedback, |given| &given.metric),
        &column(feedback, |given| given.value),
        &column(feedback, |given| millis(given.at)),
        &column(feedback, |given| &given.by),
    ];
    transaction.query(INSERT_FEEDBACK, values).await?;
    Ok(())
}

/// Locks and returns the rollouts that meet a condition. They are always locked in the order of
/// their numbers, so that two transactions do not wait for each other.
async fn lock(
    transaction: &Transaction,
    condition: &str,
    values: &Values<'_>,
) -> Result<Vec<Rollout>, Fault> {
    let sql =
        format!("SELECT number, body FROM rollouts WHERE {condition} ORDER BY number FOR UPDATE");
    let rows = transaction.query(&sql, values).await?;
    let rollouts: Result<_, StoreError> = rows.iter().map(read_rollout).collect();
    Ok(rollouts?)
}

/// Stores rollouts, new or changed, with a notice of each rollback. Returns whether that has
/// changed a routing.
async fn save(
    transaction: &Transaction,
    router: &NoticeRouter,
    rollouts: &[Rollout],
) -> Result<bool, Fault> {
    let mut changed_routing = false;
    for rollout in rollouts {
        let routing = json!(rollout.routing()).to_string();
        let body = json!(rollout).to_string();

        if rollout.number == 0 {
            let sql = "INSERT INTO rollouts (skill, course, body) VALUES ($1, $2, $3)";
            let skill = rollout.skill.as_str();
            transaction.query(sql, &[&skill, &routing, &body]).await?;
            changed_routing = true;
        } else {
            let values: &Values<'_> = &[&i64::from(rollout.number), &routing, &body];
            let updated = transaction.query_one(UPDATE_ROLLOUT, values).await?;
            if updated.get("changed_routing") {
                changed_routing = true;
                let rows = router.address(&Notice::of_rerouted(rollout));
                notices::add(transaction, &rows).await?;
            }
        }
    }
    Ok(changed_routing)
}

fn read_routing(row: &Row) -> Result<RolloutRouting, StoreError> {
    let mut routing: RolloutRouting = serde_json::from_str(row.get("course"))?;
    routing.number = row.get::<_, i64>("number") as u32;
    Ok(routing)
}

fn read_rollout(row: &Row) -> Result<Rollout, StoreError> {
    let mut rollout: Rollout = serde_json::from_str(row.get("body"))?;
    rollout.number = row.get::<_, i64>("number") as u32;
    Ok(rollout)
}

fn read_sample(row: &Row) -> Result<StoredSample, StoreError> {
    Ok(StoredSample {
        rollout: row.get::<_, i64>("rollout") as u32,
        phase: serde_json::from_str(row.get("phase"))?,
        run: row.get("run"),
        step: row.get("step"),
        shadow_run: row.get("shadow_run"),
        observed: serde_json::from_str(row.get("observed"))?,
    })
}

fn read_feedback(row: &Row) -> Feedback {
    Feedback {
        run: RunId(row.get("run")),
        step: Path::root().step(row.get("step")),
        metric: row.get("metric"),
        value: row.get("value"),
        at: timestamp(row.get("given_at")),
        by: row.get("given_by"),
    }
}
