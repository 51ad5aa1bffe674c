//! The statements behind the outbox of notices.

use rusqlite::{Connection, Row, params};
use serde_json::json;
use stipule_engine::Timestamp;
use stipule_engine::store::{Notice, NoticeLease, NoticeOutcome, NoticeRouter, OutboxRow};

use crate::columns::{self, millis};
use crate::fault::Fault;

const SELECT: &str =
    "SELECT id, destination, notice, created_at, attempts, next_at, last_error FROM notices";

/// Stores a row for each destination of each notice.
pub(crate) fn add(db: &Connection, router: &NoticeRouter, notices: &[Notice]) -> Result<(), Fault> {
    for row in router.address(notices) {
        db.prepare_cached(
            "INSERT INTO notices (
                 id, destination, notice, run, created_at, next_at, attempts, is_leased, last_error
             ) VALUES (?1, ?2, ?3, ?4, ?5, ?5, 0, 0, 'null')",
        )?
        .execute(params![
            row.id,
            row.destination,
            json!(row.notice).to_string(),
            row.notice.run().map(|run| &run.0),
            millis(row.created_at),
        ])?;
    }
    Ok(())
}

pub(crate) fn any_due(db: &Connection, now: Timestamp) -> Result<bool, Fault> {
    let mut statement = db.prepare_cached("SELECT 1 FROM notices WHERE next_at <= ?")?;
    Ok(statement.exists([millis(now)])?)
}

pub(crate) fn due_destinations(db: &Connection, now: Timestamp) -> Result<Vec<String>, Fault> {
    db.prepare_cached("SELECT DISTINCT destination FROM notices WHERE next_at <= ? ORDER BY 1")?
        .query_and_then([millis(now)], |row| Ok(row.get(0)?))?
        .collect()
}

pub(crate) fn lease(db: &Connection, request: &NoticeLease) -> Result<Vec<OutboxRow>, Fault> {
    // The `+` keeps SQLite from walking all notices by number.
    let sql = format!("{SELECT} WHERE next_at <= ? AND destination = ? ORDER BY +number LIMIT ?");
    let values = params![millis(request.now), request.destination, request.limit];
    let mut rows: Vec<OutboxRow> = db
        .prepare_cached(&sql)?
        .query_and_then(values, read_row)?
        .collect::<Result<_, _>>()?;

    for row in &mut rows {
        row.attempts += 1;
        row.next_at = Some(request.until);
        db.prepare_cached(
            "UPDATE notices SET attempts = ?, next_at = ?, is_leased = 1 WHERE id = ?",
        )?
        .execute(params![row.attempts, millis(request.until), row.id])?;
    }
    Ok(rows)
}

pub(crate) fn settle(
    db: &Connection,
    row: &OutboxRow,
    outcome: &NoticeOutcome,
) -> Result<(), Fault> {
    let NoticeOutcome::Failed { error, retry_at } = outcome else {
        db.prepare_cached("DELETE FROM notices WHERE id = ?")?
            .execute([&row.id])?;
        return Ok(());
    };

    db.prepare_cached(
        "UPDATE notices SET next_at = ?, last_error = ?, is_leased = 0
         WHERE id = ? AND attempts = ?",
    )?
    .execute(params![
        retry_at.map(millis),
        json!(error).to_string(),
        row.id,
        row.attempts,
    ])?;
    Ok(())
}

pub(crate) fn undelivered(db: &Connection, limit: u32) -> Result<Vec<OutboxRow>, Fault> {
    db.prepare_cached(&format!("{SELECT} ORDER BY number DESC LIMIT ?"))?
        .query_and_then([limit], read_row)?
        .collect()
}

pub(crate) fn make_due(db: &Connection, now: Timestamp) -> Result<(), Fault> {
    let sql = "UPDATE notices SET next_at = ? WHERE NOT is_leased";
    db.execute(sql, [millis(now)])?;
    Ok(())
}

fn read_row(row: &Row<'_>) -> Result<OutboxRow, Fault> {
    let next_at: Option<i64> = row.get("next_at")?;
    Ok(OutboxRow {
        id: row.get("id")?,
        destination: row.get("destination")?,
        notice: columns::json(row, "notice")?,
        created_at: columns::timestamp(row, "created_at")?,
        attempts: row.get("attempts")?,
        next_at: next_at.map(|millis| Timestamp(millis.cast_unsigned())),
        last_error: columns::json(row, "last_error")?,
    })
}
