//! The statements behind the firings of triggers.

use rusqlite::{Connection, OptionalExtension, Row, params};
use serde_json::{Value, json};
use stipule_engine::store::{
    AddedFiring, Firing, FiringOutcome, FiringQuery, FiringState, NewFiring, UnfinishedFirings,
    firing_digest,
};
use stipule_engine::{RunId, Timestamp};
use stipule_source::json;

use crate::blobs;
use crate::columns::{self, millis};
use crate::fault::Fault;
use crate::query::Filter;

const SELECT: &str = "SELECT number, trigger_name, id, fired_at, state, run, reason FROM firings";

pub(crate) fn add(db: &Connection, new: &NewFiring) -> Result<AddedFiring, Fault> {
    let digest = firing_digest(&new.trigger, &new.id);
    let known = db
        .prepare_cached(&format!("{SELECT} WHERE digest = ?"))?
        .query_and_then([digest.as_str()], read_firing)?
        .next();
    if let Some(known) = known {
        return Ok(AddedFiring {
            firing: known?,
            is_new: false,
        });
    }

    db.prepare_cached(
        "INSERT INTO firings (digest, trigger_name, id, fired_at, forget_at, state, reason, payload)
         VALUES (?, ?, ?, ?, ?, 'pending', 'null', ?)",
    )?
    .execute(params![
        digest.as_str(),
        new.trigger,
        json!(new.id).to_string(),
        millis(new.fired_at),
        millis(new.forget_at),
        new.payload.to_string(),
    ])?;
    let number = db.last_insert_rowid();

    for file in &new.files {
        blobs::end_hold(db, file)?;
        db.prepare_cached("INSERT OR IGNORE INTO firing_blobs (firing, digest) VALUES (?, ?)")?
            .execute(params![number, file.as_str()])?;
    }
    Ok(AddedFiring {
        firing: new.stored_as(number),
        is_new: true,
    })
}

pub(crate) fn settle(db: &Connection, number: i64, outcome: &FiringOutcome) -> Result<bool, Fault> {
    let stored: Option<String> = db
        .prepare_cached("SELECT state FROM firings WHERE number = ?")?
        .query_row([number], |row| row.get(0))
        .optional()?;
    let Some(stored) = stored else {
        return Ok(false);
    };
    if !outcome.replaces(stored.parse()?) {
        return Ok(false);
    }

    let keeps_payload = outcome.state.keeps_payload();
    db.prepare_cached(
        "UPDATE firings SET state = ?, run = ?, reason = ?, payload = CASE WHEN ? THEN payload END
         WHERE number = ?",
    )?
    .execute(params![
        outcome.state.name(),
        outcome.run.as_ref().map(|run| &run.0),
        json!(outcome.reason).to_string(),
        keeps_payload,
        number,
    ])?;
    if !keeps_payload {
        db.prepare_cached("DELETE FROM firing_blobs WHERE firing = ?")?
            .execute([number])?;
    }
    Ok(true)
}

pub(crate) fn page(db: &Connection, query: &FiringQuery) -> Result<Vec<Firing>, Fault> {
    // The state is written out, so that SQLite can use the index of pending firings.
    let mut filter = match query.state {
        Some(state) => Filter::new(&format!("state = '{}'", state.name())),
        None => Filter::new("true"),
    };
    match (&query.trigger, &query.id) {
        (Some(trigger), Some(id)) => {
            filter.add_with("digest = ?", firing_digest(trigger, id).to_string());
        }
        (Some(trigger), None) => filter.add_with("trigger_name = ?", trigger.clone()),
        (None, Some(id)) => filter.add_with("id = ?", json!(id).to_string()),
        (None, None) => {}
    }

    let (order, is_on_page) = if query.is_oldest_first {
        ("number", "number > ?")
    } else {
        ("number DESC", "number < ?")
    };
    if let Some(after) = query.after {
        filter.add_with(is_on_page, after);
    }
    filter.read_page(db, SELECT, order, query.limit, read_firing)
}

fn read_firing(row: &Row<'_>) -> Result<Firing, Fault> {
    let state: String = row.get("state")?;
    let run: Option<String> = row.get("run")?;
    Ok(Firing {
        number: row.get("number")?,
        trigger: row.get("trigger_name")?,
        id: columns::json(row, "id")?,
        fired_at: columns::timestamp(row, "fired_at")?,
        state: state.parse()?,
        run: run.map(RunId),
        reason: columns::json(row, "reason")?,
    })
}

pub(crate) fn payload(db: &Connection, number: i64) -> Result<Option<Value>, Fault> {
    let text: Option<String> = db
        .prepare_cached("SELECT payload FROM firings WHERE number = ? AND payload IS NOT NULL")?
        .query_row([number], |row| row.get(0))
        .optional()?;
    match text {
        Some(text) => Ok(Some(json::parse_trusted(&text)?)),
        None => Ok(None),
    }
}

pub(crate) fn unfinished(db: &Connection, trigger: &str) -> Result<UnfinishedFirings, Fault> {
    Ok(UnfinishedFirings {
        pending: count(db, trigger, FiringState::Pending)?,
        failed: count(db, trigger, FiringState::Failed)?,
    })
}

fn count(db: &Connection, trigger: &str, state: FiringState) -> Result<u64, Fault> {
    let count: i64 = db
        .prepare_cached("SELECT count(*) FROM firings WHERE trigger_name = ? AND state = ?")?
        .query_row([trigger, state.name()], |row| row.get(0))?;
    Ok(count.cast_unsigned())
}

pub(crate) fn any_pending(db: &Connection) -> Result<bool, Fault> {
    let sql = "SELECT 1 FROM firings INDEXED BY firings_pending WHERE state = 'pending'";
    Ok(db.prepare_cached(sql)?.exists([])?)
}

pub(crate) fn serve_schedule(
    db: &Connection,
    trigger: &str,
    schedule: &str,
    now: Timestamp,
) -> Result<Timestamp, Fault> {
    db.execute(
        "INSERT INTO schedules (trigger_name, schedule, served_since) VALUES (?1, ?2, ?3)
         ON CONFLICT DO UPDATE SET schedule = ?2, served_since = ?3 WHERE schedule <> ?2",
        params![trigger, schedule, millis(now)],
    )?;
    let sql = "SELECT served_since FROM schedules WHERE trigger_name = ?";
    db.query_row_and_then(sql, [trigger], |row| {
        columns::timestamp(row, "served_since")
    })
}
