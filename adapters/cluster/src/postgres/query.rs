//! Finding runs.

use std::time::Duration;

use stipule_engine::store::{Query, RunScope, StoreError, Summary};
use stipule_engine::{RunId, Status, Timestamp};
use tokio_postgres::Row;

use super::database::Database;
use super::pins;
use super::values::{Values, millis, timestamp};

/// Whoever has stored a run for a worker is given this long to hand it over.
const HANDOVER: Duration = Duration::from_secs(3);

/// Gives the due runs, given the values of [`due_limits`]. The `ANY` makes the planner look the
/// runs up by id, however many rows it expects.
pub(super) const DUE: &str = "
    SELECT id FROM (
        SELECT number, id, driver FROM runs
        WHERE status IN ('running', 'interrupted') AND shadow_of IS NULL
        UNION SELECT number, id, driver FROM runs WHERE status = 'waiting' AND wake_at <= $1
        UNION SELECT number, id, driver FROM runs WHERE status = 'pending' AND left_at <= $2
        UNION SELECT number, id, driver FROM runs WHERE id = ANY(ARRAY(
            SELECT run FROM inbox UNION ALL SELECT run FROM turns WHERE state = 'offered'
        ))
    ) AS found
    WHERE NOT is_alive(driver) ORDER BY number";

const SUMMARIES: &str = "
    SELECT number, id, workflow, started_at, status = 'pending' AS is_pending,
        CASE
            WHEN status = 'pending' THEN 'running'
            WHEN status = 'running' AND NOT is_alive(driver) THEN 'interrupted'
            ELSE status
        END AS shown_status
    FROM runs";

/// The statement is planned with its values, so the conditions on null values cost nothing.
const CONDITIONS: &str = "
    ($1 IS NULL OR key = $1)
    AND ($2 IS NULL OR id BETWEEN $2 AND $2 || '~')
    AND ($3 IS NULL OR shadow_of = $3)
    AND ($4 OR shadow_of IS NULL)
    AND ($5 IS NULL OR parent = $5)
    AND ($6 IS NULL OR workflow = $6)
    AND ($7 IS NULL OR pin_set IN (
        SELECT pin_set FROM pins WHERE kind = 'skill' AND name IN ($7, '*')
    ))
    AND ($8 IS NULL OR left_at IS NULL OR left_at >= $8 OR driver IS NOT NULL)";

/// Returns the runs that need a driver and have no living one, oldest first.
pub(super) async fn due(database: &Database, now: Timestamp) -> Result<Vec<RunId>, StoreError> {
    let (wake_by, pending_since) = due_limits(now);
    let rows = database.read(DUE, &[&wake_by, &pending_since]).await?;
    Ok(rows.iter().map(|row| RunId(row.get("id"))).collect())
}

/// Returns the latest wake-up time of a due run, and the latest time at which one became pending.
pub(super) fn due_limits(now: Timestamp) -> (i64, i64) {
    (millis(now), millis(now.before(HANDOVER)))
}

/// Returns one page of runs, newest first.
pub(super) async fn page(database: &Database, query: &Query) -> Result<Vec<Summary>, StoreError> {
    // PostgreSQL refuses a text with a NUL in it, and no run can have one.
    if has_nul(query) {
        return Ok(Vec::new());
    }
    if query.needs_index() && database.read_value(pins::HAS_OLD_RUNS, &[]).await? == Some(true) {
        database.transact(pins::catch_up).await?;
    }

    // The `+ 0` keeps the planner from walking all runs by number where an index finds a few.
    let number = if has_selective_index(query) {
        "number + 0"
    } else {
        "number"
    };
    let status = status_condition(query);
    let sql = format!(
        "{SUMMARIES} WHERE {CONDITIONS} AND {status} AND {number} < $9
         ORDER BY {number} DESC LIMIT $10"
    );

    let original = match &query.scope {
        RunScope::ShadowsOf(original) => Some(&original.0),
        RunScope::Originals | RunScope::All => None,
    };
    let includes_shadows = !matches!(query.scope, RunScope::Originals);
    let values: &Values<'_> = &[
        &query.key.as_ref().map(|key| key.as_str()),
        &query.id_prefix,
        &original,
        &includes_shadows,
        &query.parent.as_ref().map(|parent| &parent.0),
        &query.workflow,
        &query.skill.as_ref().map(|skill| skill.as_str()),
        &query.active_since.map(millis),
        &query.before.unwrap_or(i64::MAX),
        &i64::from(query.limit),
    ];
    let rows = database.read(&sql, values).await?;
    rows.iter().map(read_summary).collect()
}

fn has_nul(query: &Query) -> bool {
    let texts = [
        query.id_prefix.as_deref(),
        query.workflow.as_deref(),
        query.skill.as_ref().map(|skill| skill.as_str()),
        query.parent.as_ref().map(|parent| parent.0.as_str()),
    ];
    texts.into_iter().flatten().any(|text| text.contains('\0'))
}

fn has_selective_index(query: &Query) -> bool {
    query.key.is_some()
        || query.id_prefix.is_some()
        || query.parent.is_some()
        || matches!(query.scope, RunScope::ShadowsOf(_))
}

fn status_condition(query: &Query) -> String {
    if query.is_asking {
        let is_unfinished = "status IN ('pending', 'running', 'waiting', 'interrupted')";
        return format!("{is_unfinished} AND wake_at IS NOT NULL AND NOT asks_nobody");
    }
    match query.status {
        None => "true".to_owned(),
        Some(Status::Running | Status::Interrupted) => {
            "status IN ('pending', 'running', 'interrupted')".to_owned()
        }
        Some(other) => format!("status = '{other}'"),
    }
}

fn read_summary(row: &Row) -> Result<Summary, StoreError> {
    let stored: &str = row.get("shown_status");
    let Ok(status) = stored.parse() else {
        let message = format!("a run has the unknown status `{stored}`");
        return Err(StoreError::Damaged(message));
    };
    Ok(Summary {
        number: row.get("number"),
        id: RunId(row.get("id")),
        workflow: row.get("workflow"),
        status,
        started_at: timestamp(row.get("started_at")),
        is_pending: row.get("is_pending"),
    })
}
