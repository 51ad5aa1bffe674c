//! The statements behind the outbox of notices.

use serde_json::json;
use stipule_engine::Timestamp;
use stipule_engine::store::{NoticeLease, NoticeOutcome, OutboxRow, StoreError};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column, millis, timestamp};

const INSERT: &str = "
    INSERT INTO notices (
        id, destination, notice, run, created_at, next_at, attempts, is_leased, last_error
    )
    SELECT id, destination, notice, run, created_at, created_at, 0, false, 'null'
    FROM unnest($1, $2, $3, $4, $5)
        WITH ORDINALITY AS added (id, destination, notice, run, created_at, place)
    ORDER BY place";

/// If the answer is lost, the notices are sent once this lease has run out.
const LEASE: &str = "
    WITH leased AS (
        UPDATE notices SET attempts = attempts + 1, next_at = $3, is_leased = true
        WHERE number = ANY(ARRAY(
            SELECT number FROM notices WHERE destination = $1 AND next_at <= $2
            ORDER BY number + 0 LIMIT $4 FOR UPDATE SKIP LOCKED
        ))
        RETURNING *
    )
    SELECT * FROM leased ORDER BY number";

const RECORD_FAILURE: &str = "
    UPDATE notices SET next_at = $3, last_error = $4, is_leased = false
    WHERE id = $1 AND attempts = $2";

/// A locked row is being leased or deleted, so it need not be waited for.
const MAKE_DUE: &str = "
    UPDATE notices SET next_at = $1
    WHERE number IN (SELECT number FROM notices WHERE NOT is_leased FOR UPDATE SKIP LOCKED)";

pub(super) async fn add(transaction: &Transaction, rows: &[OutboxRow]) -> Result<(), Fault> {
    if rows.is_empty() {
        return Ok(());
    }
    let values: &Values<'_> = &[
        &column(rows, |row| &row.id),
        &column(rows, |row| &row.destination),
        &column(rows, |row| json!(row.notice).to_string()),
        &column(rows, |row| row.notice.run().map(|run| &run.0)),
        &column(rows, |row| millis(row.created_at)),
    ];
    transaction.query(INSERT, values).await?;
    Ok(())
}

pub(super) async fn due_destinations(
    database: &Database,
    now: Timestamp,
) -> Result<Vec<String>, StoreError> {
    let sql = "SELECT DISTINCT destination FROM notices WHERE next_at <= $1 ORDER BY 1";
    let rows = database.read(sql, &[&millis(now)]).await?;
    Ok(column(&rows, |row| row.get("destination")))
}

pub(super) async fn lease(
    database: &Database,
    request: &NoticeLease,
) -> Result<Vec<OutboxRow>, StoreError> {
    let values: &Values<'_> = &[
        &request.destination,
        &millis(request.now),
        &millis(request.until),
        &i64::from(request.limit),
    ];
    let rows = database.write(LEASE, values).await?;
    rows.iter().map(read_row).collect()
}

pub(super) async fn settle(
    database: &Database,
    row: &OutboxRow,
    outcome: &NoticeOutcome,
) -> Result<(), StoreError> {
    let NoticeOutcome::Failed { error, retry_at } = outcome else {
        database
            .write("DELETE FROM notices WHERE id = $1", &[&row.id])
            .await?;
        return Ok(());
    };

    let values: &Values<'_> = &[
        &row.id,
        &i64::from(row.attempts),
        &retry_at.map(millis),
        &json!(error).to_string(),
    ];
    database.write(RECORD_FAILURE, values).await?;
    Ok(())
}

pub(super) async fn undelivered(
    database: &Database,
    limit: u32,
) -> Result<Vec<OutboxRow>, StoreError> {
    let sql = "SELECT * FROM notices ORDER BY number DESC LIMIT $1";
    let rows = database.read(sql, &[&i64::from(limit)]).await?;
    rows.iter().map(read_row).collect()
}

pub(super) async fn make_due(database: &Database, now: Timestamp) -> Result<(), StoreError> {
    database.write(MAKE_DUE, &[&millis(now)]).await?;
    Ok(())
}

fn read_row(row: &Row) -> Result<OutboxRow, StoreError> {
    Ok(OutboxRow {
        id: row.get("id"),
        destination: row.get("destination"),
        notice: serde_json::from_str(row.get("notice"))?,
        created_at: timestamp(row.get("created_at")),
        attempts: row.get::<_, i64>("attempts") as u32,
        next_at: row.get::<_, Option<i64>>("next_at").map(timestamp),
        last_error: serde_json::from_str(row.get("last_error"))?,
    })
}
