//! The statements behind queues. Whoever changes a queue holds the lock of its name. The functions
//! that do so are in `format-2.sql`.

use stipule_engine::RunId;
use stipule_engine::store::{Lease, Queue, QueuePlace, StoreError};

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column};

const HOLDS_TURN: &str = "
    SELECT state = 'taken' FROM turns JOIN runs ON id = run
    WHERE run = $1 AND epoch = $2 AND driver IS NOT NULL";

const LEAVE: &str = "
    SELECT offered FROM unnest($1, $2) AS leaving (run, queue), leave_queue(run, queue) AS offered";

const PLACE: &str = "
    SELECT state <> 'waiting' AS has_turn,
        ARRAY(
            SELECT run FROM turns WHERE queue = own.queue AND state <> 'waiting' AND run <> own.run
            ORDER BY number
        ) AS holders,
        (
            SELECT count(*) FROM turns
            WHERE queue = own.queue AND state = 'waiting' AND number < own.number
        ) AS ahead
    FROM turns AS own WHERE run = $1";

pub(super) async fn take_turn(
    database: &Database,
    lease: &Lease,
    queue: &Queue,
) -> Result<bool, StoreError> {
    // A run that is woken usually has its turn already, and then needs no commit and no lock.
    let epoch = i64::from(lease.epoch);
    let holds_turn = database
        .read_value(HOLDS_TURN, &[&lease.run.0, &epoch])
        .await?;
    if holds_turn == Some(true) {
        return Ok(true);
    }

    let limit = i64::from(queue.limit);
    let values: &Values<'_> = &[&lease.run.0, &epoch, &queue.id.as_str(), &limit];
    let rows = database
        .write("SELECT take_turn($1, $2, $3, $4)", values)
        .await?;
    let has_turn: Option<bool> = rows.first().and_then(|row| row.get(0));
    has_turn.ok_or(StoreError::Fenced)
}

/// Takes some runs out of their queues, and returns the runs that are offered their turns for it.
pub(super) async fn leave(
    transaction: &Transaction,
    leaving: &[(&RunId, &Queue)],
) -> Result<Vec<RunId>, Fault> {
    if leaving.is_empty() {
        return Ok(Vec::new());
    }
    let runs = column(leaving, |(run, _)| &run.0);
    let queues = column(leaving, |(_, queue)| queue.id.as_str());
    let rows = transaction.query(LEAVE, &[&runs, &queues]).await?;
    Ok(column(&rows, |row| RunId(row.get("offered"))))
}

pub(super) async fn place(
    database: &Database,
    run: &RunId,
) -> Result<Option<QueuePlace>, StoreError> {
    let Some(row) = database.read(PLACE, &[&run.0]).await?.pop() else {
        return Ok(None);
    };
    let holders: Vec<String> = row.get("holders");
    Ok(Some(QueuePlace {
        has_turn: row.get("has_turn"),
        holders: holders.into_iter().map(RunId).collect(),
        ahead: row.get::<_, i64>("ahead").cast_unsigned(),
    }))
}
