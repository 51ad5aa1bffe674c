//! The statements behind the published versions of skills.

use rusqlite::{Connection, Row, params};
use stipule_engine::store::{NewRelease, Publishing, Release};

use crate::columns::{self, millis};
use crate::fault::Fault;
use crate::pins;

pub(crate) fn all(db: &Connection) -> Result<Vec<Release>, Fault> {
    db.prepare_cached(
        "SELECT skill, version, digest, owner, published_at, published_by, is_stable
         FROM releases ORDER BY number",
    )?
    .query_and_then([], read_release)?
    .collect()
}

fn read_release(row: &Row<'_>) -> Result<Release, Fault> {
    Ok(Release {
        id: columns::parsed(row, "skill")?,
        version: columns::parsed(row, "version")?,
        digest: columns::parsed(row, "digest")?,
        owner: row.get("owner")?,
        published_at: columns::timestamp(row, "published_at")?,
        published_by: row.get("published_by")?,
        is_stable: row.get("is_stable")?,
    })
}

pub(crate) fn add(db: &Connection, new: &NewRelease) -> Result<Publishing, Fault> {
    let release = &new.release;
    let count = "SELECT count(*) FROM releases WHERE skill = ?";
    let versions: u32 = db.query_row(count, [release.id.as_str()], |row| row.get(0))?;
    if versions as usize != new.earlier_versions {
        return Ok(Publishing::Conflict);
    }

    let pin_set = pins::store(db, &new.pins())?;
    db.execute(
        "INSERT INTO releases (
             skill, version, digest, owner, published_at, published_by, is_stable, pin_set
         ) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            release.id.as_str(),
            release.version.to_string(),
            release.digest.as_str(),
            release.owner,
            millis(release.published_at),
            release.published_by,
            release.is_stable,
            pin_set,
        ],
    )?;
    Ok(Publishing::Stored)
}
