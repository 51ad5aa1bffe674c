//! Creating the store's folder and its database, and opening them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

use rusqlite::Connection;

use crate::fault::Fault;
use crate::{DATABASE_FILE, database, migrations, permissions};

/// Opens the connection that writes, to a database in the current format.
pub(crate) fn open(folder: &Path) -> Result<Connection, Fault> {
    let file = folder.join(DATABASE_FILE);
    if !file.exists() {
        create(folder)?;
    }

    let mut connection = database::connect(&file)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    if migrations::is_outdated(&connection)? {
        let _setup_lock = lock_setup(folder)?;
        let _rewrite_lock = database::announce_rewrite(folder)?;
        migrations::migrate(&mut connection)?;
    }
    Ok(connection)
}

/// Creates the database under another name first, so that a crash leaves no half of it.
/// It will hold every input and answer, so only its owner may read it, and git ignores it.
fn create(folder: &Path) -> Result<(), Fault> {
    fs::create_dir_all(folder)?;
    let _setup_lock = lock_setup(folder)?;
    if folder.join(DATABASE_FILE).exists() {
        return Ok(());
    }

    // A draft that was left behind may be somebody else's, and would keep its permissions.
    let draft = folder.join("draft.db");
    if draft.symlink_metadata().is_ok() {
        fs::remove_file(&draft)?;
    }
    let mut file = permissions::open(folder, &draft)?;
    permissions::restrict_own_folder(folder, &file)?;

    let gitignore = folder.join(".gitignore");
    if !gitignore.exists() {
        permissions::open(folder, &gitignore)?.write_all(b"*\n")?;
    }

    file.write_all(migrations::EMPTY_DATABASE)?;
    file.sync_all()?;
    fs::rename(draft, folder.join(DATABASE_FILE))?;
    Ok(())
}

/// Makes processes take turns at setting up, because switching to WAL ignores the busy handler.
fn lock_setup(folder: &Path) -> io::Result<File> {
    let lock = permissions::open(folder, &folder.join("setup.lock"))?;
    lock.lock()?;
    Ok(lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pragma(db: &Connection, name: &str) -> i64 {
        db.pragma_query_value(None, name, |row| row.get(0)).unwrap()
    }

    #[test]
    fn commits_and_checkpoints_ask_for_a_full_sync() {
        let folder = tempfile::tempdir().unwrap();

        let writer = open(folder.path()).unwrap();
        let reader = database::connect(&folder.path().join(DATABASE_FILE)).unwrap();

        assert_eq!(pragma(&writer, "synchronous"), 2);
        for connection in [&writer, &reader] {
            assert_eq!(pragma(connection, "fullfsync"), 1);
            assert_eq!(pragma(connection, "checkpoint_fullfsync"), 1);
        }
    }
}
