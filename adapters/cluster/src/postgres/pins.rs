//! The contents that runs and releases are pinned to, and the index of who is pinned to what.

use std::collections::BTreeMap;

use stipule_engine::store::{Pins, legacy};

use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{Values, column};

/// The name of the lock that the SQL function `share_contents_lock` shares.
pub(super) const CONTENTS_LOCK: &str = "contents";

pub(super) const HAS_OLD_RUNS: &str = "SELECT EXISTS (SELECT FROM runs WHERE pin_set IS NULL)";

const STORE: &str = "SELECT FROM store_pins($1, $2, $3, $4, $5, $6, $7)";

/// Gives the first entries of the next runs after the number `$1` that are not indexed. It gives at
/// most 1,000, and stops after the one that takes them past 8 MB.
const NEXT_OLD_RUNS: &str = "
    SELECT number, coalesce(events, '') AS events FROM (
        SELECT batch.number, events,
            sum(octet_length(events)) OVER (
                ORDER BY batch.number ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING
            ) AS bytes_before
        FROM (
            SELECT number FROM runs WHERE pin_set IS NULL AND number > $1
            ORDER BY number LIMIT 1000
        ) AS batch
        LEFT JOIN LATERAL (
            SELECT events FROM entries WHERE run = batch.number ORDER BY entries.number LIMIT 1
        ) AS first_entry ON true
    ) AS sized
    WHERE coalesce(bytes_before, 0) < 8000000 ORDER BY number";

/// The `ANY` makes the planner use the primary key.
const INDEX_RUNS: &str = "
    UPDATE runs SET pin_set = pin_sets.number, parent = found.parent
    FROM unnest($1, $2, $3) AS found (run, digest, parent) JOIN pin_sets USING (digest)
    WHERE runs.number = ANY($1) AND runs.number = found.run";

/// Stores whatever of these sets is new. It is one statement, and so is ahead of whatever the
/// caller sends next.
pub(super) async fn store(transaction: &Transaction, sets: &[&Pins]) -> Result<(), Fault> {
    if sets.is_empty() {
        return Ok(());
    }

    // Both maps are sorted, so that two transactions do not wait for each other.
    let mut distinct_sets = BTreeMap::new();
    for pins in sets {
        distinct_sets.insert(pins.digest().as_str(), pins);
    }
    let mut contents = BTreeMap::new();
    let mut blobs = Vec::new();
    let mut members = Vec::new();
    for (&set, pins) in &distinct_sets {
        for (digest, body) in pins.contents() {
            contents.insert(digest.as_str(), body.as_str());
        }
        for digest in pins.blobs() {
            blobs.push(digest.as_str());
        }
        for (kind, name) in pins.index() {
            members.push((set, kind.name(), name));
        }
    }

    let (content_digests, content_bodies): (Vec<_>, Vec<_>) = contents.into_iter().unzip();
    let set_digests: Vec<_> = distinct_sets.into_keys().collect();
    let member_sets = column(&members, |&(set, _, _)| set);
    let member_kinds = column(&members, |&(_, kind, _)| kind);
    let member_names = column(&members, |&(_, _, name)| name);
    let values: &Values<'_> = &[
        &content_digests,
        &content_bodies,
        &blobs,
        &set_digests,
        &member_sets,
        &member_kinds,
        &member_names,
    ];
    transaction.query(STORE, values).await?;
    Ok(())
}

/// Indexes the runs that older versions have admitted. It holds one batch in memory at a time.
pub(super) async fn index_old_runs(transaction: &Transaction) -> Result<(), Fault> {
    let mut after = 0_i64;
    loop {
        let rows = transaction.query(NEXT_OLD_RUNS, &[&after]).await?;
        let numbers: Vec<i64> = column(&rows, |row| row.get("number"));
        let Some(&last) = numbers.last() else {
            return Ok(());
        };
        after = last;

        let indexes = column(&rows, |row| legacy::index(row.get("events")));
        store(transaction, &column(&indexes, |index| &index.pins)).await?;

        let sets = column(&indexes, |index| index.pins.digest().as_str());
        let parents = column(&indexes, |index| index.parent.as_ref().map(|run| &run.0));
        transaction
            .query(INDEX_RUNS, &[&numbers, &sets, &parents])
            .await?;
        tracing::debug!(runs = numbers.len(), "indexed runs of an older version");
    }
}

/// Does [`index_old_runs`] as a transaction of its own.
pub(super) async fn catch_up(transaction: Transaction) -> Result<(), Fault> {
    index_old_runs(&transaction).await?;
    transaction.commit().await
}
