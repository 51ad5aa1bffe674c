//! The statements behind external events and their listeners. The rules are in the engine's
//! [`EventLog`](stipule_engine::store::EventLog).

use rusqlite::{Connection, OptionalExtension, Row, named_params, params};
use serde_json::json;
use stipule_engine::event::{ExternalEvent, Subject};
use stipule_engine::store::{
    EventQuery, InboxRequest, KnownEvent, Listening, Sending, StoredEvent, StoredListener,
    choose_receivers, replacement_id, subject_digest,
};
use stipule_engine::{RunId, Timestamp};

use crate::columns::millis;
use crate::fault::Fault;
use crate::query::Filter;
use crate::runs;

/// Copies the events that a run gets when it starts to listen for a subject into its inbox.
const CATCH_UP: &str = "
    INSERT INTO inbox (run, request)
    SELECT :run, request FROM events
    WHERE subject = :subject AND request IS NOT NULL
        AND number > (SELECT events_after FROM runs WHERE id = :run)
        AND NOT EXISTS (
            SELECT 1 FROM taken_events
            WHERE event = events.id AND (
                +run = :run OR queue = (SELECT queue FROM turns WHERE run = :run AND is_latecomer)
            )
        )
    ORDER BY number";

pub(crate) fn send(db: &Connection, event: &ExternalEvent) -> Result<Sending, Fault> {
    let mut event = event.clone();
    let mut known = None;
    while let Some(found) = find(db, &event.id)? {
        event.id = replacement_id(&found.id);
        known = Some(found);
    }

    let subject = subject_digest(&event.subject);
    let sent_at = millis(Timestamp(event.sent_at));
    let listeners: Vec<StoredListener> = db
        .prepare_cached(
            "SELECT run, step, data_schema FROM listeners WHERE subject = ? AND expires_at > ?",
        )?
        .query_and_then(params![subject.as_str(), sent_at], read_listener)?
        .collect::<Result<_, _>>()?;
    if let Some(known) = &known
        && !known.gives_way_to(&event, &listeners)
    {
        return Ok(Sending::Repeated);
    }
    let sending = choose_receivers(&event, &listeners);
    let Sending::Stored { woken } = &sending else {
        return Ok(sending);
    };

    // The replaced row leads to the new one, so it must be kept for as long.
    if let Some(replaced) = known {
        db.execute(
            "UPDATE events SET name = NULL, key = NULL, request = NULL, sent_at = ? WHERE id = ?",
            params![sent_at, replaced.id],
        )?;
    }
    let request = serde_json::to_string(&InboxRequest::Event(event.clone()))?;
    db.prepare_cached(
        "INSERT INTO events (id, subject, sent_at, name, key, request) VALUES (?, ?, ?, ?, ?, ?)",
    )?
    .execute(params![
        event.id,
        subject.as_str(),
        sent_at,
        json!(event.subject.name).to_string(),
        json!(event.subject.key).to_string(),
        request,
    ])?;
    for run in woken {
        runs::post(db, run, &request)?;
    }
    Ok(sending)
}

fn find(db: &Connection, id: &str) -> Result<Option<KnownEvent>, Fault> {
    let sql = "SELECT request, EXISTS (SELECT 1 FROM taken_events WHERE event = ?1)
               FROM events WHERE id = ?1";
    let known = db.prepare_cached(sql)?.query_row([id], |row| {
        Ok(KnownEvent {
            id: id.to_owned(),
            request: row.get(0)?,
            is_taken: row.get(1)?,
        })
    });
    Ok(known.optional()?)
}

/// Returns a run that waits for any of these subjects, with that subject.
pub(crate) fn find_listener(
    db: &Connection,
    subjects: &[String],
    now: Timestamp,
) -> Result<Option<(RunId, String)>, Fault> {
    let sql = "SELECT run FROM listeners WHERE subject = ? AND expires_at > ? LIMIT 1";
    let mut select = db.prepare_cached(sql)?;
    for subject in subjects {
        let run = select.query_row(params![subject, millis(now)], |row| row.get(0));
        if let Some(run) = run.optional()? {
            return Ok(Some((RunId(run), subject.clone())));
        }
    }
    Ok(None)
}

fn read_listener(row: &Row<'_>) -> Result<StoredListener, Fault> {
    Ok(StoredListener {
        run: RunId(row.get("run")?),
        step: row.get("step")?,
        schema: row.get("data_schema")?,
    })
}

/// Stores the changes of one entry. It must come before the run leaves its queue.
pub(crate) fn change_listeners(
    db: &Connection,
    run: &RunId,
    listening: &Listening,
) -> Result<(), Fault> {
    for event in &listening.taken {
        db.prepare_cached(
            "INSERT OR IGNORE INTO taken_events (event, run, queue)
             VALUES (?1, ?2, coalesce((SELECT queue FROM turns WHERE run = ?2), ''))",
        )?
        .execute([event, &run.0])?;
    }
    for step in &listening.stopped {
        db.prepare_cached("DELETE FROM listeners WHERE run = ? AND step = ?")?
            .execute([&run.0, step.as_str()])?;
    }

    for listener in &listening.started {
        db.prepare_cached(
            "INSERT OR REPLACE INTO listeners (run, step, subject, expires_at, data_schema)
             VALUES (?, ?, ?, ?, ?)",
        )?
        .execute(params![
            run.0,
            listener.step.as_str(),
            listener.subject.as_str(),
            millis(listener.expires_at),
            listener.schema,
        ])?;
    }
    for subject in listening.new_subjects() {
        db.prepare_cached(CATCH_UP)?
            .execute(named_params! {":run": run.0, ":subject": subject})?;
    }
    Ok(())
}

/// Lets a new fork get the events that its parent could still get.
pub(crate) fn inherit(db: &Connection, fork: &RunId, parent: &RunId) -> Result<(), Fault> {
    db.execute(
        "UPDATE runs SET events_after = parent.events_after
         FROM runs AS parent WHERE runs.id = ? AND parent.id = ?",
        [&fork.0, &parent.0],
    )?;
    db.execute(
        "INSERT OR IGNORE INTO taken_events (event, run, queue)
         SELECT event, ?, 'inherited' FROM taken_events WHERE run = ?",
        [&fork.0, &parent.0],
    )?;
    Ok(())
}

/// Returns one page of events, newest first.
pub(crate) fn page(db: &Connection, query: &EventQuery) -> Result<Vec<StoredEvent>, Fault> {
    let mut filter = Filter::new("request IS NOT NULL");
    match (query.name.clone(), query.key.clone()) {
        (Some(name), Some(key)) => {
            let subject = subject_digest(&Subject { name, key });
            filter.add_with("subject = ?", subject.to_string());
        }
        (Some(name), None) => filter.add_with("name = ?", json!(name).to_string()),
        (None, Some(key)) => filter.add_with("key = ?", json!(key).to_string()),
        (None, None) => {}
    }
    if let Some(before) = query.before {
        filter.add_with("number < ?", before);
    }

    let select = "SELECT number, id, request FROM events";
    filter.read_page(db, select, "number DESC", query.limit, |row| {
        let request: String = row.get("request")?;
        let taken_by = takers(db, &row.get::<_, String>("id")?)?;
        Ok(StoredEvent::parse(row.get("number")?, &request, taken_by)?)
    })
}

fn takers(db: &Connection, event: &str) -> Result<Vec<RunId>, Fault> {
    let sql = "SELECT run FROM taken_events
               WHERE event = ? AND run <> '' AND queue <> 'inherited' ORDER BY run";
    db.prepare_cached(sql)?
        .query_and_then([event], |row| Ok(RunId(row.get("run")?)))?
        .collect()
}
