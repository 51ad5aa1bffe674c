//! The statements behind queues. The rules are in the engine's
//! [`Queues`](stipule_engine::store::Queues).

use rusqlite::{Connection, OptionalExtension, named_params, params};
use stipule_engine::RunId;
use stipule_engine::store::{Lease, Queue, QueuePlace};

use crate::fault::Fault;

/// Gives the first run of a queue if a new run would have to wait.
const HOLDER_IF_BUSY: &str = "
    SELECT run FROM turns
    WHERE queue = :queue AND state IN ('offered', 'taken') AND (
        EXISTS (SELECT 1 FROM turns WHERE queue = :queue AND state = 'waiting')
        OR :limit <= (
            SELECT count(*) FROM turns WHERE queue = :queue AND state IN ('offered', 'taken')
        )
    )
    ORDER BY +number LIMIT 1";

/// Offers a turn to the first run that waits, if one is free.
const OFFER_TURN: &str = "
    UPDATE turns SET state = 'offered'
    WHERE number = (SELECT min(number) FROM turns WHERE queue = ?1 AND state = 'waiting')
        AND max_runs > (
            SELECT count(*) FROM turns WHERE queue = ?1 AND state IN ('offered', 'taken')
        )
    RETURNING run";

/// How a run joins a queue.
pub(crate) struct Arrival {
    pub(crate) has_turn: bool,
    pub(crate) is_latecomer: bool,
}

/// Returns the first run of a queue in which a new run would have to wait.
pub(crate) fn holder_if_busy(db: &Connection, queue: &Queue) -> Result<Option<RunId>, Fault> {
    let values = named_params! {":queue": queue.id.as_str(), ":limit": queue.limit};
    let holder = db
        .prepare_cached(HOLDER_IF_BUSY)?
        .query_row(values, |row| row.get(0))
        .optional()?;
    Ok(holder.map(RunId))
}

/// Puts a run at the end of a queue, unless it is in it.
pub(crate) fn join(
    db: &Connection,
    run: &RunId,
    queue: &Queue,
    arrival: &Arrival,
) -> Result<(), Fault> {
    let state = if arrival.has_turn { "taken" } else { "waiting" };
    db.prepare_cached(
        "INSERT OR IGNORE INTO turns (run, queue, max_runs, state, is_latecomer)
         VALUES (?, ?, ?, ?, ?)",
    )?
    .execute(params![
        run.0,
        queue.id.as_str(),
        queue.limit,
        state,
        arrival.is_latecomer,
    ])?;
    Ok(())
}

/// Takes a run out of its queue, and returns the runs that are offered their turns for it.
pub(crate) fn leave(db: &Connection, run: &RunId, queue: &Queue) -> Result<Vec<RunId>, Fault> {
    db.prepare_cached("DELETE FROM turns WHERE run = ?")?
        .execute([&run.0])?;

    let mut offer = db.prepare_cached(OFFER_TURN)?;
    let mut offered = Vec::new();
    while let Some(next) = offer
        .query_row([queue.id.as_str()], |row| row.get(0))
        .optional()?
    {
        offered.push(RunId(next));
    }
    Ok(offered)
}

/// Returns whether the run holds its turn, or nothing if the lease has ended.
pub(crate) fn take_turn(
    db: &Connection,
    lease: &Lease,
    queue: &Queue,
) -> Result<Option<bool>, Fault> {
    let is_held = db
        .prepare_cached("SELECT 1 FROM runs WHERE id = ? AND epoch = ? AND driver IS NOT NULL")?
        .exists(params![lease.run.0, lease.epoch])?;
    if !is_held {
        return Ok(None);
    }

    let arrival = Arrival {
        has_turn: holder_if_busy(db, queue)?.is_none(),
        is_latecomer: true,
    };
    join(db, &lease.run, queue, &arrival)?;
    db.prepare_cached("UPDATE turns SET state = 'taken' WHERE run = ? AND state = 'offered'")?
        .execute([&lease.run.0])?;
    Ok(Some(!awaits_turn(db, &lease.run)?))
}

/// Returns whether a run is in a queue, and has yet to take its turn.
pub(crate) fn awaits_turn(db: &Connection, run: &RunId) -> Result<bool, Fault> {
    let sql = "SELECT 1 FROM turns WHERE run = ? AND state <> 'taken'";
    Ok(db.prepare_cached(sql)?.exists([&run.0])?)
}

pub(crate) fn place(db: &Connection, run: &RunId) -> Result<Option<QueuePlace>, Fault> {
    // Both reads must see the same moment, or a run could seem to wait for nobody.
    let snapshot = db.unchecked_transaction()?;
    let own: Option<(String, bool, i64)> = snapshot
        .prepare_cached(
            "SELECT queue, state <> 'waiting', (
                 SELECT count(*) FROM turns
                 WHERE queue = own.queue AND state = 'waiting' AND number < own.number
             )
             FROM turns AS own WHERE run = ?",
        )?
        .query_row([&run.0], |row| Ok((row.get(0)?, row.get(1)?, row.get(2)?)))
        .optional()?;
    let Some((queue, has_turn, ahead)) = own else {
        return Ok(None);
    };

    let holders = snapshot
        .prepare_cached(
            "SELECT run FROM turns WHERE queue = ? AND state IN ('offered', 'taken') AND run <> ?
             ORDER BY +number",
        )?
        .query_map([&queue, &run.0], |row| row.get(0).map(RunId))?
        .collect::<Result<_, _>>()?;
    Ok(Some(QueuePlace {
        has_turn,
        holders,
        ahead: ahead.cast_unsigned(),
    }))
}
