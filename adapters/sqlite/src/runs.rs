//! The statements behind each operation on runs. Those that write are already inside a transaction.

use rusqlite::{Connection, OptionalExtension, Row, params};
use stipule_contracts::Digest;
use stipule_engine::store::{
    Admitted, Entry, InboxMessage, Lease, NewRun, NoticeRouter, StoreError,
};
use stipule_engine::{RunId, Status, Timestamp};
use stipule_source::json;

use crate::columns::millis;
use crate::drivers::Drivers;
use crate::fault::Fault;
use crate::queues::{self, Arrival};
use crate::written::Written;
use crate::{blobs, decisions, events, feedback, follow_ups, notices, pins, rollouts};

/// Stores a run unless its key is taken. If its queue rejects it, the value is that error. It is no
/// fault, since a fault would roll back the other writes of the commit.
pub(crate) fn admit(
    db: &Connection,
    drivers: &Drivers,
    router: &NoticeRouter,
    run: &NewRun,
    first: &Entry,
) -> Result<Written<Result<Admitted, StoreError>>, Fault> {
    if let Some(key) = &run.key
        && let Some(known) = find_by_key(db, key)?
    {
        return Ok(Written::of(Ok(Admitted::Known(known))));
    }

    let events_after = first.listening.events_after;
    let mut queued_entry = None;
    if let Some(queue) = &first.queue {
        if let Some(holder) = queues::holder_if_busy(db, queue)? {
            match run.queued_entry(first, holder) {
                Ok(entry) => queued_entry = Some(entry),
                Err(rejection) => return Ok(Written::of(Err(rejection))),
            }
        }
        let is_late = match events_after {
            Some(number) => db
                .prepare_cached("SELECT 1 FROM events WHERE number > ?")?
                .exists([number])?,
            None => false,
        };
        let arrival = Arrival {
            has_turn: queued_entry.is_none(),
            is_latecomer: queued_entry.is_some() || run.parent.is_some() || is_late,
        };
        queues::join(db, &run.id, queue, &arrival)?;
    }

    let entry = queued_entry.as_ref().unwrap_or(first);
    let number = insert_run(db, drivers, run, entry, events_after)?;
    let written = write_entry(db, drivers, router, &run.id, number, entry)?;
    if let Some(parent) = &run.parent {
        events::inherit(db, &run.id, parent)?;
    }

    if queued_entry.is_some() {
        return Ok(written.with_value(Ok(Admitted::Queued(run.id.clone()))));
    }
    let lease = Lease {
        run: run.id.clone(),
        epoch: 1,
    };
    Ok(written.with_value(Ok(Admitted::New(lease))))
}

/// Stores a run's own row, and returns its number.
fn insert_run(
    db: &Connection,
    drivers: &Drivers,
    run: &NewRun,
    entry: &Entry,
    events_after: Option<i64>,
) -> Result<i64, Fault> {
    let pin_set = pins::store(db, &run.pins)?;
    let clock = entry.clock();
    db.prepare_cached(
        "INSERT INTO runs (
             id, workflow, started_at, status, epoch, driver, key, shadow_of, parent, pin_set,
             wake_at, asks_nobody, events_after, is_indexed
         ) VALUES (
             ?, ?, ?, 'running', 1, ?, ?, ?, ?, ?, ?, ?,
             coalesce(?, (SELECT max(number) FROM events), 0), 1
         )",
    )?
    .execute(params![
        run.id.0,
        run.workflow,
        millis(run.started_at),
        drivers.register()?,
        run.key.as_ref().map(Digest::as_str),
        run.shadow_of.as_ref().map(|original| &original.0),
        run.parent.as_ref().map(|parent| &parent.0),
        pin_set,
        clock.wake_at.map(millis),
        clock.asks_nobody,
        events_after,
    ])?;
    Ok(db.last_insert_rowid())
}

fn find_by_key(db: &Connection, key: &Digest) -> Result<Option<RunId>, Fault> {
    let id = db
        .prepare_cached("SELECT id FROM runs WHERE key = ?")?
        .query_row([key.as_str()], |row| row.get(0))
        .optional()?;
    Ok(id.map(RunId))
}

pub(crate) fn claim(
    db: &Connection,
    drivers: &Drivers,
    run: &RunId,
) -> Result<Option<Lease>, Fault> {
    let driver: Option<String> = db
        .prepare_cached("SELECT driver FROM runs WHERE id = ?")?
        .query_row([&run.0], |row| row.get(0))
        .optional()?
        .ok_or_else(|| StoreError::Pruned(run.clone()))?;
    if let Some(driver) = driver
        && drivers.is_alive(&driver)?
    {
        return Ok(None);
    }

    let epoch = db
        .prepare_cached(
            "UPDATE runs SET epoch = epoch + 1, driver = ?, status = 'running'
             WHERE id = ? RETURNING epoch",
        )?
        .query_row([drivers.register()?, &run.0], |row| row.get(0))?;
    Ok(Some(Lease {
        run: run.clone(),
        epoch,
    }))
}

/// Appends an entry, and returns the unread messages. If the lease has ended, it writes nothing and
/// returns nothing. That is no fault, since a fault would roll back the other writes of the commit.
pub(crate) fn append(
    db: &Connection,
    drivers: &Drivers,
    router: &NoticeRouter,
    lease: &Lease,
    entry: &Entry,
) -> Result<Option<Written<Vec<InboxMessage>>>, Fault> {
    let clock = entry.clock();
    let wake_at = clock.wake_at.map(millis);

    let held: Option<(i64, bool)> = db
        .prepare_cached(
            "SELECT number, wake_at IS ? AND asks_nobody = ? FROM runs
             WHERE id = ? AND epoch = ? AND driver IS NOT NULL",
        )?
        .query_row(
            params![wake_at, clock.asks_nobody, lease.run.0, lease.epoch],
            |row| Ok((row.get(0)?, row.get(1)?)),
        )
        .optional()?;
    let Some((number, has_same_clock)) = held else {
        return Ok(None);
    };

    if !has_same_clock && entry.status != Status::Interrupted {
        db.prepare_cached("UPDATE runs SET wake_at = ?, asks_nobody = ? WHERE number = ?")?
            .execute(params![wake_at, clock.asks_nobody, number])?;
    }
    write_entry(db, drivers, router, &lease.run, number, entry).map(Some)
}

/// Writes all of an entry but its clock, and returns the unread messages.
fn write_entry(
    db: &Connection,
    drivers: &Drivers,
    router: &NoticeRouter,
    run: &RunId,
    number: i64,
    entry: &Entry,
) -> Result<Written<Vec<InboxMessage>>, Fault> {
    if let Some(events) = &entry.events {
        db.prepare_cached("INSERT INTO entries (run, events) VALUES (?, ?)")?
            .execute(params![number, events])?;
    }
    for digest in &entry.blobs {
        blobs::tie_to_run(db, digest, run)?;
    }
    decisions::add(db, &entry.decisions)?;
    let feedback = feedback::on_stored_runs(db, &entry.feedback)?;
    let evidence = rollouts::add_evidence(db, router, &entry.samples, &feedback)?;
    let stored_follow_ups = follow_ups::add(db, drivers, &entry.follow_ups)?;
    notices::add(db, router, &entry.notices)?;
    events::change_listeners(db, run, &entry.listening)?;
    let offered = match entry.queue_to_leave() {
        Some(queue) => queues::leave(db, run, queue)?,
        None => Vec::new(),
    };

    if let Some(last_read) = entry.read_up_to {
        db.prepare_cached("DELETE FROM inbox WHERE run = ? AND number <= ?")?
            .execute(params![run.0, last_read])?;
    }
    let unread = if entry.status == Status::Interrupted {
        Vec::new()
    } else {
        inbox(db, run)?
    };

    if entry.status != Status::Running && unread.is_empty() {
        release(db, run, number, entry.status)?;
    }
    Ok(Written {
        value: unread,
        changed_routing: evidence.changed_routing,
        stored_notices: router.routes_any(&entry.notices),
        stored_follow_ups,
        offered,
    })
}

fn release(db: &Connection, run: &RunId, number: i64, mut status: Status) -> Result<(), Fault> {
    if matches!(status, Status::Interrupted | Status::Pending) && queues::awaits_turn(db, run)? {
        status = Status::Queued;
    }
    db.prepare_cached("UPDATE runs SET status = ?, driver = NULL, left_at = ? WHERE number = ?")?
        .execute(params![status.name(), millis(Timestamp::now()), number])?;
    Ok(())
}

pub(crate) fn post(db: &Connection, run: &RunId, request: &str) -> Result<(), Fault> {
    let inserted = db
        .prepare_cached("INSERT INTO inbox (run, request) SELECT id, ? FROM runs WHERE id = ?")?
        .execute([request, &run.0])?;
    if inserted == 0 {
        return Err(StoreError::Pruned(run.clone()).into());
    }
    Ok(())
}

pub(crate) fn inbox(db: &Connection, run: &RunId) -> Result<Vec<InboxMessage>, Fault> {
    db.prepare_cached("SELECT number, request FROM inbox WHERE run = ? ORDER BY number")?
        .query_and_then([&run.0], read_message)?
        .collect()
}

fn read_message(row: &Row<'_>) -> Result<InboxMessage, Fault> {
    let request: String = row.get("request")?;
    Ok(InboxMessage {
        number: row.get("number")?,
        request: json::parse_trusted(&request)?,
    })
}

pub(crate) fn entries(db: &Connection, run: &RunId, skipped: u32) -> Result<Vec<String>, Fault> {
    let entries: Vec<String> = db
        .prepare_cached(
            "SELECT events FROM entries WHERE run = (SELECT number FROM runs WHERE id = ?)
             ORDER BY number LIMIT -1 OFFSET ?",
        )?
        .query_map(params![run.0, skipped], |row| row.get(0))?
        .collect::<Result<_, _>>()?;

    if entries.is_empty() && !exists(db, run)? {
        return Err(StoreError::Pruned(run.clone()).into());
    }
    Ok(entries)
}

pub(crate) fn exists(db: &Connection, run: &RunId) -> Result<bool, Fault> {
    let mut statement = db.prepare_cached("SELECT 1 FROM runs WHERE id = ?")?;
    Ok(statement.exists([&run.0])?)
}
