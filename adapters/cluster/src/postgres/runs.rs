//! The operations on a run that need no lease. Those that do are in [`writes`](super::writes).

use stipule_engine::RunId;
use stipule_engine::store::{InboxMessage, InboxRequest, StoreError};
use stipule_source::json;
use tokio_postgres::Row;

use super::database::Database;

/// The run's row is locked, so that its driver cannot release it without seeing the message.
const POST: &str = "
    INSERT INTO inbox (run, request)
    SELECT id, $2 FROM (SELECT id FROM runs WHERE id = $1 FOR NO KEY UPDATE) AS locked
    RETURNING number";

/// A run with no further entries gives one row of null, and a missing run gives no row.
const ENTRIES: &str = "
    SELECT events FROM runs
    LEFT JOIN LATERAL (
        SELECT number, events FROM entries WHERE run = runs.number ORDER BY number OFFSET $2
    ) AS later ON true
    WHERE id = $1 ORDER BY later.number";

pub(super) async fn post(
    database: &Database,
    run: &RunId,
    request: &InboxRequest,
) -> Result<(), StoreError> {
    let request = serde_json::to_string(request)?;
    let posted = database.write(POST, &[&run.0, &request]).await?;
    if posted.is_empty() {
        return Err(StoreError::Pruned(run.clone()));
    }
    Ok(())
}

pub(super) async fn inbox(
    database: &Database,
    run: &RunId,
) -> Result<Vec<InboxMessage>, StoreError> {
    let sql = "SELECT number, request FROM inbox WHERE run = $1 ORDER BY number";
    let rows = database.read(sql, &[&run.0]).await?;
    rows.iter()
        .map(|row| parse_message(row.get("number"), row.get("request")))
        .collect()
}

/// Returns the messages in the result of an append.
pub(super) fn unread_messages(appended: &Row) -> Result<Vec<InboxMessage>, StoreError> {
    let Some(numbers) = appended.get::<_, Option<Vec<i64>>>("numbers") else {
        return Ok(Vec::new());
    };
    let requests: Vec<&str> = appended.get("requests");
    std::iter::zip(numbers, requests)
        .map(|(number, request)| parse_message(number, request))
        .collect()
}

fn parse_message(number: i64, request: &str) -> Result<InboxMessage, StoreError> {
    let request = json::parse_trusted(request)?;
    Ok(InboxMessage { number, request })
}

pub(super) async fn entries(
    database: &Database,
    run: &RunId,
    skipped: u32,
) -> Result<Vec<String>, StoreError> {
    let skipped = i64::from(skipped);
    let rows = database.read(ENTRIES, &[&run.0, &skipped]).await?;
    if rows.is_empty() {
        return Err(StoreError::Pruned(run.clone()));
    }
    Ok(rows.iter().filter_map(|row| row.get("events")).collect())
}
