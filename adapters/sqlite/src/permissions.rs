//! Making the store's files private, also in a folder that belongs to somebody else, such as a
//! mounted volume.

use std::fs::{self, File, OpenOptions};
use std::io;
#[cfg(unix)]
use std::os::unix::fs::{
    DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown, lchown,
};
use std::path::Path;

use crate::DATABASE_FILE;

/// Opens or creates a file in the store's folder.
///
/// A new file is for its owner alone. Once there is a database, it gets that one's owner and
/// permissions instead, as SQLite's own files do, so that a command under `sudo` does not lock the
/// store's owner out.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn open(store_folder: &Path, path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    options.write(true);
    #[cfg(unix)]
    options.mode(0o600);

    let file = match options.clone().create_new(true).open(path) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return options.open(path),
        created => created?,
    };

    // Only root can give a file away, and some file systems have no owners or permissions.
    #[cfg(unix)]
    if let Ok(database) = store_folder.join(DATABASE_FILE).metadata() {
        _ = fchown(&file, Some(database.uid()), Some(database.gid()));
        _ = file.set_permissions(database.permissions());
    }
    Ok(file)
}

/// Creates a folder in the store's folder, for those who may use the database.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn create_folder(store_folder: &Path, path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let mut builder = fs::DirBuilder::new();
    builder.recursive(true);

    #[cfg(unix)]
    if let Ok(database) = store_folder.join(DATABASE_FILE).metadata() {
        // Whoever may read the database may also enter the folder.
        let may_enter = (database.mode() & 0o444) >> 2;
        let mode = (database.mode() & 0o666) | may_enter;
        builder.mode(mode).create(path)?;
        _ = lchown(path, Some(database.uid()), Some(database.gid()));
        return Ok(());
    }
    builder.create(path)
}

/// Closes a folder to other users, if it belongs to whoever owns the file. Another user's folder
/// stays as it is.
#[cfg_attr(not(unix), expect(unused_variables))]
pub(crate) fn restrict_own_folder(folder: &Path, own_file: &File) -> io::Result<()> {
    #[cfg(unix)]
    if folder.metadata()?.uid() == own_file.metadata()?.uid() {
        // The files are private by themselves, so a volume that refuses this is no obstacle.
        _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
    }
    Ok(())
}
