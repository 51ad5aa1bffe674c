//! The statements behind rollouts, samples and feedback. A sample or a score, and what it does to
//! the guards, are one transaction, which holds the rollout's row. The rules are in [`sampling`].

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde_json::json;
use stipule_contracts::SkillId;
use stipule_engine::Timestamp;
use stipule_engine::rollout::{Rollout, RolloutRouting, Sample};
use stipule_engine::store::sampling::{self, StoredSample};
use stipule_engine::store::scores::DecisionScores;
use stipule_engine::store::{
    Feedback, Notice, NoticeRouter, RolloutChange, RolloutUpdate, StoreError,
};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column, optional_json};
use super::{feedback, notices};

/// The subquery sees the row as it was before the update.
const UPDATE_ROLLOUT: &str = "
    UPDATE rollouts SET body = $3, course = $2, revision = revision + (course <> $2)::int
    WHERE number = $1
    RETURNING revision <> (SELECT revision FROM rollouts WHERE number = $1) AS changed_routing";

const INSERT_SAMPLE: &str = "
    INSERT INTO samples (rollout, phase, key, run, step, shadow_run, observed)
    VALUES ($1, $2, $3, $4, $5, $6, $7)
    ON CONFLICT DO NOTHING RETURNING number";

const SAMPLES_OF_RUNS: &str = "SELECT * FROM samples WHERE run = ANY($1) OR shadow_run = ANY($1)";

const SAMPLES_OF_ROLLOUT: &str = "SELECT * FROM samples WHERE rollout = $1 AND run <> ''";

/// The rows are locked in order, as they are by a prune.
const SAVE_COUNTED: &str = "
    UPDATE samples SET counted = changed.counted
    FROM unnest($1, $2) AS changed (number, counted)
    WHERE samples.number = changed.number AND samples.number = ANY(ARRAY(
        SELECT number FROM samples WHERE number = ANY($1) ORDER BY number FOR UPDATE
    ))";

const LIVE_ROLLOUTS: &str =
    "SELECT number, body FROM rollouts WHERE (course::json ->> 'is_live')::boolean";

/// The result of storing feedback.
#[derive(Clone, Copy)]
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

/// Returns those of some rollouts that exist.
pub(super) async fn find(
    database: &Database,
    numbers: Vec<i64>,
) -> Result<Vec<Rollout>, StoreError> {
    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    let sql = "SELECT number, body FROM rollouts WHERE number = ANY($1)";
    let rows = database.read(sql, &[&numbers]).await?;
    rows.iter().map(read_rollout).collect()
}

/// Returns a skill's rollouts, oldest first.
pub(super) async fn of_skill(
    database: &Database,
    skill: &SkillId,
) -> Result<Vec<Rollout>, StoreError> {
    let sql = "SELECT number, body FROM rollouts WHERE skill = $1 ORDER BY number";
    let rows = database.read(sql, &[&skill.as_str()]).await?;
    rows.iter().map(read_rollout).collect()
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

/// Locks and returns the rollouts with these numbers, and those that `feedback` may reach.
///
/// Feedback locks every live rollout that guards its metric, so that a score and its sample cannot
/// miss each other.
pub(super) async fn lock_for(
    transaction: &Transaction,
    mut numbers: Vec<i64>,
    feedback: &[Feedback],
) -> Result<Vec<Rollout>, Fault> {
    if !feedback.is_empty() {
        for row in transaction.query(LIVE_ROLLOUTS, &[]).await? {
            let rollout = read_rollout(&row)?;
            let metrics = &rollout.config.metrics;
            if feedback.iter().any(|given| metrics.contains(&given.metric)) {
                numbers.push(i64::from(rollout.number));
            }
        }
    }

    if numbers.is_empty() {
        return Ok(Vec::new());
    }
    lock(transaction, "number = ANY($1)", &[&numbers]).await
}

/// Stores the samples of one commit, and gives them to `rollouts`, which the caller has locked.
pub(super) async fn add_samples(
    transaction: &Transaction,
    rollouts: &mut [Rollout],
    samples: &[&Sample],
) -> Result<(), Fault> {
    if samples.is_empty() {
        return Ok(());
    }

    let stored = column(samples, |&sample| StoredSample::from(sample));
    let runs = stored.iter().flat_map(StoredSample::runs).collect();
    let scores = scores_of(transaction, runs).await?;

    let mut scored = Vec::new();
    for (sample, mut stored) in samples.iter().zip(stored) {
        if let Some(rollout) = sampling::count_decision(rollouts, sample)
            && let Some(number) = insert_sample(transaction, sample).await?
        {
            sampling::observe_sample(rollout, &mut stored, &scores, Timestamp::now());
            if !stored.counted.is_empty() {
                scored.push((number, stored));
            }
        }
    }
    save_counted(transaction, &scored).await
}

async fn save_counted(
    transaction: &Transaction,
    samples: &[(i64, StoredSample)],
) -> Result<(), Fault> {
    if !samples.is_empty() {
        let numbers = column(samples, |(number, _)| *number);
        let counted = column(samples, |(_, sample)| json!(sample.counted).to_string());
        transaction
            .query(SAVE_COUNTED, &[&numbers, &counted])
            .await?;
    }
    Ok(())
}

/// Returns the sample's number, or nothing if its key has a sample in this phase already.
async fn insert_sample(transaction: &Transaction, sample: &Sample) -> Result<Option<i64>, Fault> {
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
    Ok(inserted.first().map(|row| row.get("number")))
}

/// Stores feedback in a transaction of its own, once however often the connection is lost.
pub(super) async fn give_feedback(
    database: &Database,
    router: &NoticeRouter,
    feedback: &[Feedback],
) -> Result<Scored, StoreError> {
    let last_try = Mutex::new(None);
    database
        .transact_until_known(|transaction| try_feedback(transaction, router, feedback, &last_try))
        .await
}

/// `last_try` has the transaction id and the result of an earlier try that has sent its commit.
async fn try_feedback(
    transaction: Transaction,
    router: &NoticeRouter,
    feedback: &[Feedback],
    last_try: &Mutex<Option<(i64, Scored)>>,
) -> Result<Scored, Fault> {
    let in_doubt = *last_try.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((id, scored)) = in_doubt
        && feedback::was_stored_by(&transaction, id, feedback).await?
    {
        transaction.rollback().await?;
        return Ok(scored);
    }

    feedback::add(&transaction, feedback).await?;
    let mut rollouts = lock_for(&transaction, Vec::new(), feedback).await?;
    let scored = Scored {
        counted: apply_feedback(&transaction, &mut rollouts, feedback).await?,
        changed_routing: save(&transaction, router, &rollouts).await?,
    };

    let id = transaction
        .query_one("SELECT txid_current()", &[])
        .await?
        .get(0);
    *last_try.lock().unwrap_or_else(PoisonError::into_inner) = Some((id, scored));
    transaction.commit().await?;
    Ok(scored)
}

/// Gives stored feedback to `rollouts`, which the caller has locked. Returns how many of its scores
/// have reached the guards.
pub(super) async fn apply_feedback(
    transaction: &Transaction,
    rollouts: &mut [Rollout],
    feedback: &[Feedback],
) -> Result<usize, Fault> {
    if feedback.is_empty() || rollouts.is_empty() {
        return Ok(0);
    }

    let runs = column(feedback, |given| &given.run.0);
    let mut samples = read_samples(transaction, SAMPLES_OF_RUNS, &[&runs]).await?;
    for number in sampling::rollouts_to_recount(rollouts) {
        samples.extend(read_samples(transaction, SAMPLES_OF_ROLLOUT, &[&i64::from(number)]).await?);
    }
    let runs = samples.values().flat_map(StoredSample::runs).collect();
    let scores = scores_of(transaction, runs).await?;

    let now = Timestamp::now();
    let applied = sampling::apply_feedback(rollouts, &mut samples, &scores, feedback, now);
    let mut changed = Vec::new();
    for number in applied.changed {
        changed.extend(samples.remove_entry(&number));
    }
    save_counted(transaction, &changed).await?;
    Ok(applied.counted)
}

/// Returns the samples that a statement gives, by their numbers.
async fn read_samples(
    transaction: &Transaction,
    sql: &str,
    values: &Values<'_>,
) -> Result<BTreeMap<i64, StoredSample>, Fault> {
    let mut samples = BTreeMap::new();
    for row in transaction.query(sql, values).await? {
        samples.insert(row.get("number"), read_sample(&row)?);
    }
    Ok(samples)
}

/// Returns the scores that the decisions of some runs have got so far.
async fn scores_of(transaction: &Transaction, runs: Vec<&str>) -> Result<DecisionScores, Fault> {
    let mut scores = DecisionScores::default();
    for given in feedback::of_runs(transaction, runs).await? {
        scores.add(&given);
    }
    Ok(scores)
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
pub(super) async fn save(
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
        counted: optional_json(row, "counted")?.unwrap_or_default(),
    })
}
