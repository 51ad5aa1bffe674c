//! The statements behind each operation on runs. Those that write are already inside a transaction.

use rusqlite::{Connection, OptionalExtension, Row, params};
use stipule_contracts::{Digest, json};
use stipule_engine::store::{Admitted, Entry, InboxMessage, Lease, NewRun, StoreError};
use stipule_engine::{RunId, Status, Timestamp};

use crate::database::Fault;
use crate::drivers::Drivers;

pub(crate) fn admit(
    db: &Connection,
    drivers: &Drivers,
    run: &NewRun,
    entry: &Entry,
) -> Result<Admitted, Fault> {
    let key = run.key.as_ref().map(Digest::as_str);
    if let Some(key) = key
        && let Some(known) = db
            .prepare_cached("SELECT id FROM runs WHERE key = ?")?
            .query_row([key], |row| row.get(0))
            .optional()?
    {
        return Ok(Admitted::Known(RunId(known)));
    }
    let shadow_of = run.shadow_of.as_ref().map(|original| &original.0);
    run.contents
        .iter()
        .try_for_each(|(digest, body)| keep_content(db, digest, body))?;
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
    let lease = Lease {
        run: run.id.clone(),
        epoch: 1,
    };
    append(db, &lease, entry)?;
    Ok(Admitted::New(lease))
}

pub(crate) fn claim(
    db: &Connection,
    drivers: &Drivers,
    run: &RunId,
) -> Result<Option<Lease>, Fault> {
    let mut find = db.prepare_cached("SELECT driver FROM runs WHERE id = ?")?;
    let driver: Option<String> = find
        .query_row([&run.0], |row| row.get(0))
        .optional()?
        .ok_or_else(|| pruned(run))?;
    if let Some(driver) = driver
        && drivers.is_alive(&driver)?
    {
        return Ok(None);
    }

    let mut take = db.prepare_cached(
        "UPDATE runs SET epoch = epoch + 1, driver = ?, status = 'running' WHERE id = ? RETURNING epoch",
    )?;
    let epoch = take.query_row([drivers.enlist()?, &run.0], |row| row.get(0))?;
    Ok(Some(Lease {
        run: run.clone(),
        epoch,
    }))
}

/// A caller finds a run before it asks for more, so one that is missing has been pruned in between.
fn pruned(run: &RunId) -> Fault {
    Fault::Store(StoreError::Unavailable(format!(
        "run {run} is no longer in the store; it has been pruned"
    )))
}

/// Gives nothing, and writes nothing, if the lease has run out.
pub(crate) fn append(
    db: &Connection,
    lease: &Lease,
    entry: &Entry,
) -> Result<Option<Vec<InboxMessage>>, Fault> {
    let mut held = db.prepare_cached(
        "SELECT number, wake_at FROM runs WHERE id = ? AND epoch = ? AND driver IS NOT NULL",
    )?;
    let held = held
        .query_row(params![lease.run.0, lease.epoch], |row| {
            Ok((row.get(0)?, row.get(1)?))
        })
        .optional()?;
    let Some((run, stored_wake_at)): Option<(i64, Option<i64>)> = held else {
        return Ok(None);
    };
    let wake_at = entry.wake_at.map(|at| at.0.cast_signed());
    if wake_at != stored_wake_at && entry.status != Status::Interrupted {
        db.prepare_cached("UPDATE runs SET wake_at = ? WHERE number = ?")?
            .execute(params![wake_at, run])?;
    }
    if let Some(events) = &entry.events {
        db.prepare_cached("INSERT INTO entries (run, events) VALUES (?, ?)")?
            .execute(params![run, events])?;
    }
    entry
        .samples
        .iter()
        .try_for_each(|sample| crate::rollouts::add_sample(db, sample))?;
    if let Some(last) = entry.read_up_to {
        db.prepare_cached("DELETE FROM inbox WHERE run = ? AND number <= ?")?
            .execute(params![lease.run.0, last])?;
    }
    let unread = if entry.status == Status::Interrupted {
        Vec::new()
    } else {
        inbox(db, &lease.run)?
    };
    if entry.status != Status::Running && unread.is_empty() {
        db.prepare_cached(
            "UPDATE runs SET status = ?, driver = NULL, left_at = ? WHERE number = ?",
        )?
        .execute(params![
            entry.status.name(),
            Timestamp::now().0.cast_signed(),
            run
        ])?;
    }
    Ok(Some(unread))
}

pub(crate) fn post(db: &Connection, run: &RunId, request: &str) -> Result<(), Fault> {
    let mut insert =
        db.prepare_cached("INSERT INTO inbox (run, request) SELECT id, ? FROM runs WHERE id = ?")?;
    if insert.execute([request, &run.0])? == 0 {
        return Err(pruned(run));
    }
    Ok(())
}

pub(crate) fn inbox(db: &Connection, run: &RunId) -> Result<Vec<InboxMessage>, Fault> {
    let mut letters =
        db.prepare_cached("SELECT number, request FROM inbox WHERE run = ? ORDER BY number")?;
    let letter = |row: &Row<'_>| {
        let request = json::parse_trusted(&row.get::<_, String>(1)?)
            .map_err(|error| Fault::Store(error.into()))?;
        Ok(InboxMessage {
            number: row.get(0)?,
            request,
        })
    };
    letters.query_and_then([&run.0], letter)?.collect()
}

pub(crate) fn entries(db: &Connection, run: &RunId, skipped: u32) -> Result<Vec<String>, Fault> {
    let mut entries = db.prepare_cached(
        "SELECT events FROM entries WHERE run = (SELECT number FROM runs WHERE id = ?) ORDER BY number LIMIT -1 OFFSET ?",
    )?;
    let found: Vec<String> = entries
        .query_map(params![run.0, skipped], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    if found.is_empty()
        && !db
            .prepare_cached("SELECT 1 FROM runs WHERE id = ?")?
            .exists([&run.0])?
    {
        return Err(pruned(run));
    }
    Ok(found)
}

pub(crate) fn keep_content(db: &Connection, digest: &Digest, body: &str) -> Result<(), Fault> {
    if !db
        .prepare_cached("SELECT 1 FROM contents WHERE digest = ?")?
        .exists([digest.as_str()])?
    {
        db.prepare_cached("INSERT INTO contents (digest, body) VALUES (?, ?)")?
            .execute([digest.as_str(), body])?;
    }
    Ok(())
}

pub(crate) fn content(db: &Connection, digest: &Digest) -> Result<Option<String>, Fault> {
    Ok(db
        .prepare_cached("SELECT body FROM contents WHERE digest = ?")?
        .query_row([digest.as_str()], |row| row.get(0))
        .optional()?)
}
