//! Deleting old runs, and giving their space back.

use std::collections::HashSet;

use rusqlite::{Connection, params};
use stipule_engine::Timestamp;

use crate::database::Fault;

/// Few enough that other processes hardly wait.
const RUNS_AT_ONCE: u32 = 2000;
const PAGES_AT_ONCE: u32 = 4000;
const DIGEST_LENGTH: usize = 64;

/// Deletes some of the runs after the number `after`. Gives how many, and the number to go on after, if any is left.
pub(crate) fn runs(db: &Connection, before: Timestamp, after: i64) -> Result<(u64, Option<i64>), Fault> {
    let mut old = db.prepare_cached(
        "SELECT number, id FROM runs WHERE number > ? AND shadow_of IS NULL AND driver IS NULL
           AND status IN ('succeeded', 'failed', 'cancelled') AND coalesce(left_at, started_at) <= ?
         ORDER BY number LIMIT ?",
    )?;
    let found =
        old.query_map(params![after, before.0.cast_signed(), RUNS_AT_ONCE], |row| Ok((row.get(0)?, row.get(1)?)))?;
    let found: Vec<(i64, String)> = found.collect::<Result<_, _>>()?;
    const WITH_SHADOWS: &str = "FROM runs WHERE id = ?1 OR shadow_of = ?1";
    for statement in [
        format!("DELETE FROM entries WHERE run IN (SELECT number {WITH_SHADOWS})"),
        format!("DELETE FROM feedback WHERE run IN (SELECT id {WITH_SHADOWS})"),
        format!("DELETE {WITH_SHADOWS}"),
        "DELETE FROM inbox WHERE run = ?".to_owned(),
    ] {
        let mut statement = db.prepare_cached(&statement)?;
        found.iter().try_for_each(|(_, id)| statement.execute([id]).map(drop))?;
    }
    Ok((found.len() as u64, found.last().map(|(number, _)| *number)))
}

/// Deletes what only deleted runs had a use for. A live rollout's samples stay, or their keys would count again.
pub(crate) fn leftovers(db: &Connection, now: Timestamp) -> Result<(), Fault> {
    db.execute("DELETE FROM answers WHERE expires_at < ?", [now.0.cast_signed()])?;
    db.execute(
        "DELETE FROM samples WHERE run NOT IN (SELECT id FROM runs)
           AND rollout IN (SELECT number FROM rollouts WHERE NOT course ->> 'is_live')",
        [],
    )?;
    let mut unpublished =
        db.prepare("SELECT digest FROM contents WHERE digest NOT IN (SELECT digest FROM releases)")?;
    let mut unused: HashSet<String> = unpublished.query_map([], |row| row.get(0))?.collect::<Result<_, _>>()?;
    // A run's first entry names all the content that it is pinned to.
    let mut firsts =
        db.prepare("SELECT events FROM entries WHERE number IN (SELECT min(number) FROM entries GROUP BY run)")?;
    let mut firsts = firsts.query([])?;
    while let Some(first) = firsts.next()?.filter(|_| !unused.is_empty()) {
        let text: String = first.get(0)?;
        text.split('"').filter(|word| word.len() == DIGEST_LENGTH).for_each(|digest| _ = unused.remove(digest));
    }
    unused.iter().try_for_each(|digest| db.execute("DELETE FROM contents WHERE digest = ?", [digest]).map(drop))?;
    Ok(())
}

/// Cuts some free pages off the file, and gives their bytes. Unlike `VACUUM`, this needs no room for a copy.
pub(crate) fn shrink(db: &Connection) -> Result<u64, Fault> {
    let size =
        || db.query_row("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size", [], |row| row.get(0));
    let before: i64 = size()?;
    db.pragma(None, "incremental_vacuum", PAGES_AT_ONCE, |_| Ok(()))?;
    Ok(before.abs_diff(size()?))
}
