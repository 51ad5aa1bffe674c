//! The contents that runs and releases are pinned to, and the index of who is pinned to what.

use rusqlite::{Connection, OptionalExtension, params};
use stipule_contracts::Digest;
use stipule_engine::store::{Pins, legacy};

use crate::blobs;
use crate::fault::Fault;

/// Stores whatever of a set of pins is new, and returns the set's number.
///
/// The contents are looked for even if the set is known, since an older version's prune deletes
/// contents and leaves their sets.
pub(crate) fn store(db: &Connection, pins: &Pins) -> Result<i64, Fault> {
    for (digest, body) in pins.contents() {
        store_content(db, digest, body)?;
    }
    for digest in pins.blobs() {
        blobs::end_hold(db, digest)?;
    }

    let known = db
        .prepare_cached("SELECT number FROM pin_sets WHERE digest = ?")?
        .query_row([pins.digest().as_str()], |row| row.get(0))
        .optional()?;
    match known {
        Some(number) => Ok(number),
        None => insert_set(db, pins),
    }
}

fn store_content(db: &Connection, digest: &Digest, body: &str) -> Result<(), Fault> {
    let is_stored = db
        .prepare_cached("SELECT 1 FROM contents WHERE digest = ?")?
        .exists([digest.as_str()])?;
    if !is_stored {
        db.prepare_cached("INSERT INTO contents (digest, body) VALUES (?, ?)")?
            .execute([digest.as_str(), body])?;
    }
    Ok(())
}

fn insert_set(db: &Connection, pins: &Pins) -> Result<i64, Fault> {
    let sql = "INSERT INTO pin_sets (digest) VALUES (?)";
    db.execute(sql, [pins.digest().as_str()])?;
    let number = db.last_insert_rowid();

    let mut insert = db.prepare("INSERT INTO pins (pin_set, kind, name) VALUES (?, ?, ?)")?;
    for (kind, name) in pins.index() {
        insert.execute(params![number, kind.name(), name])?;
    }
    Ok(number)
}

pub(crate) fn content(db: &Connection, digest: &Digest) -> Result<Option<String>, Fault> {
    let body = db
        .prepare_cached("SELECT body FROM contents WHERE digest = ?")?
        .query_row([digest.as_str()], |row| row.get(0))
        .optional()?;
    Ok(body)
}

/// Returns whether an older version has admitted runs that are not indexed yet.
pub(crate) fn has_old_runs(db: &Connection) -> Result<bool, Fault> {
    let mut statement = db.prepare_cached("SELECT 1 FROM runs WHERE pin_set IS NULL")?;
    Ok(statement.exists([])?)
}

/// Indexes the runs that older versions have admitted. It holds one entry in memory at a time.
pub(crate) fn index_old_runs(db: &Connection) -> Result<(), Fault> {
    // The entry is read as bytes, so that one that is no longer text cannot fail a migration.
    let mut next_run = db.prepare(
        "SELECT number, coalesce(
             (SELECT CAST(events AS BLOB) FROM entries
              WHERE run = runs.number ORDER BY number LIMIT 1),
             x''
         )
         FROM runs WHERE pin_set IS NULL ORDER BY number LIMIT 1",
    )?;

    let mut count = 0_u64;
    while let Some((run, first_entry)) = next_run
        .query_row([], |row| {
            Ok((row.get::<_, i64>(0)?, row.get::<_, Vec<u8>>(1)?))
        })
        .optional()?
    {
        let index = legacy::index(&String::from_utf8_lossy(&first_entry));
        let pin_set = store(db, &index.pins)?;
        let parent = index.parent.map(|parent| parent.0);
        db.prepare_cached("UPDATE runs SET pin_set = ?, parent = ? WHERE number = ?")?
            .execute(params![pin_set, parent, run])?;
        count += 1;
    }

    if count > 0 {
        tracing::debug!(runs = count, "indexed the runs of an older version");
    }
    Ok(())
}
