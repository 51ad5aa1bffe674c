//! The statements behind follow-ups. Those that write are already inside a transaction.

use rusqlite::{Connection, Row, params};
use serde_json::json;
use stipule_engine::rollout::Sample;
use stipule_engine::store::{
    Finishing, FollowUp, FollowUpRequest, FollowUpResult, NoticeRouter, StoredFollowUp,
};
use stipule_engine::{Path, RunId, Timestamp};

use crate::columns::{self, millis};
use crate::drivers::Drivers;
use crate::fault::Fault;
use crate::written::Written;
use crate::{rollouts, runs};

/// The owner of the follow-ups that have been postponed.
const NOBODY: &str = "";

const INSERT: &str = "
    INSERT INTO follow_ups (run, step, rollout, key, owner, not_before, adoptions, kind, payload)
    VALUES (?, ?, ?, ?, ?, 0, 0, ?, ?)";

const IS_KEY_TAKEN: &str = "
    SELECT 1 FROM samples WHERE rollout = ?1 AND phase = ?2 AND key = ?3
    UNION ALL SELECT 1 FROM follow_ups WHERE rollout = ?1 AND key = ?3";

/// Gives the oldest `?3` follow-ups of the owner `?1`, without those in the JSON list `?2`.
const OWN: &str = "
    SELECT * FROM follow_ups
    WHERE owner = ?1 AND not_before = 0 AND number NOT IN (SELECT value FROM json_each(?2))
    ORDER BY number LIMIT ?3";

/// Moves the oldest `?4` follow-ups of the owner `?2` that are due by `?3` to the owner `?1`.
const ADOPT: &str = "
    UPDATE follow_ups SET owner = ?1, not_before = 0, adoptions = adoptions + 1
    WHERE number IN (
        SELECT number FROM follow_ups WHERE owner = ?2 AND not_before <= ?3
        ORDER BY not_before, number LIMIT ?4
    )";

/// Stores those of an entry's follow-ups that are worth paying for. Returns whether there were any.
pub(crate) fn add(
    db: &Connection,
    drivers: &Drivers,
    follow_ups: &[FollowUp],
) -> Result<bool, Fault> {
    let rollouts = rollouts::load(db, shadowed_rollouts(follow_ups))?;
    let mut has_stored = false;
    for work in follow_ups {
        if !work.is_wanted(&rollouts) {
            continue;
        }
        let sample = work.shadow_sample();
        if let Some(sample) = sample
            && is_key_taken(db, sample)?
        {
            continue;
        }

        db.prepare_cached(INSERT)?.execute(params![
            work.run.0,
            work.step.as_str(),
            sample.map(|sample| sample.rollout),
            sample.map(|sample| sample.key.as_str()),
            drivers.register()?,
            json!(work.kind).to_string(),
            work.payload,
        ])?;
        has_stored = true;
    }
    Ok(has_stored)
}

fn shadowed_rollouts<'w>(
    follow_ups: impl IntoIterator<Item = &'w FollowUp>,
) -> impl Iterator<Item = u32> {
    let samples = follow_ups.into_iter().filter_map(FollowUp::shadow_sample);
    samples.map(|sample| sample.rollout)
}

fn is_key_taken(db: &Connection, sample: &Sample) -> Result<bool, Fault> {
    let phase = json!(sample.phase).to_string();
    let values = params![sample.rollout, phase, sample.key.as_str()];
    Ok(db.prepare_cached(IS_KEY_TAKEN)?.exists(values)?)
}

/// What a read has found for a request.
pub(crate) struct Found {
    /// This process's own follow-ups that are still wanted.
    pub(crate) wanted: Vec<StoredFollowUp>,
    /// The rollouts that have pending shadows although they no longer want any.
    pub(crate) moved_on: Vec<u32>,
    /// The owners whose follow-ups would help to fill the request.
    pub(crate) gone_owners: Vec<String>,
}

/// Reads this process's follow-ups, and says which writes are needed to fill the request.
pub(crate) fn find(
    db: &Connection,
    drivers: &Drivers,
    request: FollowUpRequest,
    under_way: &[i64],
) -> Result<Found, Fault> {
    let under_way = json!(under_way).to_string();
    let own: Vec<StoredFollowUp> = db
        .prepare_cached(OWN)?
        .query_and_then(params![drivers.own_name(), under_way, request.limit], read)?
        .collect::<Result<_, _>>()?;

    let mut gone_owners = Vec::new();
    if request.adopts && own.len() < request.limit as usize {
        gone_owners = adoptable_owners(db, drivers, request.now)?;
    }

    let works = own.iter().map(|stored| &stored.work);
    let rollouts = rollouts::load(db, shadowed_rollouts(works))?;
    let (wanted, unwanted): (Vec<_>, Vec<_>) = own
        .into_iter()
        .partition(|stored| stored.work.is_wanted(&rollouts));
    Ok(Found {
        wanted,
        moved_on: shadowed_rollouts(unwanted.iter().map(|stored| &stored.work)).collect(),
        gone_owners,
    })
}

/// Returns the owners whose follow-ups may be adopted. It takes one index lookup for each owner,
/// however many follow-ups they have.
pub(crate) fn adoptable_owners(
    db: &Connection,
    drivers: &Drivers,
    now: Timestamp,
) -> Result<Vec<String>, Fault> {
    let mut next_owner = db.prepare_cached(
        "SELECT owner, not_before FROM follow_ups WHERE owner >= ?
         ORDER BY owner, not_before LIMIT 1",
    )?;

    let mut owners = Vec::new();
    let mut from = String::new();
    while let Some(row) = next_owner.query([&from])?.next()? {
        let owner: String = row.get("owner")?;
        let is_adoptable = if owner == NOBODY {
            columns::timestamp(row, "not_before")? <= now
        } else {
            !drivers.is_alive(&owner)?
        };

        // No name comes between this one and the owner's.
        from = format!("{owner}\u{1}");
        if is_adoptable {
            owners.push(owner);
        }
    }
    Ok(owners)
}

/// Makes this process the owner of up to `limit` follow-ups of some owners that are gone.
pub(crate) fn adopt(
    db: &Connection,
    drivers: &Drivers,
    owners: &[String],
    now: Timestamp,
    mut limit: u32,
) -> Result<(), Fault> {
    for owner in owners {
        let values = params![drivers.register()?, owner, millis(now), limit];
        limit -= db.prepare_cached(ADOPT)?.execute(values)? as u32;
    }
    Ok(())
}

/// Deletes the pending shadows of some rollouts. Those that this process has under way are paid for
/// already, and so are those that another living process may have.
pub(crate) fn drop_shadows(
    db: &Connection,
    drivers: &Drivers,
    rollouts: &[u32],
    under_way: &[i64],
) -> Result<(), Fault> {
    db.prepare_cached(
        "DELETE FROM follow_ups
         WHERE owner = ? AND rollout IN (SELECT value FROM json_each(?))
             AND number NOT IN (SELECT value FROM json_each(?))",
    )?
    .execute(params![
        drivers.own_name(),
        json!(rollouts).to_string(),
        json!(under_way).to_string(),
    ])?;
    Ok(())
}

/// Deletes a follow-up and stores its result, unless the follow-up is gone.
pub(crate) fn finish(
    db: &Connection,
    drivers: &Drivers,
    router: &NoticeRouter,
    number: i64,
    result: &FollowUpResult,
) -> Result<Written<Finishing>, Fault> {
    let mut delete = db.prepare_cached("DELETE FROM follow_ups WHERE number = ?")?;
    if delete.execute([number])? == 0 {
        return Ok(Written::of(Finishing::Gone));
    }

    let mut written = Written::of(Finishing::Stored);
    if let Some((run, entry)) = &result.shadow {
        let admitted = runs::admit(db, drivers, router, run, entry)?;
        written = admitted.with_value(Finishing::Stored);
    }
    let evidence = rollouts::add_evidence(db, router, &[], &result.feedback)?;
    written.changed_routing |= evidence.changed_routing;
    Ok(written)
}

pub(crate) fn postpone(
    db: &Connection,
    drivers: &Drivers,
    number: i64,
    until: Timestamp,
) -> Result<(), Fault> {
    let sql = "UPDATE follow_ups SET owner = ?, not_before = ? WHERE number = ? AND owner = ?";
    let values = params![NOBODY, millis(until), number, drivers.own_name()];
    db.prepare_cached(sql)?.execute(values)?;
    Ok(())
}

pub(crate) fn count_own(db: &Connection, drivers: &Drivers) -> Result<u64, Fault> {
    let count: i64 = db
        .prepare_cached("SELECT count(*) FROM follow_ups WHERE owner = ?")?
        .query_row([drivers.own_name()], |row| row.get(0))?;
    Ok(count.cast_unsigned())
}

fn read(row: &Row<'_>) -> Result<StoredFollowUp, Fault> {
    let step: String = row.get("step")?;
    Ok(StoredFollowUp {
        number: row.get("number")?,
        adoptions: row.get("adoptions")?,
        work: FollowUp {
            run: RunId(row.get("run")?),
            step: Path::root().step(&step),
            kind: columns::json(row, "kind")?,
            payload: row.get("payload")?,
        },
    })
}
