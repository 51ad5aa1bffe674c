//! The statements behind rollouts, samples and feedback. A sample or a score, and what it does to
//! the guards, are one transaction. The rules are in [`sampling`].

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rusqlite::{Connection, Row, params};
use serde_json::json;
use stipule_contracts::SkillId;
use stipule_engine::rollout::{Rollout, RolloutRouting, Sample};
use stipule_engine::store::sampling::{self, FirstScores, StoredSample};
use stipule_engine::store::{Feedback, Notice, NoticeRouter, RolloutChange, RolloutUpdate};
use stipule_engine::{Path, RunId, Timestamp};

use crate::columns::{self, millis};
use crate::fault::Fault;
use crate::notices;
use crate::written::Written;

pub(crate) fn routings(db: &Connection) -> Result<Vec<RolloutRouting>, Fault> {
    db.prepare_cached("SELECT number, course FROM rollouts ORDER BY number")?
        .query_and_then([], read_routing)?
        .collect()
}

pub(crate) fn find(db: &Connection, number: u32) -> Result<Option<Rollout>, Fault> {
    db.prepare_cached("SELECT number, body FROM rollouts WHERE number = ?")?
        .query_and_then([number], read_rollout)?
        .next()
        .transpose()
}

pub(crate) fn update(
    db: &Connection,
    router: &NoticeRouter,
    skill: &SkillId,
    change: RolloutChange,
) -> Result<Written<RolloutUpdate>, Fault> {
    let mut rollouts: Vec<Rollout> = db
        .prepare_cached("SELECT number, body FROM rollouts WHERE skill = ? ORDER BY number")?
        .query_and_then([skill.as_str()], read_rollout)?
        .collect::<Result<_, _>>()?;

    if let Err(reason) = change(&mut rollouts) {
        return Ok(Written::of(RolloutUpdate::Refused(reason)));
    }
    Ok(Written {
        changed_routing: save(db, router, &rollouts)?,
        ..Written::of(RolloutUpdate::Applied)
    })
}

/// Stores the samples of one entry. Returns whether that has changed a routing.
pub(crate) fn add_samples(
    db: &Connection,
    router: &NoticeRouter,
    samples: &[Sample],
) -> Result<bool, Fault> {
    if samples.is_empty() {
        return Ok(false);
    }

    let mut rollouts = load(db, samples.iter().map(|sample| sample.rollout))?;
    for sample in samples {
        if let Some(rollout) = sampling::count_decision(&mut rollouts, sample)
            && insert_sample(db, sample)?
        {
            let stored = StoredSample::from(sample);
            let scores = first_scores(db, [&stored])?;
            sampling::observe_sample(rollout, &stored, &scores, Timestamp::now());
        }
    }
    save(db, router, &rollouts)
}

/// Returns false if the sample's key has a sample in this phase already.
fn insert_sample(db: &Connection, sample: &Sample) -> Result<bool, Fault> {
    let inserted = db
        .prepare_cached(
            "INSERT OR IGNORE INTO samples (rollout, phase, key, run, step, shadow_run, observed)
             VALUES (?, ?, ?, ?, ?, ?, ?)",
        )?
        .execute(params![
            sample.rollout,
            json!(sample.phase).to_string(),
            sample.key.as_str(),
            sample.run,
            sample.step,
            sample.shadow_run,
            json!(sample.observed).to_string(),
        ])?;
    Ok(inserted > 0)
}

/// Stores feedback, and returns how many of its scores have reached the guards.
pub(crate) fn add_feedback(
    db: &Connection,
    router: &NoticeRouter,
    feedback: &[Feedback],
) -> Result<Written<usize>, Fault> {
    let samples = scored_samples(db, feedback)?;
    let scores = first_scores(db, samples.values())?;
    let mut rollouts = load(db, samples.values().map(|sample| sample.rollout))?;
    let now = Timestamp::now();
    let counted = sampling::apply_feedback(&mut rollouts, &samples, scores, feedback, now);

    let mut insert = db.prepare_cached(
        "INSERT INTO feedback (run, step, metric, value, given_at, given_by)
         VALUES (?, ?, ?, ?, ?, ?)",
    )?;
    for given in feedback {
        insert.execute(params![
            given.run.0,
            given.step.as_str(),
            given.metric,
            given.value,
            millis(given.at),
            given.by,
        ])?;
    }

    Ok(Written {
        changed_routing: save(db, router, &rollouts)?,
        ..Written::of(counted)
    })
}

/// Returns the samples of the runs that `feedback` scores, by their numbers.
fn scored_samples(
    db: &Connection,
    feedback: &[Feedback],
) -> Result<BTreeMap<i64, StoredSample>, Fault> {
    let mut statement = db.prepare_cached(
        "SELECT number, rollout, phase, run, step, shadow_run, observed FROM samples
         WHERE run = ?1 OR shadow_run = ?1",
    )?;
    let runs: HashSet<_> = feedback.iter().map(|given| &given.run.0).collect();

    let mut samples = BTreeMap::new();
    for run in runs {
        let mut rows = statement.query([run])?;
        while let Some(row) = rows.next()? {
            samples.insert(row.get("number")?, read_sample(row)?);
        }
    }
    Ok(samples)
}

/// Returns the first scores that the samples' decisions have got so far.
fn first_scores<'s>(
    db: &Connection,
    samples: impl IntoIterator<Item = &'s StoredSample>,
) -> Result<FirstScores, Fault> {
    let runs: HashSet<_> = samples.into_iter().flat_map(StoredSample::runs).collect();
    let mut scores = FirstScores::default();
    for run in runs {
        for given in feedback(db, &RunId(run.to_owned()))? {
            scores.add(&given);
        }
    }
    Ok(scores)
}

pub(crate) fn feedback(db: &Connection, run: &RunId) -> Result<Vec<Feedback>, Fault> {
    db.prepare_cached(
        "SELECT run, step, metric, value, given_at, given_by FROM feedback
         WHERE run = ? ORDER BY number",
    )?
    .query_and_then([&run.0], read_feedback)?
    .collect()
}

/// Returns the rollouts with these numbers that exist, each once.
fn load(db: &Connection, numbers: impl Iterator<Item = u32>) -> Result<Vec<Rollout>, Fault> {
    let mut rollouts = Vec::new();
    for number in numbers.collect::<BTreeSet<_>>() {
        if let Some(rollout) = find(db, number)? {
            rollouts.push(rollout);
        }
    }
    Ok(rollouts)
}

/// Stores rollouts, new or changed, with a notice of each rollback. Returns whether that has
/// changed a routing.
fn save(db: &Connection, router: &NoticeRouter, rollouts: &[Rollout]) -> Result<bool, Fault> {
    let mut changed_routing = false;
    for rollout in rollouts {
        let routing = json!(rollout.routing()).to_string();
        let body = json!(rollout).to_string();

        if rollout.number == 0 {
            let sql = "INSERT INTO rollouts (skill, course, body) VALUES (?, ?, ?)";
            db.execute(sql, [rollout.skill.as_str(), &routing, &body])?;
            changed_routing = true;
            continue;
        }

        db.prepare_cached("UPDATE rollouts SET body = ? WHERE number = ?")?
            .execute(params![body, rollout.number])?;
        let rerouted = db
            .prepare_cached(
                "UPDATE rollouts SET course = ?1, revision = revision + 1
                 WHERE number = ?2 AND course <> ?1",
            )?
            .execute(params![routing, rollout.number])?;
        if rerouted > 0 {
            changed_routing = true;
            notices::add(db, router, Notice::of_rerouted(rollout).as_slice())?;
        }
    }
    Ok(changed_routing)
}

fn read_routing(row: &Row<'_>) -> Result<RolloutRouting, Fault> {
    let mut routing: RolloutRouting = columns::json(row, "course")?;
    routing.number = row.get("number")?;
    Ok(routing)
}

fn read_rollout(row: &Row<'_>) -> Result<Rollout, Fault> {
    let mut rollout: Rollout = columns::json(row, "body")?;
    rollout.number = row.get("number")?;
    Ok(rollout)
}

fn read_sample(row: &Row<'_>) -> Result<StoredSample, Fault> {
    Ok(StoredSample {
        rollout: row.get("rollout")?,
        phase: columns::json(row, "phase")?,
        run: row.get("run")?,
        step: row.get("step")?,
        shadow_run: row.get("shadow_run")?,
        observed: columns::json(row, "observed")?,
    })
}

fn read_feedback(row: &Row<'_>) -> Result<Feedback, Fault> {
    let step: String = row.get("step")?;
    Ok(Feedback {
        run: RunId(row.get("run")?),
        step: Path::root().step(&step),
        metric: row.get("metric")?,
        value: row.get("value")?,
        at: columns::timestamp(row, "given_at")?,
        by: row.get("given_by")?,
    })
}
