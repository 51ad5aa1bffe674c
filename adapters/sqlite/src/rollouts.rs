//! The statements behind rollouts. A sample or a score, and what it does to the guards, are one
//! transaction.

use std::collections::{BTreeMap, btree_map};

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde::de::DeserializeOwned;
use serde_json::json;
use stipule_contracts::SkillId;
use stipule_engine::rollout::{Measure, Observed, Phase, Rollout, RolloutRouting, Sample, Side};
use stipule_engine::store::{Feedback, RolloutChange};
use stipule_engine::{Path, RunId, Timestamp};

use crate::database::Fault;

pub(crate) fn courses(db: &Connection) -> Result<Vec<RolloutRouting>, Fault> {
    let course = |row: &Row<'_>| {
        Ok(RolloutRouting {
            number: row.get(0)?,
            ..parsed(row, 1)?
        })
    };
    db.prepare_cached("SELECT number, course FROM rollouts ORDER BY number")?
        .query_and_then([], course)?
        .collect()
}

pub(crate) fn one(db: &Connection, number: u32) -> Result<Rollout, Fault> {
    let mut row = db.prepare_cached("SELECT number, body FROM rollouts WHERE number = ?")?;
    row.query_and_then([number], rollout)?
        .next()
        .unwrap_or_else(|| Err(rusqlite::Error::QueryReturnedNoRows.into()))
}

pub(crate) fn change(
    db: &Connection,
    skill: &SkillId,
    change: RolloutChange,
) -> Result<Result<(), String>, Fault> {
    let mut rows =
        db.prepare_cached("SELECT number, body FROM rollouts WHERE skill = ? ORDER BY number")?;
    let mut all = rows
        .query_and_then([skill.as_str()], rollout)?
        .collect::<Result<_, _>>()?;
    match change(&mut all) {
        Ok(()) => all.iter().try_for_each(|rollout| keep(db, rollout)).map(Ok),
        refused => Ok(refused),
    }
}

pub(crate) fn add_sample(db: &Connection, sample: &Sample) -> Result<(), Fault> {
    let Sample {
        rollout: number,
        phase,
        key,
        run,
        step,
        shadow_run,
        observed,
        ..
    } = sample;
    let mut rollout = one(db, *number)?;
    rollout.count(*phase, *observed);
    let mut insert = db.prepare_cached(
        "INSERT OR IGNORE INTO samples (rollout, phase, key, run, step, shadow_run, observed) VALUES (?, ?, ?, ?, ?, ?, ?)",
    )?;
    let [phase_text, observed_text] = [json!(phase), json!(observed)].map(|it| it.to_string());
    let row = params![
        number,
        phase_text,
        key.as_str(),
        run,
        step,
        shadow_run,
        observed_text
    ];
    if !sample.is_eligible() || insert.execute(row)? == 0 {
        return keep(db, &rollout);
    }
    let number = db.last_insert_rowid();
    rollout.observe(*phase, *observed, Timestamp::now().0);
    // Feedback may be quicker than a shadow.
    for metric in rollout.terms.metrics.clone() {
        score(db, &mut rollout, number, &metric)?;
    }
    keep(db, &rollout)
}

pub(crate) fn add_feedback(db: &Connection, all: &[Feedback]) -> Result<usize, Fault> {
    // In the order of the samples, since a file that is sorted by score would look like a trend.
    let mut scored = BTreeMap::<(i64, u32, &str), usize>::new();
    for Feedback {
        run,
        step,
        metric,
        value,
        at,
        by,
    } in all
    {
        if first_score(db, &run.0, step.as_str(), metric)?.is_none() {
            let mut samples = db.prepare_cached(
                "SELECT number, rollout FROM samples WHERE (run = ?1 OR shadow_run = ?1) AND step = ?2
                 AND (SELECT course ->> 'is_live' FROM rollouts WHERE number = rollout)",
            )?;
            for sample in samples.query_map([&run.0, step.as_str()], |row| {
                Ok((row.get(0)?, row.get(1)?, &**metric))
            })? {
                *scored.entry(sample?).or_default() += 1;
            }
        }
        db.prepare_cached(
            "INSERT INTO feedback (run, step, metric, value, given_at, given_by) VALUES (?, ?, ?, ?, ?, ?)",
        )?
        .execute(params![run.0, step.as_str(), metric, value, at.0.cast_signed(), by])?;
    }
    let (mut touched, mut counted) = (BTreeMap::new(), 0);
    for ((sample, number, metric), scores) in scored {
        let rollout = match touched.entry(number) {
            btree_map::Entry::Occupied(known) => known.into_mut(),
            btree_map::Entry::Vacant(place) => place.insert(one(db, number)?),
        };
        if rollout
            .terms
            .metrics
            .iter()
            .any(|guarded| guarded == metric)
            && score(db, rollout, sample, metric)?
        {
            counted += scores;
        }
    }
    touched
        .values()
        .try_for_each(|rollout| keep(db, rollout))
        .map(|()| counted)
}

pub(crate) fn feedback(db: &Connection, run: &RunId) -> Result<Vec<Feedback>, Fault> {
    let mut rows = db
        .prepare_cached("SELECT step, metric, value, given_at, given_by FROM feedback WHERE run = ? ORDER BY number")?;
    let given = |row: &Row<'_>| {
        let (step, at) = (
            Path::root().step(&row.get::<_, String>(0)?),
            Timestamp(row.get::<_, i64>(3)?.cast_unsigned()),
        );
        Ok(Feedback {
            run: run.clone(),
            step,
            metric: row.get(1)?,
            value: row.get(2)?,
            at,
            by: row.get(4)?,
        })
    };
    rows.query_and_then([&run.0], given)?.collect()
}

/// Says whether it has counted. A pair counts once both of its decisions have a score.
fn score(db: &Connection, rollout: &mut Rollout, sample: i64, metric: &str) -> Result<bool, Fault> {
    let mut query = db.prepare_cached(
        "SELECT phase, observed, run, step, shadow_run FROM samples WHERE number = ?",
    )?;
    let mut rows = query.query([sample])?;
    let Some(row) = rows.next()? else {
        return Ok(false);
    };
    let (phase, observed): (Phase, Observed<Measure>) = (parsed(row, 0)?, parsed(row, 1)?);
    let (run, step, shadow_run): (String, String, Option<String>) =
        (row.get(2)?, row.get(3)?, row.get(4)?);
    let own = first_score(db, &run, &step, metric)?;
    let candidate = shadow_run.map_or(Ok(own), |shadow| first_score(db, &shadow, &step, metric))?;
    let scores = observed.try_map(|side, _| {
        if side == Side::Candidate {
            candidate
        } else {
            own
        }
    });
    Ok(scores
        .map(|scores| rollout.score(phase, metric, scores, Timestamp::now().0))
        .is_some())
}

fn first_score(db: &Connection, run: &str, step: &str, metric: &str) -> Result<Option<f64>, Fault> {
    let mut first = db.prepare_cached(
        "SELECT value FROM feedback WHERE run = ? AND step = ? AND metric = ? ORDER BY number LIMIT 1",
    )?;
    Ok(first
        .query_row([run, step, metric], |row| row.get(0))
        .optional()?)
}

fn keep(db: &Connection, rollout: &Rollout) -> Result<(), Fault> {
    let [course, body] = [json!(rollout.course()), json!(rollout)].map(|it| it.to_string());
    db.prepare_cached("INSERT OR REPLACE INTO rollouts (number, skill, course, body) VALUES (nullif(?, 0), ?, ?, ?)")?
        .execute(params![rollout.number, rollout.skill.as_str(), course, body])?;
    Ok(())
}

fn rollout(row: &Row<'_>) -> Result<Rollout, Fault> {
    let mut rollout: Rollout = parsed(row, 1)?;
    rollout.number = row.get(0)?;
    Ok(rollout)
}

fn parsed<T: DeserializeOwned>(row: &Row<'_>, column: usize) -> Result<T, Fault> {
    serde_json::from_str(&row.get::<_, String>(column)?).map_err(|error| Fault::Store(error.into()))
}
