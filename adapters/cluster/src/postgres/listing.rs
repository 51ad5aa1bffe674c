//! Finding runs.

use std::time::Duration;

use stipule_engine::store::{Among, Query, StoreError, Summary};
use stipule_engine::{RunId, Status, Timestamp};
use tokio_postgres::Row;

use super::database::Database;
use super::{millis, moment};

pub(super) async fn page(database: &Database, query: &Query) -> Result<Vec<Summary>, StoreError> {
    let Query {
        id_prefix,
        key,
        is_asking,
        before,
        limit,
        among,
        workflow,
        status,
        mentioning,
        active_since,
    } = query;
    if [id_prefix, workflow, mentioning]
        .into_iter()
        .flatten()
        .any(|text| text.contains('\0'))
    {
        return Ok(Vec::new());
    }
    // The `+ 0` keeps the planner from walking all runs by number where an index finds a few.
    let (narrowed, order, start) = match (id_prefix, among) {
        _ if let Some(key) = key => ("key = $1", "number + 0", Some(key.as_str())),
        (Some(prefix), _) => (
            "id BETWEEN $1 AND $1 || '~'",
            "number + 0",
            Some(prefix.as_str()),
        ),
        (None, Among::ShadowsOf(original)) => {
            ("shadow_of = $1", "number + 0", Some(original.0.as_str()))
        }
        (None, _) => ("$1::text IS NULL", "number", None),
    };
    let of_status = match status {
        _ if *is_asking => {
            "status IN ('pending', 'running', 'waiting', 'interrupted') AND wake_at IS NOT NULL"
                .to_owned()
        }
        None => "true".to_owned(),
        Some(Status::Running | Status::Interrupted) => {
            "status IN ('pending', 'running', 'interrupted')".to_owned()
        }
        Some(other) => format!("status = '{other}'"),
    };
    let statement = format!(
        "SELECT number, id, workflow, started_at,
            CASE WHEN status = 'pending' THEN 'running' WHEN status = 'running' AND NOT is_alive(driver) THEN 'interrupted' ELSE status END,
            status = 'pending'
         FROM runs WHERE {narrowed} AND {order} < $2 AND ($4 OR shadow_of IS NULL) AND {of_status} AND ($7::text IS NULL OR workflow = $7)
         AND ($5::bigint IS NULL OR left_at IS NULL OR left_at >= $5 OR driver IS NOT NULL)
         AND ($6::text IS NULL OR strpos((SELECT events FROM entries WHERE run = runs.number ORDER BY number LIMIT 1), $6) > 0)
         ORDER BY {order} DESC LIMIT $3"
    );
    let (before, limit, has_shadows) = (
        before.unwrap_or(i64::MAX),
        i64::from(*limit),
        !matches!(among, Among::Originals),
    );
    let rows = database
        .read(
            &statement,
            &[
                &start,
                &before,
                &limit,
                &has_shadows,
                &active_since.map(millis),
                mentioning,
                workflow,
            ],
        )
        .await?;
    let summary = |row: &Row| {
        let status = row.get::<_, &str>(4);
        let status = status
            .parse()
            .map_err(|_| StoreError::Damaged(format!("a run has the status `{status}`")))?;
        Ok(Summary {
            number: row.get(0),
            id: RunId(row.get(1)),
            workflow: row.get(2),
            started_at: moment(row.get(3)),
            status,
            is_pending: row.get(5),
        })
    };
    rows.iter().map(summary).collect()
}

/// Whoever has stored a run for a worker is given this long to hand it over.
const HANDOVER: Duration = Duration::from_secs(3);

pub(super) async fn due(database: &Database, now: Timestamp) -> Result<Vec<RunId>, StoreError> {
    let due = "SELECT id FROM (
            SELECT number, id, driver FROM runs WHERE status IN ('running', 'interrupted') AND shadow_of IS NULL
            UNION SELECT number, id, driver FROM runs WHERE status = 'waiting' AND wake_at <= $1
            UNION SELECT number, id, driver FROM runs WHERE status = 'pending' AND left_at <= $2
            UNION SELECT runs.number, id, driver FROM inbox JOIN runs ON id = run
        ) AS found WHERE NOT is_alive(driver) ORDER BY number";
    let rows = database
        .read(due, &[&millis(now), &millis(now.before(HANDOVER))])
        .await?;
    Ok(rows.iter().map(|row| RunId(row.get(0))).collect())
}
