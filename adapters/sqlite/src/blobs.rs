//! The statements behind blobs.

use rusqlite::{Connection, OptionalExtension, params};
use stipule_contracts::Digest;
use stipule_engine::RunId;
use stipule_engine::store::{NewBlob, StoreError};

use crate::columns::millis;
use crate::fault::Fault;

pub(crate) fn put(db: &Connection, blob: &NewBlob) -> Result<(), Fault> {
    let digest = blob.digest.as_str();
    if !exists(db, &blob.digest)? {
        let sql = "INSERT INTO blobs (digest, bytes) VALUES (?, ?)";
        db.execute(sql, params![digest, blob.bytes])?;
    }

    db.prepare_cached(
        "INSERT INTO blob_holds (digest, held_until) VALUES (?, ?)
         ON CONFLICT DO UPDATE SET held_until = max(held_until, excluded.held_until)",
    )?
    .execute(params![digest, millis(blob.held_until)])?;
    Ok(())
}

pub(crate) fn get(db: &Connection, digest: &Digest) -> Result<Option<Vec<u8>>, Fault> {
    let bytes = db
        .prepare_cached("SELECT bytes FROM blobs WHERE digest = ?")?
        .query_row([digest.as_str()], |row| row.get(0))
        .optional()?;
    Ok(bytes)
}

/// Keeps a blob for as long as a run exists.
pub(crate) fn tie_to_run(db: &Connection, digest: &Digest, run: &RunId) -> Result<(), Fault> {
    end_hold(db, digest)?;
    db.prepare_cached("INSERT OR IGNORE INTO run_blobs (run, digest) VALUES (?, ?)")?
        .execute([&run.0, digest.as_str()])?;
    Ok(())
}

/// Ends the hold on a blob that is being tied to something. It fails if the blob is missing.
pub(crate) fn end_hold(db: &Connection, digest: &Digest) -> Result<(), Fault> {
    if !exists(db, digest)? {
        return Err(StoreError::MissingBlob(digest.clone()).into());
    }
    db.prepare_cached("DELETE FROM blob_holds WHERE digest = ?")?
        .execute([digest.as_str()])?;
    Ok(())
}

fn exists(db: &Connection, digest: &Digest) -> Result<bool, Fault> {
    let mut statement = db.prepare_cached("SELECT 1 FROM blobs WHERE digest = ?")?;
    Ok(statement.exists([digest.as_str()])?)
}
