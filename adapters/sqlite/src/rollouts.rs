//! The statements behind rollouts, samples and feedback. A sample or a score, and what it does to
//! the guards, are one transaction. The rules are in [`sampling`].

use std::collections::{BTreeMap, BTreeSet, HashSet};

use rusqlite::{Connection, Row, params};
use serde_json::json;
use stipule_contracts::SkillId;
use stipule_engine::Timestamp;
use stipule_engine::rollout::{Rollout, RolloutRouting, Sample};
use stipule_engine::store::sampling::{self, StoredSample};
use stipule_engine::store::scores::DecisionScores;
use stipule_engine::store::{Feedback, Notice, NoticeRouter, RolloutChange, RolloutUpdate};

use crate::columns;
use crate::fault::Fault;
use crate::written::Written;
use crate::{feedback, notices};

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

/// Returns a skill's rollouts, oldest first.
pub(crate) fn of_skill(db: &Connection, skill: &SkillId) -> Result<Vec<Rollout>, Fault> {
    db.prepare_cached("SELECT number, body FROM rollouts WHERE skill = ? ORDER BY number")?
        .query_and_then([skill.as_str()], read_rollout)?
        .collect()
}

pub(crate) fn update(
    db: &Connection,
    router: &NoticeRouter,
    skill: &SkillId,
    change: RolloutChange,
) -> Result<Written<RolloutUpdate>, Fault> {
    let mut rollouts = of_skill(db, skill)?;
    if let Err(reason) = change(&mut rollouts) {
        return Ok(Written::of(RolloutUpdate::Refused(reason)));
    }
    Ok(Written {
        changed_routing: save(db, router, &rollouts)?,
        ..Written::of(RolloutUpdate::Applied)
    })
}

/// Stores samples and feedback, and returns how many scores have reached the guards.
pub(crate) fn add_evidence(
    db: &Connection,
    router: &NoticeRouter,
    samples: &[Sample],
    feedback: &[Feedback],
) -> Result<Written<usize>, Fault> {
    // The scores are stored first, so that a sample reaches the guards together with its own.
    feedback::add(db, feedback)?;
    let changed_routing = add_samples(db, router, samples)?;

    let mut counted = apply_feedback(db, router, feedback)?;
    counted.changed_routing |= changed_routing;
    Ok(counted)
}

/// Stores the samples of one entry. Returns whether that has changed a routing.
fn add_samples(db: &Connection, router: &NoticeRouter, samples: &[Sample]) -> Result<bool, Fault> {
    if samples.is_empty() {
        return Ok(false);
    }

    let mut rollouts = load(db, samples.iter().map(|sample| sample.rollout))?;
    for sample in samples {
        if let Some(rollout) = sampling::count_decision(&mut rollouts, sample)
            && let Some(number) = insert_sample(db, sample)?
        {
            let mut stored = StoredSample::from(sample);
            let scores = scores_of(db, [&stored])?;
            sampling::observe_sample(rollout, &mut stored, &scores, Timestamp::now());
            if !stored.counted.is_empty() {
                save_counted(db, number, &stored)?;
            }
        }
    }
    save(db, router, &rollouts)
}

/// Returns the sample's number, or nothing if its key has a sample in this phase already.
fn insert_sample(db: &Connection, sample: &Sample) -> Result<Option<i64>, Fault> {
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
    Ok((inserted > 0).then(|| db.last_insert_rowid()))
}

fn save_counted(db: &Connection, number: i64, sample: &StoredSample) -> Result<(), Fault> {
    db.prepare_cached("UPDATE samples SET counted = ? WHERE number = ?")?
        .execute(params![json!(sample.counted).to_string(), number])?;
    Ok(())
}

/// Gives stored feedback to the guards, and returns how many of its scores have counted.
fn apply_feedback(
    db: &Connection,
    router: &NoticeRouter,
    feedback: &[Feedback],
) -> Result<Written<usize>, Fault> {
    if feedback.is_empty() {
        return Ok(Written::of(0));
    }

    let mut samples = scored_samples(db, feedback)?;
    let mut rollouts = load(db, samples.values().map(|sample| sample.rollout))?;
    for number in sampling::rollouts_to_recount(&rollouts) {
        samples.extend(all_samples(db, number)?);
    }

    let scores = scores_of(db, samples.values())?;
    let now = Timestamp::now();
    let applied = sampling::apply_feedback(&mut rollouts, &mut samples, &scores, feedback, now);
    for number in applied.changed {
        save_counted(db, number, &samples[&number])?;
    }

    Ok(Written {
        changed_routing: save(db, router, &rollouts)?,
        ..Written::of(applied.counted)
    })
}

/// Returns those of a rollout's samples whose runs have not been deleted, by their numbers.
fn all_samples(db: &Connection, rollout: u32) -> Result<BTreeMap<i64, StoredSample>, Fault> {
    db.prepare_cached("SELECT * FROM samples WHERE rollout = ? AND run <> ''")?
        .query_and_then([rollout], |row| Ok((row.get("number")?, read_sample(row)?)))?
        .collect()
}

/// Returns the samples of the runs that `feedback` scores, by their numbers.
fn scored_samples(
    db: &Connection,
    feedback: &[Feedback],
) -> Result<BTreeMap<i64, StoredSample>, Fault> {
    let mut statement =
        db.prepare_cached("SELECT * FROM samples WHERE run = ?1 OR shadow_run = ?1")?;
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

/// Returns the scores that the samples' decisions have got so far.
fn scores_of<'s>(
    db: &Connection,
    samples: impl IntoIterator<Item = &'s StoredSample>,
) -> Result<DecisionScores, Fault> {
    let runs: HashSet<_> = samples.into_iter().flat_map(StoredSample::runs).collect();
    let mut scores = DecisionScores::default();
    for run in runs {
        for given in feedback::of_run(db, run)? {
            scores.add(&given);
        }
    }
    Ok(scores)
}

/// Returns the rollouts with these numbers that exist, each once.
pub(crate) fn load(
    db: &Connection,
    numbers: impl Iterator<Item = u32>,
) -> Result<Vec<Rollout>, Fault> {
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
        counted: columns::optional_json(row, "counted")?.unwrap_or_default(),
    })
}
