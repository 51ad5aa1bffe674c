//! The statements behind follow-ups. Storing and finishing one are a part of a commit of the
//! [`writer`](super::writer), so each happens once however often the connection is lost.

use std::collections::HashSet;

use serde_json::json;
use stipule_engine::rollout::{Phase, Rollout};
use stipule_engine::store::{FollowUp, FollowUpLease, FollowUpRequest, StoreError, StoredFollowUp};
use stipule_engine::{Path, RunId, Timestamp};
use tokio_postgres::Row;

use super::database::Database;
use super::fault::Fault;
use super::rollouts;
use super::transaction::Transaction;
use super::values::{Values, column, millis};

/// No unique index guards the keys, since an insert would then wait for a transaction that is
/// finishing a shadow, which in turn waits for the rollout that this one has locked.
const INSERT: &str = "
    INSERT INTO follow_ups (run, step, rollout, key, owner, not_before, adoptions, kind, payload)
    SELECT run, step, rollout, key, $7, 0, 0, kind, payload
    FROM unnest($1, $2, $3, $4, $5, $6)
        WITH ORDINALITY AS work (run, step, rollout, key, kind, payload, place)
    WHERE NOT EXISTS (
            SELECT FROM samples WHERE rollout = work.rollout AND phase = $8 AND key = work.key
            OFFSET 0
        )
        AND NOT EXISTS (
            SELECT FROM follow_ups WHERE rollout = work.rollout AND key = work.key OFFSET 0
        )
    ORDER BY place
    RETURNING number";

/// Gives a row for each follow-up. A failover can give a number out again, so the run is compared
/// too.
const DELETE_FINISHED: &str = "
    WITH finished AS (
        SELECT * FROM unnest($1, $2) WITH ORDINALITY AS finished (number, run, place)
    ), deleted AS (
        DELETE FROM follow_ups WHERE number = ANY(ARRAY(
            SELECT number FROM follow_ups
            WHERE number = ANY($1) AND (number, run) IN (SELECT number, run FROM finished)
            ORDER BY number FOR UPDATE
        ))
        RETURNING number
    )
    SELECT number IN (SELECT number FROM deleted)
        AND place = min(place) OVER (PARTITION BY number) AS is_applied
    FROM finished ORDER BY place";

const OWN: &str = "
    SELECT * FROM follow_ups WHERE owner = $1 AND not_before = 0 AND number <> ALL($2)
    ORDER BY number LIMIT $3";

/// Gives the owners whose follow-ups may be adopted at the time `$1`. It takes one index lookup for
/// each owner, however many follow-ups they have.
const ADOPTABLE_OWNERS: &str = "
    WITH RECURSIVE owners AS (
        (SELECT owner, not_before FROM follow_ups ORDER BY owner, not_before LIMIT 1)
        UNION ALL
        SELECT later.* FROM owners, LATERAL (
            SELECT owner, not_before FROM follow_ups WHERE owner > owners.owner
            ORDER BY owner, not_before LIMIT 1
        ) AS later
    )
    SELECT owner FROM owners WHERE not_before <= $1 AND NOT is_alive(owner)";

/// A process must be seen to live before it owns anything. This leaves its count of commits alone.
const ANNOUNCE_OWNER: &str = "
    INSERT INTO drivers VALUES ($1, 0, clock_timestamp() + interval '10 seconds')
    ON CONFLICT (name) DO UPDATE SET alive_until = excluded.alive_until";

/// Moves up to `$4` follow-ups of the owners `$2` that are due by `$3` to the owner `$1`.
const ADOPT: &str = "
    UPDATE follow_ups SET owner = $1, not_before = 0, adoptions = adoptions + 1
    WHERE number = ANY(ARRAY(
        SELECT number FROM follow_ups
        WHERE owner = ANY($2) AND not_before <= $3 AND NOT is_alive(owner)
        ORDER BY owner, not_before, number LIMIT $4 FOR UPDATE SKIP LOCKED
    ))
    RETURNING number";

/// The shadows that this process has under way are paid for already, and so are those that another
/// living process may have.
const DROP_SHADOWS: &str = "
    DELETE FROM follow_ups WHERE number = ANY(ARRAY(
        SELECT number FROM follow_ups WHERE owner = $1 AND rollout = ANY($2) AND number <> ALL($3)
        ORDER BY number FOR UPDATE
    ))";

/// Stores those of a commit's follow-ups that are worth paying for, and returns whether there were
/// any. `rollouts` has those that the shadows name, and the transaction has locked them.
pub(super) async fn add(
    transaction: &Transaction,
    owner: &str,
    rollouts: &[Rollout],
    follow_ups: &[&FollowUp],
) -> Result<bool, Fault> {
    let mut keys = HashSet::new();
    let mut wanted = Vec::new();
    for &work in follow_ups {
        if !work.is_wanted(rollouts) {
            continue;
        }
        let sample = work.shadow_sample();
        if sample.is_none_or(|sample| keys.insert((sample.rollout, &sample.key))) {
            wanted.push(work);
        }
    }
    if wanted.is_empty() {
        return Ok(false);
    }

    let samples = column(&wanted, |work| work.shadow_sample());
    let values: &Values<'_> = &[
        &column(&wanted, |work| &work.run.0),
        &column(&wanted, |work| work.step.as_str()),
        &column(&samples, |sample| {
            sample.map(|half| i64::from(half.rollout))
        }),
        &column(&samples, |sample| sample.map(|half| half.key.as_str())),
        &column(&wanted, |work| json!(work.kind).to_string()),
        &column(&wanted, |work| &work.payload),
        &owner,
        &json!(Phase::Shadow).to_string(),
    ];
    Ok(!transaction.query(INSERT, values).await?.is_empty())
}

/// Deletes some follow-ups, given by number and run. Returns a row for each, which says whether it
/// was still there.
pub(super) async fn delete_finished(
    transaction: &Transaction,
    finished: &[(i64, &RunId)],
) -> Result<Vec<Row>, Fault> {
    if finished.is_empty() {
        return Ok(Vec::new());
    }
    let numbers = column(finished, |(number, _)| *number);
    let runs = column(finished, |(_, run)| &run.0);
    transaction.query(DELETE_FINISHED, &[&numbers, &runs]).await
}

/// Returns up to `limit` follow-ups of this process, without those that are under way. It deletes
/// the shadows that are no longer wanted.
pub(super) async fn own(
    database: &Database,
    owner: &str,
    limit: u32,
    under_way: &Vec<i64>,
) -> Result<Vec<StoredFollowUp>, StoreError> {
    loop {
        let values: &Values<'_> = &[&owner, under_way, &i64::from(limit)];
        let rows = database.read(OWN, values).await?;
        let found: Vec<StoredFollowUp> = rows.iter().map(read).collect::<Result<_, _>>()?;

        let works = column(&found, |stored| &stored.work);
        let rollouts = rollouts::find(database, shadowed_rollouts(&works)).await?;
        let mut unwanted = works;
        unwanted.retain(|work| !work.is_wanted(&rollouts));
        if unwanted.is_empty() {
            return Ok(found);
        }

        let moved_on = shadowed_rollouts(&unwanted);
        database
            .write(DROP_SHADOWS, &[&owner, &moved_on, under_way])
            .await?;
    }
}

/// Returns the number of the rollout of each shadow.
pub(super) fn shadowed_rollouts(follow_ups: &[&FollowUp]) -> Vec<i64> {
    let samples = follow_ups.iter().filter_map(|work| work.shadow_sample());
    samples.map(|sample| i64::from(sample.rollout)).collect()
}

/// Returns the owners whose follow-ups may be adopted.
pub(super) async fn adoptable_owners(
    database: &Database,
    now: Timestamp,
) -> Result<Vec<String>, StoreError> {
    let rows = database.read(ADOPTABLE_OWNERS, &[&millis(now)]).await?;
    Ok(column(&rows, |row| row.get("owner")))
}

/// Returns whether any follow-up may be adopted. It does not wait for a server that is away.
pub(super) async fn any_adoptable(database: &Database, now: Timestamp) -> Result<bool, StoreError> {
    let rows = database
        .read_once(ADOPTABLE_OWNERS, &[&millis(now)])
        .await?;
    Ok(!rows.is_empty())
}

/// Makes this process the owner of as many follow-ups of `gone_owners` as the request allows.
/// Returns whether there were any.
pub(super) async fn adopt(
    transaction: Transaction,
    owner: &str,
    gone_owners: &Vec<String>,
    request: FollowUpRequest,
) -> Result<bool, Fault> {
    transaction.query(ANNOUNCE_OWNER, &[&owner]).await?;
    let values: &Values<'_> = &[
        &owner,
        gone_owners,
        &millis(request.now),
        &i64::from(request.limit),
    ];
    let adopted = transaction.query(ADOPT, values).await?;
    transaction.commit().await?;
    Ok(!adopted.is_empty())
}

pub(super) async fn postpone(
    database: &Database,
    owner: &str,
    lease: &FollowUpLease,
    until: Timestamp,
) -> Result<(), StoreError> {
    let sql = "UPDATE follow_ups SET owner = '', not_before = $3 WHERE number = $1 AND owner = $2";
    database
        .write(sql, &[&lease.number, &owner, &millis(until)])
        .await?;
    Ok(())
}

pub(super) async fn count_own(database: &Database, owner: &str) -> Result<u64, StoreError> {
    let sql = "SELECT count(*) FROM follow_ups WHERE owner = $1";
    let count: Option<i64> = database.read_value(sql, &[&owner]).await?;
    Ok(count.unwrap_or(0).cast_unsigned())
}

fn read(row: &Row) -> Result<StoredFollowUp, StoreError> {
    Ok(StoredFollowUp {
        number: row.get("number"),
        adoptions: row.get::<_, i64>("adoptions") as u32,
        work: FollowUp {
            run: RunId(row.get("run")),
            step: Path::root().step(row.get("step")),
            kind: serde_json::from_str(row.get("kind"))?,
            payload: row.get("payload"),
        },
    })
}
