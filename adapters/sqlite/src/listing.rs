//! Finding runs.

use rusqlite::{Connection, Row, params};
use stipule_engine::store::{Among, Query, StoreError, Summary};
use stipule_engine::{RunId, Status, Timestamp};

use crate::database::Fault;
use crate::drivers::Drivers;

/// SQLite uses the partial index only for a query that has its very condition.
const UNFINISHED: &str = "status IN ('running', 'waiting', 'interrupted')";

pub(crate) fn due(db: &Connection, drivers: &Drivers, now: Timestamp) -> Result<Vec<RunId>, Fault> {
    let mut rows = db.prepare_cached(&format!(
        "SELECT number, id, driver FROM runs WHERE {UNFINISHED} AND status IN ('running', 'interrupted') AND shadow_of IS NULL
         UNION SELECT number, id, driver FROM runs WHERE {UNFINISHED} AND status = 'waiting' AND wake_at <= ?
         UNION SELECT runs.number, id, driver FROM inbox CROSS JOIN runs ON id = run"
    ))?;
    let rows = rows.query_map([now.0.cast_signed()], |row| {
        Ok((row.get(0)?, row.get(1)?, row.get(2)?))
    })?;
    let (mut found, mut due): (Vec<(i64, String, Option<String>)>, _) =
        (rows.collect::<Result<_, _>>()?, Vec::new());
    found.sort_unstable();
    for (_, id, driver) in found {
        if !driver.map_or(Ok(false), |driver| drivers.is_alive(&driver))? {
            due.push(RunId(id));
        }
    }
    Ok(due)
}

pub(crate) fn page(
    db: &Connection,
    drivers: &Drivers,
    query: &Query,
) -> Result<Vec<Summary>, Fault> {
    let summary = |row: &Row<'_>| {
        let (id, started_at) = (
            RunId(row.get(1)?),
            Timestamp(row.get::<_, i64>(4)?.cast_unsigned()),
        );
        Ok(Summary {
            number: row.get(0)?,
            id,
            workflow: row.get(2)?,
            status: status(&row.get::<_, String>(3)?)?,
            started_at,
            is_pending: false,
        })
    };
    let Query {
        id_prefix,
        key,
        is_asking,
        before,
        limit,
        among,
        workflow,
        status: wanted,
        mentioning,
        active_since,
    } = query;
    let of_status = match wanted {
        _ if *is_asking => format!("{UNFINISHED} AND wake_at IS NOT NULL"),
        None => "true".to_owned(),
        Some(Status::Running | Status::Interrupted) => {
            format!("{UNFINISHED} AND status IN ('running', 'interrupted')")
        }
        Some(Status::Waiting) => format!("{UNFINISHED} AND status = 'waiting'"),
        Some(ended) => format!("status = '{ended}'"),
    };
    // The `+` keeps SQLite from walking all runs by number where an index finds a few.
    let (narrowed, number, start) = match (id_prefix, among) {
        _ if let Some(key) = key => ("key = ?1", "+number", Some(key.as_str())),
        (Some(prefix), _) => (
            "id BETWEEN ?1 AND ?1 || '~'",
            "+number",
            Some(prefix.as_str()),
        ),
        (None, Among::ShadowsOf(original)) => {
            ("shadow_of = ?1", "+number", Some(original.0.as_str()))
        }
        (None, _) if *is_asking || wanted.is_some_and(|it| !it.has_ended()) => {
            ("true", "+number", None)
        }
        (None, _) => ("true", "number", None),
    };
    let mut rows = db.prepare_cached(&format!(
    "SELECT number, id, workflow, status, started_at FROM runs
             WHERE {narrowed} AND {number} < ?2 AND (?4 OR shadow_of IS NULL)
         AND {of_status} AND (?7 IS NULL OR workflow = ?7)
               AND (?5 IS NULL OR left_at IS NULL OR left_at >= ?5 OR driver IS NOT NULL)
               AND (?6 IS NULL OR instr((SELECT events FROM entries WHERE run = runs.number ORDER BY number LIMIT 1), ?6))
             ORDER BY {number} DESC LIMIT ?3"
))?;
    let (has_shadows, since) = (
        !matches!(among, Among::Originals),
        active_since.map(|at| at.0.cast_signed()),
    );
    let values = params![
        start,
        before.unwrap_or(i64::MAX),
        limit,
        has_shadows,
        since,
        mentioning,
        workflow
    ];
    let mut page = rows
        .query_and_then(values, summary)?
        .collect::<Result<Vec<_>, Fault>>()?;
    for run in page.iter_mut().filter(|run| run.status == Status::Running) {
        run.status = standing(db, drivers, run.number)?;
    }
    Ok(page)
}

/// A driver that has gone may have finished the run just before, so the row is read again after it
/// is found dead.
fn standing(db: &Connection, drivers: &Drivers, run: i64) -> Result<Status, Fault> {
    let mut dead = None;
    loop {
        let mut row = db.prepare_cached("SELECT status, driver FROM runs WHERE number = ?")?;
        match row.query_row([run], |row| {
            Ok((row.get::<_, String>(0)?, row.get::<_, Option<String>>(1)?))
        })? {
            (stored, None) => return status(&stored),
            (_, driver) if driver == dead => return Ok(Status::Interrupted),
            (_, Some(driver)) if drivers.is_alive(&driver)? => return Ok(Status::Running),
            (_, driver) => dead = driver,
        }
    }
}

fn status(stored: &str) -> Result<Status, Fault> {
    stored.parse().map_err(|_| {
        Fault::Store(StoreError::Damaged(format!(
            "a run has the status `{stored}`"
        )))
    })
}
