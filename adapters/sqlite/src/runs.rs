//! The statements behind each operation on runs. Those that write are already inside a transaction.

use rusqlite::{Connection, OptionalExtension, Row, params};
use stipule_contracts::{Digest, json};
use stipule_engine::store::{Admitted, Among, Entry, Lease, Letter, NewRun, Query, StoreError, Summary};
use stipule_engine::{RunId, Status, Timestamp};

use crate::database::Fault;
use crate::drivers::Drivers;

pub(crate) fn admit(db: &Connection, drivers: &Drivers, run: &NewRun, entry: &Entry) -> Result<Admitted, Fault> {
    let key = run.key.as_ref().map(Digest::as_str);
    if let Some(key) = key
        && let Some(known) =
            db.prepare_cached("SELECT id FROM runs WHERE key = ?")?.query_row([key], |row| row.get(0)).optional()?
    {
        return Ok(Admitted::Known(RunId(known)));
    }
    let shadow_of = run.shadow_of.as_ref().map(|original| &original.0);
    run.contents.iter().try_for_each(|(digest, body)| keep_content(db, digest, body))?;
    db.prepare_cached(
        "INSERT INTO runs (id, workflow, started_at, status, epoch, driver, key, shadow_of)
         VALUES (?, ?, ?, 'running', 1, ?, ?, ?)",
    )?
    .execute(params![
        run.id.0,
        run.workflow,
        run.started_at.0.cast_signed(),
        drivers.enlist()?,
        key,
        shadow_of
    ])?;
    let lease = Lease { run: run.id.clone(), epoch: 1 };
    append(db, &lease, entry)?;
    Ok(Admitted::New(lease))
}

pub(crate) fn claim(db: &Connection, drivers: &Drivers, run: RunId) -> Result<Option<Lease>, Fault> {
    let driver: Option<String> =
        db.prepare_cached("SELECT driver FROM runs WHERE id = ?")?.query_row([&run.0], |row| row.get(0))?;
    if driver.map_or(Ok(false), |driver| drivers.is_alive(&driver))? {
        return Ok(None);
    }
    let epoch = db
        .prepare_cached(
            "UPDATE runs SET epoch = epoch + 1, driver = ?, status = 'running' WHERE id = ? RETURNING epoch",
        )?
        .query_row([drivers.enlist()?, &run.0], |row| row.get(0))?;
    Ok(Some(Lease { run, epoch }))
}

/// Gives nothing, and writes nothing, if the lease has run out.
pub(crate) fn append(db: &Connection, lease: &Lease, entry: &Entry) -> Result<Option<Vec<Letter>>, Fault> {
    let mut held = db.prepare_cached("SELECT number FROM runs WHERE id = ? AND epoch = ? AND driver IS NOT NULL")?;
    let Some(run): Option<i64> = held.query_row(params![lease.run.0, lease.epoch], |row| row.get(0)).optional()? else {
        return Ok(None);
    };
    if let Some(events) = &entry.events {
        db.prepare_cached("INSERT INTO entries (run, events) VALUES (?, ?)")?.execute(params![run, events])?;
    }
    entry.samples.iter().try_for_each(|sample| crate::rollouts::add_sample(db, sample))?;
    if let Some(last) = entry.read_up_to {
        db.prepare_cached("DELETE FROM inbox WHERE run = ? AND number <= ?")?.execute(params![lease.run.0, last])?;
    }
    let unread = inbox(db, &lease.run)?;
    if entry.status != Status::Running && unread.is_empty() {
        db.prepare_cached("UPDATE runs SET status = ?, driver = NULL, left_at = ? WHERE number = ?")?
            .execute(params![entry.status.name(), Timestamp::now().0.cast_signed(), run])?;
    }
    Ok(Some(unread))
}

pub(crate) fn post(db: &Connection, run: &RunId, request: &str) -> Result<(), Fault> {
    db.prepare_cached("INSERT INTO inbox (run, request) VALUES (?, ?)")?.execute([&run.0, request])?;
    Ok(())
}

pub(crate) fn inbox(db: &Connection, run: &RunId) -> Result<Vec<Letter>, Fault> {
    let mut letters = db.prepare_cached("SELECT number, request FROM inbox WHERE run = ? ORDER BY number")?;
    let letter = |row: &Row<'_>| {
        let request = json::parse_trusted(&row.get::<_, String>(1)?).map_err(|error| Fault::Store(error.into()))?;
        Ok(Letter { number: row.get(0)?, request })
    };
    letters.query_and_then([&run.0], letter)?.collect()
}

pub(crate) fn entries(db: &Connection, run: &RunId) -> Result<Vec<String>, Fault> {
    let mut entries = db.prepare_cached(
        "SELECT events FROM entries WHERE run = (SELECT number FROM runs WHERE id = ?) ORDER BY number",
    )?;
    Ok(entries.query_map([&run.0], |row| row.get(0))?.collect::<Result<_, _>>()?)
}

pub(crate) fn keep_content(db: &Connection, digest: &Digest, body: &str) -> Result<(), Fault> {
    if !db.prepare_cached("SELECT 1 FROM contents WHERE digest = ?")?.exists([digest.as_str()])? {
        db.prepare_cached("INSERT INTO contents (digest, body) VALUES (?, ?)")?.execute([digest.as_str(), body])?;
    }
    Ok(())
}

pub(crate) fn content(db: &Connection, digest: &Digest) -> Result<Option<String>, Fault> {
    Ok(db
        .prepare_cached("SELECT body FROM contents WHERE digest = ?")?
        .query_row([digest.as_str()], |row| row.get(0))
        .optional()?)
}

pub(crate) fn page(db: &Connection, drivers: &Drivers, query: &Query) -> Result<Vec<Summary>, Fault> {
    let summary = |row: &Row<'_>| {
        let (id, started_at) = (RunId(row.get(1)?), Timestamp(row.get::<_, i64>(4)?.cast_unsigned()));
        Ok(Summary {
            number: row.get(0)?,
            id,
            workflow: row.get(2)?,
            status: status(&row.get::<_, String>(3)?)?,
            started_at,
        })
    };
    let Query { id_prefix, before, limit, among, mentioning, active_since } = query;
    // The `+` keeps SQLite from walking all runs by number where an index finds a few.
    let (narrowed, number, start) = match (id_prefix, among) {
        (Some(prefix), _) => ("id BETWEEN ?1 AND ?1 || '~'", "+number", Some(prefix)),
        (None, Among::ShadowsOf(original)) => ("shadow_of = ?1", "+number", Some(&original.0)),
        (None, _) => ("true", "number", None),
    };
    let mut rows = db.prepare_cached(&format!(
    "SELECT number, id, workflow, status, started_at FROM runs
             WHERE {narrowed} AND {number} < ?2 AND (?4 OR shadow_of IS NULL)
               AND (?5 IS NULL OR left_at IS NULL OR left_at >= ?5 OR driver IS NOT NULL)
               AND (?6 IS NULL OR instr((SELECT events FROM entries WHERE run = runs.number ORDER BY number LIMIT 1), ?6))
             ORDER BY {number} DESC LIMIT ?3"
))?;
    let (has_shadows, since) = (!matches!(among, Among::Originals), active_since.map(|at| at.0.cast_signed()));
    let values = params![start, before.unwrap_or(i64::MAX), limit, has_shadows, since, mentioning];
    let mut page = rows.query_and_then(values, summary)?.collect::<Result<Vec<_>, Fault>>()?;
    for run in page.iter_mut().filter(|run| run.status == Status::Running) {
        run.status = standing(db, drivers, run.number)?;
    }
    Ok(page)
}

/// A driver that has gone may have finished the run just before, so the row is read again after it is found dead.
fn standing(db: &Connection, drivers: &Drivers, run: i64) -> Result<Status, Fault> {
    let mut dead = None;
    loop {
        let mut row = db.prepare_cached("SELECT status, driver FROM runs WHERE number = ?")?;
        match row.query_row([run], |row| Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?)))? {
            (stored, None) => return status(&stored),
            (_, driver) if driver == dead => return Ok(Status::Interrupted),
            (_, Some(driver)) if drivers.is_alive(&driver)? => return Ok(Status::Running),
            (_, driver) => dead = driver,
        }
    }
}

fn status(stored: &str) -> Result<Status, Fault> {
    stored.parse().map_err(|_| Fault::Store(StoreError::Damaged(format!("a run has the status `{stored}`"))))
}
