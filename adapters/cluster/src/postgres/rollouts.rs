//! Rollouts. A sample or a score, and what it does to the guards, are one transaction, which holds
//! the rollout's row.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use serde_json::json;
use stipule_contracts::SkillId;
use stipule_engine::Timestamp;
use stipule_engine::rollout::{Measure, Observed, Rollout, Sample};
use stipule_engine::store::{Feedback, RolloutChange};
use tokio_postgres::Row;

use super::fault::Fault;
use super::millis;
use super::transaction::Transaction;
use super::values::Values;

/// From its number and its body.
pub(super) fn rollout(row: &Row) -> serde_json::Result<Rollout> {
    let mut rollout: Rollout = serde_json::from_str(row.get(1))?;
    rollout.number = row.get::<_, i64>(0) as u32;
    Ok(rollout)
}

/// Always in the order of their numbers, so that two transactions do not wait for each other.
async fn lock(
    transaction: &Transaction,
    condition: &str,
    values: &Values<'_>,
) -> Result<Vec<Rollout>, Fault> {
    let statement =
        format!("SELECT number, body FROM rollouts WHERE {condition} ORDER BY number FOR UPDATE");
    Ok(transaction
        .query(&statement, values)
        .await?
        .iter()
        .map(rollout)
        .collect::<Result<_, _>>()?)
}

async fn keep(transaction: &Transaction, rollouts: &[Rollout]) -> Result<(), Fault> {
    for rollout in rollouts {
        let course = json!(rollout.course()).to_string();
        let body = json!(rollout).to_string();
        if rollout.number == 0 {
            let insert = "INSERT INTO rollouts (course, body, skill) VALUES ($1, $2, $3)";
            transaction
                .query(insert, &[&course, &body, &rollout.skill.as_str()])
                .await?;
        } else {
            let update = "UPDATE rollouts SET course = $1, body = $2 WHERE number = $3";
            transaction
                .query(update, &[&course, &body, &i64::from(rollout.number)])
                .await?;
        }
    }
    Ok(())
}

/// A change can be made only once, so it is used up by the first try that gets as far.
pub(super) async fn change(
    transaction: Transaction,
    skill: &SkillId,
    change: &Mutex<Option<RolloutChange>>,
) -> Result<Result<(), String>, Fault> {
    transaction
        .take_turn(&format!("rollouts of {skill}"))
        .await?;
    let mut all = lock(&transaction, "skill = $1", &[&skill.as_str()]).await?;
    let change = change.lock().unwrap_or_else(PoisonError::into_inner).take();
    let change = change.ok_or_else(|| {
        Fault::Refused("the connection was lost, and nothing was changed".to_owned())
    })?;
    if let Err(refusal) = change(&mut all) {
        transaction.rollback().await?;
        return Ok(Err(refusal));
    }
    keep(&transaction, &all).await?;
    transaction.commit().await.map(Ok)
}

pub(super) async fn add_samples(
    transaction: &Transaction,
    samples: &[&Sample],
) -> Result<(), Fault> {
    if samples.is_empty() {
        return Ok(());
    }
    let numbers: Vec<_> = samples
        .iter()
        .map(|sample| i64::from(sample.rollout))
        .collect();
    let mut rollouts = lock(transaction, "number = ANY($1)", &[&numbers]).await?;
    for (sample, number) in samples.iter().zip(numbers) {
        let Sample {
            phase,
            key,
            run,
            step,
            shadow_run,
            observed,
            ..
        } = sample;
        let Some(rollout) = rollouts.iter_mut().find(|it| it.number == sample.rollout) else {
            continue;
        };
        rollout.count(*phase, *observed);
        if !sample.is_eligible() {
            continue;
        }
        let insert = "INSERT INTO samples (rollout, phase, key, run, step, shadow_run, observed) VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT DO NOTHING RETURNING number";
        let [phase_text, observed_text] = [json!(phase), json!(observed)].map(|it| it.to_string());
        let added = transaction
            .query(
                insert,
                &[
                    &number,
                    &phase_text,
                    &key.as_str(),
                    run,
                    step,
                    shadow_run,
                    &observed_text,
                ],
            )
            .await?;
        let Some(added) = added.first() else { continue };
        rollout.observe(*phase, *observed, Timestamp::now().0);
        // Feedback may be quicker than a shadow.
        for metric in rollout.terms.metrics.clone() {
            score(transaction, rollout, added.get(0), &metric).await?;
        }
    }
    keep(transaction, &rollouts).await
}

pub(super) async fn add_feedback(
    transaction: Transaction,
    all: &[Feedback],
) -> Result<usize, Fault> {
    // First, so that a score and the sample that it belongs to cannot miss each other.
    let mut live = lock(&transaction, "(course::json ->> 'is_live')::boolean", &[]).await?;
    // In the order of the samples, since a file that is sorted by score would look like a trend.
    let mut scored = BTreeMap::<(i64, i64, &str), usize>::new();
    for Feedback {
        run,
        step,
        metric,
        value,
        at,
        by,
    } in all
    {
        let add = "WITH added AS (INSERT INTO feedback (run, step, metric, value, given_at, given_by) VALUES ($1, $2, $3, $4, $5, $6))
            SELECT number, rollout FROM samples WHERE (run = $1 OR shadow_run = $1) AND step = $2
            AND NOT EXISTS (SELECT FROM feedback WHERE run = $1 AND step = $2 AND metric = $3)";
        for sample in transaction
            .query(
                add,
                &[&run.0, &step.as_str(), metric, value, &millis(*at), by],
            )
            .await?
        {
            *scored
                .entry((sample.get(0), sample.get(1), metric))
                .or_default() += 1;
        }
    }
    let mut counted = 0;
    for ((sample, number, metric), scores) in scored {
        let guarding = live.iter_mut().find(|it| {
            i64::from(it.number) == number && it.terms.metrics.iter().any(|it| it == metric)
        });
        if let Some(rollout) = guarding
            && score(&transaction, rollout, sample, metric).await?
        {
            counted += scores;
        }
    }
    keep(&transaction, &live).await?;
    transaction.commit().await.map(|()| counted)
}

/// Says whether it has counted.
async fn score(
    transaction: &Transaction,
    rollout: &mut Rollout,
    sample: i64,
    metric: &str,
) -> Result<bool, Fault> {
    let first = |run| {
        format!(
            "(SELECT value FROM feedback WHERE run = {run} AND step = it.step AND metric = $2 ORDER BY number LIMIT 1)"
        )
    };
    let (own, candidate) = (first("it.run"), first("coalesce(it.shadow_run, it.run)"));
    let statement =
        format!("SELECT phase, observed, {own}, {candidate} FROM samples AS it WHERE number = $1");
    let Some(row) = transaction
        .query(&statement, &[&sample, &metric])
        .await?
        .pop()
    else {
        return Ok(false);
    };
    let (phase, observed): (_, Observed<Measure>) = (
        serde_json::from_str(row.get(0))?,
        serde_json::from_str(row.get(1))?,
    );
    let scores = observed.try_map(|side, _| row.get::<_, Option<f64>>(2 + side as usize));
    Ok(scores
        .map(|scores| rollout.score(phase, metric, scores, Timestamp::now().0))
        .is_some())
}
