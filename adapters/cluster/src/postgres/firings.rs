//! The statements behind the firings of triggers.

use serde_json::{Value, json};
use stipule_engine::store::{
    AddedFiring, Firing, FiringOutcome, FiringQuery, NewFiring, StoreError, UnfinishedFirings,
    firing_digest,
};
use stipule_engine::{RunId, Timestamp};
use stipule_source::json;
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column, millis, timestamp};

const SELECT: &str = "SELECT number, trigger_name, id, fired_at, state, run, reason FROM firings";

const INSERT: &str = "
    INSERT INTO firings (digest, trigger_name, id, fired_at, forget_at, state, reason, payload)
    VALUES ($1, $2, $3, $4, $5, 'pending', 'null', $6)
    ON CONFLICT (digest) DO NOTHING RETURNING number";

/// `$5` says whether the payload is kept.
const SETTLE: &str = "
    WITH untied AS (DELETE FROM firing_blobs WHERE firing = $1 AND NOT $5)
    UPDATE firings SET state = $2, run = $3, reason = $4, payload = CASE WHEN $5 THEN payload END
    WHERE number = $1";

/// The statement is planned with its values, so the conditions on null values cost nothing.
const CONDITIONS: &str = "
    ($1 IS NULL OR trigger_name = $1) AND ($2 IS NULL OR id = $2) AND ($3 IS NULL OR digest = $3)
    AND ($4 IS NULL OR state = $4)";

const UNFINISHED: &str = "
    SELECT count(*) FILTER (WHERE state = 'pending') AS pending,
        count(*) FILTER (WHERE state = 'failed') AS failed
    FROM firings WHERE trigger_name = $1 AND state IN ('pending', 'failed')";

const SERVE_SCHEDULE: &str = "
    INSERT INTO schedules AS old (trigger_name, schedule, served_since) VALUES ($1, $2, $3)
    ON CONFLICT (trigger_name) DO UPDATE
    SET schedule = $2, served_since = CASE WHEN old.schedule = $2 THEN old.served_since ELSE $3 END
    RETURNING served_since";

pub(super) async fn add(transaction: Transaction, new: &NewFiring) -> Result<AddedFiring, Fault> {
    let digest = firing_digest(&new.trigger, &new.id);
    let values: &Values<'_> = &[
        &digest.as_str(),
        &new.trigger,
        &json!(new.id).to_string(),
        &millis(new.fired_at),
        &millis(new.forget_at),
        &new.payload.to_string(),
    ];
    let Some(inserted) = transaction.query(INSERT, values).await?.pop() else {
        let find = format!("{SELECT} WHERE digest = $1");
        let Some(known) = transaction.query(&find, &[&digest.as_str()]).await?.pop() else {
            return Err(Fault::Transient("the firing has just expired".to_owned()));
        };
        transaction.rollback().await?;
        return Ok(AddedFiring {
            firing: read_firing(&known)?,
            is_new: false,
        });
    };

    let number: i64 = inserted.get("number");
    if !new.files.is_empty() {
        let files = column(&new.files, |file| file.as_str());
        transaction
            .query("SELECT FROM end_holds($1)", &[&files])
            .await?;
        let tie = "INSERT INTO firing_blobs SELECT $1, unnest($2) ON CONFLICT DO NOTHING";
        transaction.query(tie, &[&number, &files]).await?;
    }
    transaction.commit().await?;
    Ok(AddedFiring {
        firing: new.stored_as(number),
        is_new: true,
    })
}

pub(super) async fn settle(
    transaction: Transaction,
    number: i64,
    outcome: &FiringOutcome,
) -> Result<bool, Fault> {
    let lock = "SELECT state FROM firings WHERE number = $1 FOR NO KEY UPDATE";
    let is_recorded = match transaction.query(lock, &[&number]).await?.pop() {
        Some(row) => outcome.replaces(row.get::<_, &str>("state").parse()?),
        None => false,
    };

    if is_recorded {
        let values: &Values<'_> = &[
            &number,
            &outcome.state.name(),
            &outcome.run.as_ref().map(|run| &run.0),
            &json!(outcome.reason).to_string(),
            &outcome.state.keeps_payload(),
        ];
        transaction.query(SETTLE, values).await?;
    }
    transaction.commit().await?;
    Ok(is_recorded)
}

pub(super) async fn page(
    database: &Database,
    query: &FiringQuery,
) -> Result<Vec<Firing>, StoreError> {
    let page = if query.is_oldest_first {
        "($5 IS NULL OR number > $5) ORDER BY number LIMIT $6"
    } else {
        "($5 IS NULL OR number < $5) ORDER BY number DESC LIMIT $6"
    };
    let mut digest = None;
    if let (Some(trigger), Some(id)) = (&query.trigger, &query.id) {
        digest = Some(firing_digest(trigger, id).to_string());
    }

    let values: &Values<'_> = &[
        &query.trigger,
        &query.id.as_ref().map(|id| json!(id).to_string()),
        &digest,
        &query.state.map(|state| state.name()),
        &query.after,
        &i64::from(query.limit),
    ];
    let sql = format!("{SELECT} WHERE {CONDITIONS} AND {page}");
    let rows = database.read(&sql, values).await?;
    rows.iter().map(read_firing).collect()
}

fn read_firing(row: &Row) -> Result<Firing, StoreError> {
    Ok(Firing {
        number: row.get("number"),
        trigger: row.get("trigger_name"),
        id: serde_json::from_str(row.get("id"))?,
        fired_at: timestamp(row.get("fired_at")),
        state: row.get::<_, &str>("state").parse()?,
        run: row.get::<_, Option<String>>("run").map(RunId),
        reason: serde_json::from_str(row.get("reason"))?,
    })
}

pub(super) async fn payload(database: &Database, number: i64) -> Result<Option<Value>, StoreError> {
    let sql = "SELECT payload FROM firings WHERE number = $1 AND payload IS NOT NULL";
    match database.read_value::<String>(sql, &[&number]).await? {
        Some(text) => Ok(Some(json::parse_trusted(&text)?)),
        None => Ok(None),
    }
}

pub(super) async fn unfinished(
    database: &Database,
    trigger: &str,
) -> Result<UnfinishedFirings, StoreError> {
    let Some(row) = database.read(UNFINISHED, &[&trigger]).await?.pop() else {
        return Ok(UnfinishedFirings::default());
    };
    Ok(UnfinishedFirings {
        pending: row.get::<_, i64>("pending").cast_unsigned(),
        failed: row.get::<_, i64>("failed").cast_unsigned(),
    })
}

pub(super) async fn serve_schedule(
    database: &Database,
    trigger: &str,
    schedule: &str,
    now: Timestamp,
) -> Result<Timestamp, StoreError> {
    let rows = database
        .write(SERVE_SCHEDULE, &[&trigger, &schedule, &millis(now)])
        .await?;
    Ok(rows
        .first()
        .map_or(now, |row| timestamp(row.get("served_since"))))
}
