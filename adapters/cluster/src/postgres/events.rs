//! The statements behind external events and their listeners.
//!
//! Sending an event and starting to listen both hold the lock of their subject. So whichever comes
//! second sees what the first has committed, and makes the copy.

use std::sync::atomic::{AtomicBool, Ordering};

use futures::future::try_join4;
use serde_json::json;
use stipule_engine::event::{ExternalEvent, Subject};
use stipule_engine::store::{
    EventQuery, InboxRequest, KnownEvent, Listening, Sending, StoreError, StoredEvent,
    StoredListener, choose_receivers, replacement_id, subject_digest,
};
use stipule_engine::{RunId, Timestamp};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::locks;
use super::transaction::Transaction;
use super::values::{Values, column, millis};

/// As for any message, the row is locked so that the run's messages are committed in the order of
/// their numbers.
const LOCK_LISTENING_RUNS: &str = "
    SELECT FROM runs WHERE id = ANY(ARRAY(SELECT run FROM listeners WHERE subject = $1))
    ORDER BY id FOR NO KEY UPDATE";

const LISTENERS: &str =
    "SELECT run, step, data_schema FROM listeners WHERE subject = $1 AND expires_at > $2";

const FIND_LISTENER: &str =
    "SELECT run, subject FROM listeners WHERE subject = ANY($1) AND expires_at > $2 LIMIT 1";

const KNOWN: &str = "
    SELECT id, request, EXISTS (SELECT FROM taken_events WHERE event = id) AS is_taken
    FROM events WHERE id = $1";

/// The replaced row leads to the new one, so it must be kept for as long.
const ERASE_REPLACED: &str =
    "UPDATE events SET name = NULL, key = NULL, request = NULL, sent_at = $2 WHERE id = $1";

const INSERT: &str = "
    WITH copies AS (INSERT INTO inbox (run, request) SELECT unnest($7), $6)
    INSERT INTO events (id, subject, sent_at, name, key, request) VALUES ($1, $2, $3, $4, $5, $6)";

/// With an epoch in `$8`, it changes nothing unless that lease holds.
const CHANGE_LISTENERS: &str = "
    SELECT change_listeners(id, $2, $3, $4, $5, $6, $7) FROM runs
    WHERE id = $1 AND ($8 IS NULL OR (epoch = $8 AND driver IS NOT NULL))";

const PAGE: &str = "
    SELECT number, request,
        ARRAY(
            SELECT run FROM taken_events WHERE event = id AND run <> '' AND queue <> 'inherited'
            ORDER BY run
        ) AS takers
    FROM events
    WHERE request IS NOT NULL AND number < $1
        AND ($2 IS NULL OR name = $2) AND ($3 IS NULL OR key = $3) AND ($4 IS NULL OR subject = $4)
    ORDER BY number DESC LIMIT $5";

/// An event on its way into the store.
struct Draft<'e> {
    event: &'e ExternalEvent,
    /// Whether a try has got as far as its commit, so that the event may be stored already.
    may_be_stored: AtomicBool,
}

pub(super) async fn send(
    database: &Database,
    event: &ExternalEvent,
) -> Result<Sending, StoreError> {
    let draft = Draft {
        event,
        may_be_stored: AtomicBool::new(false),
    };
    database
        .transact_until_known(|transaction| try_send(transaction, &draft))
        .await
}

async fn try_send(transaction: Transaction, draft: &Draft<'_>) -> Result<Sending, Fault> {
    let mut event = draft.event.clone();
    let subject = subject_digest(&event.subject);
    let subject = subject.as_str();
    let sent_at = millis(Timestamp(event.sent_at));

    let ((), _, listeners, mut rows) = try_join4(
        locks::lock_names(&transaction, vec![subject]),
        transaction.query(LOCK_LISTENING_RUNS, &[&subject]),
        transaction.query(LISTENERS, &[&subject, &sent_at]),
        transaction.query(KNOWN, &[&event.id]),
    )
    .await?;
    let listeners = column(&listeners, read_listener);

    let mut known = None;
    while let Some(found) = rows.first().map(read_known) {
        event.id = replacement_id(&found.id);
        known = Some(found);
        rows = transaction.query(KNOWN, &[&event.id]).await?;
    }
    if let Some(known) = &known
        && !known.gives_way_to(&event, &listeners)
    {
        let sending = explain_known(&transaction, draft, known).await?;
        transaction.rollback().await?;
        return Ok(sending);
    }

    let sending = choose_receivers(&event, &listeners);
    let Sending::Stored { woken } = &sending else {
        transaction.rollback().await?;
        return Ok(sending);
    };

    if let Some(replaced) = &known {
        transaction
            .query(ERASE_REPLACED, &[&replaced.id, &sent_at])
            .await?;
    }
    let request = request_text(&event, &event.id)?;
    let values: &Values<'_> = &[
        &event.id,
        &subject,
        &sent_at,
        &json!(event.subject.name).to_string(),
        &json!(event.subject.key).to_string(),
        &request,
        &column(woken, |run| &run.0),
    ];
    transaction.query(INSERT, values).await?;
    draft.may_be_stored.store(true, Ordering::Relaxed);
    transaction.commit().await?;
    Ok(sending)
}

/// Tells a repeat from the event that an earlier try has stored, whose answer was lost.
async fn explain_known(
    transaction: &Transaction,
    draft: &Draft<'_>,
    known: &KnownEvent,
) -> Result<Sending, Fault> {
    let request = request_text(draft.event, &known.id)?;
    let is_own =
        draft.may_be_stored.load(Ordering::Relaxed) && known.request.as_ref() == Some(&request);
    if !is_own {
        return Ok(Sending::Repeated);
    }

    let sql = "SELECT DISTINCT run FROM inbox WHERE request = $1 ORDER BY run";
    let rows = transaction.query(sql, &[&request]).await?;
    let woken = column(&rows, |row| RunId(row.get("run")));
    Ok(Sending::Stored { woken })
}

/// Returns the text that is stored for an event under `id`.
fn request_text(event: &ExternalEvent, id: &str) -> Result<String, StoreError> {
    let event = ExternalEvent {
        id: id.to_owned(),
        ..event.clone()
    };
    Ok(serde_json::to_string(&InboxRequest::Event(event))?)
}

fn read_known(row: &Row) -> KnownEvent {
    KnownEvent {
        id: row.get("id"),
        request: row.get("request"),
        is_taken: row.get("is_taken"),
    }
}

/// Returns a run that waits for any of these subjects, with that subject.
pub(super) async fn find_listener(
    database: &Database,
    subjects: Vec<String>,
    now: Timestamp,
) -> Result<Option<(RunId, String)>, StoreError> {
    let rows = database
        .read(FIND_LISTENER, &[&subjects.to_vec(), &millis(now)])
        .await?;
    Ok(rows
        .first()
        .map(|row| (RunId(row.get("run")), row.get("subject"))))
}

fn read_listener(row: &Row) -> StoredListener {
    StoredListener {
        run: RunId(row.get("run")),
        step: row.get("step"),
        schema: row.get("data_schema"),
    }
}

/// Stores the changes of one entry, if the run is held in `epoch` or none is given. The run's row
/// and the new subjects must be locked.
pub(super) async fn change_listeners(
    transaction: &Transaction,
    run: &RunId,
    epoch: Option<i64>,
    listening: &Listening,
) -> Result<(), Fault> {
    let started = &listening.started;
    let values: &Values<'_> = &[
        &run.0,
        &listening.taken,
        &column(&listening.stopped, |step| step.as_str()),
        &column(started, |listener| listener.step.as_str()),
        &column(started, |listener| listener.subject.as_str()),
        &column(started, |listener| millis(listener.expires_at)),
        &column(started, |listener| &listener.schema),
        &epoch,
    ];
    transaction.query(CHANGE_LISTENERS, values).await?;
    Ok(())
}

/// Returns one page of events, newest first.
pub(super) async fn page(
    database: &Database,
    query: &EventQuery,
) -> Result<Vec<StoredEvent>, StoreError> {
    let mut subject = None;
    if let (Some(name), Some(key)) = (query.name.clone(), query.key.clone()) {
        subject = Some(subject_digest(&Subject { name, key }).to_string());
    }
    let values: &Values<'_> = &[
        &query.before.unwrap_or(i64::MAX),
        &query.name.as_ref().map(|name| json!(name).to_string()),
        &query.key.as_ref().map(|key| json!(key).to_string()),
        &subject,
        &i64::from(query.limit),
    ];
    let rows = database.read(PAGE, values).await?;
    rows.iter().map(read_event).collect()
}

fn read_event(row: &Row) -> Result<StoredEvent, StoreError> {
    let takers: Vec<String> = row.get("takers");
    let taken_by = takers.into_iter().map(RunId).collect();
    StoredEvent::parse(row.get("number"), row.get("request"), taken_by)
}
