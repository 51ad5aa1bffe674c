//! Finding runs.

use rusqlite::types::Value;
use rusqlite::{Connection, Row, params_from_iter};
use stipule_engine::store::{Query, RunScope, StoreError, Summary};
use stipule_engine::{RunId, Status, Timestamp};

use crate::columns::{self, millis};
use crate::drivers::Drivers;
use crate::fault::Fault;

/// SQLite uses the partial index `runs_unfinished` only for a query that has this very condition.
pub(crate) const UNFINISHED: &str = "status IN ('running', 'waiting', 'interrupted')";

const SUMMARIES: &str = "SELECT number, id, workflow, status, started_at FROM runs";

/// Returns the runs that need a driver and have no living one, oldest first.
pub(crate) fn due(db: &Connection, drivers: &Drivers, now: Timestamp) -> Result<Vec<RunId>, Fault> {
    let mut statement = db.prepare_cached(&format!(
        "SELECT number, id, driver FROM runs
         WHERE {UNFINISHED} AND status IN ('running', 'interrupted') AND shadow_of IS NULL
         UNION
         SELECT number, id, driver FROM runs
         WHERE {UNFINISHED} AND status = 'waiting' AND wake_at <= ?
         UNION
         SELECT runs.number, id, driver FROM inbox CROSS JOIN runs ON id = run
         UNION
         SELECT runs.number, id, driver FROM turns CROSS JOIN runs ON id = run
         WHERE state = 'offered'"
    ))?;

    let mut liveness = drivers.liveness();
    let mut due: Vec<(i64, RunId)> = Vec::new();
    let mut rows = statement.query([millis(now)])?;
    while let Some(row) = rows.next()? {
        if !liveness.is_alive(row.get("driver")?)? {
            due.push((row.get("number")?, RunId(row.get("id")?)));
        }
    }

    // With `ORDER BY`, SQLite would walk all runs by number.
    due.sort_unstable_by_key(|(number, _)| *number);
    Ok(due.into_iter().map(|(_, run)| run).collect())
}

/// Returns one page of runs, newest first.
pub(crate) fn page(
    db: &Connection,
    drivers: &Drivers,
    query: &Query,
) -> Result<Vec<Summary>, Fault> {
    // The `+` keeps SQLite from walking all runs by number where an index finds a few.
    let number = if has_selective_index(query) {
        "+number"
    } else {
        "number"
    };
    let mut filter = Filter::of(query);
    if let Some(before) = query.before {
        filter.add_with(&format!("{number} < ?"), before);
    }

    // Left to itself, SQLite may look for the runs that ask among all that are unfinished.
    let select = if query.is_asking {
        format!("{SUMMARIES} INDEXED BY runs_asking")
    } else {
        SUMMARIES.to_owned()
    };
    let order = format!("{number} DESC");
    let mut page = filter.read_page(db, &select, &order, query.limit, read_summary)?;

    for run in &mut page {
        if run.status == Status::Running {
            run.status = current_status(db, drivers, run.number)?;
        }
    }
    Ok(page)
}

fn has_selective_index(query: &Query) -> bool {
    // The indexes of the runs that ask and of the queued ones are in the order of the numbers.
    if query.is_asking {
        return false;
    }
    let is_under_way = |status: Status| !status.has_ended() && status != Status::Queued;
    query.key.is_some()
        || query.id_prefix.is_some()
        || query.parent.is_some()
        || matches!(query.scope, RunScope::ShadowsOf(_))
        || query.status.is_some_and(is_under_way)
}

/// The conditions of a `WHERE` clause, and the values of their parameters in order.
pub(crate) struct Filter {
    conditions: Vec<String>,
    values: Vec<Value>,
}

impl Filter {
    /// Makes a filter of one condition that has no parameter.
    pub(crate) fn new(condition: &str) -> Self {
        Self {
            conditions: vec![condition.to_owned()],
            values: Vec::new(),
        }
    }

    fn of(query: &Query) -> Self {
        let mut filter = Self::new(&status_condition(query));

        match &query.scope {
            RunScope::All => {}
            RunScope::Originals => filter.conditions.push("shadow_of IS NULL".to_owned()),
            RunScope::ShadowsOf(original) => filter.add_with("shadow_of = ?", original.0.clone()),
        }
        if let Some(key) = &query.key {
            filter.add_with("key = ?", key.to_string());
        }
        if let Some(prefix) = &query.id_prefix {
            filter.add_with("id >= ?", prefix.clone());
            filter.add_with("id <= ?", format!("{prefix}~"));
        }
        if let Some(parent) = &query.parent {
            filter.add_with("parent = ?", parent.0.clone());
        }
        if let Some(workflow) = &query.workflow {
            filter.add_with("workflow = ?", workflow.clone());
        }
        if let Some(skill) = &query.skill {
            // A run that may load any skill is pinned to `*`.
            let sets =
                "pin_set IN (SELECT pin_set FROM pins WHERE kind = 'skill' AND name IN (?, '*'))";
            filter.add_with(sets, skill.as_str().to_owned());
        }
        if let Some(since) = query.active_since {
            let is_active = "(left_at IS NULL OR left_at >= ? OR driver IS NOT NULL)";
            filter.add_with(is_active, millis(since));
        }
        filter
    }

    /// Adds a condition that has one parameter.
    pub(crate) fn add_with(&mut self, condition: &str, value: impl Into<Value>) {
        self.conditions.push(condition.to_owned());
        self.values.push(value.into());
    }

    /// Reads the first rows that `select` gives with these conditions and in this order.
    pub(crate) fn read_page<T>(
        mut self,
        db: &Connection,
        select: &str,
        order: &str,
        limit: u32,
        read: impl FnMut(&Row<'_>) -> Result<T, Fault>,
    ) -> Result<Vec<T>, Fault> {
        let conditions = self.conditions.join(" AND ");
        let sql = format!("{select} WHERE {conditions} ORDER BY {order} LIMIT ?");
        self.values.push(limit.into());
        db.prepare_cached(&sql)?
            .query_and_then(params_from_iter(self.values), read)?
            .collect()
    }
}

fn status_condition(query: &Query) -> String {
    if query.is_asking {
        return format!("{UNFINISHED} AND wake_at IS NOT NULL AND NOT asks_nobody");
    }
    match query.status {
        None => "true".to_owned(),
        Some(Status::Running | Status::Interrupted) => {
            format!("{UNFINISHED} AND status IN ('running', 'interrupted')")
        }
        Some(Status::Waiting) => format!("{UNFINISHED} AND status = 'waiting'"),
        Some(other) => format!("status = '{other}'"),
    }
}

fn read_summary(row: &Row<'_>) -> Result<Summary, Fault> {
    Ok(Summary {
        number: row.get("number")?,
        id: RunId(row.get("id")?),
        workflow: row.get("workflow")?,
        status: parse_status(row.get("status")?)?,
        started_at: columns::timestamp(row, "started_at")?,
        is_pending: false,
    })
}

/// Returns the status of a run that was stored as running.
///
/// A driver that has gone may have finished the run just before, so the row is read again after its
/// driver is found dead.
fn current_status(db: &Connection, drivers: &Drivers, run: i64) -> Result<Status, Fault> {
    let mut statement = db.prepare_cached("SELECT status, driver FROM runs WHERE number = ?")?;
    let mut dead_driver = None;
    loop {
        let (status, driver): (String, Option<String>) =
            statement.query_row([run], |row| Ok((row.get(0)?, row.get(1)?)))?;

        let Some(driver) = driver else {
            return parse_status(status);
        };
        if dead_driver.as_ref() == Some(&driver) {
            return Ok(Status::Interrupted);
        }
        if drivers.is_alive(&driver)? {
            return Ok(Status::Running);
        }
        dead_driver = Some(driver);
    }
}

fn parse_status(stored: String) -> Result<Status, Fault> {
    match stored.parse() {
        Ok(status) => Ok(status),
        Err(_) => {
            Err(StoreError::Damaged(format!("a run has the unknown status `{stored}`")).into())
        }
    }
}
