//! Replaces files and folders atomically, so that a reader always finds a whole one.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use crate::Error;

/// A new folder that is being filled. If it is dropped, nothing has changed.
pub(super) struct StagedFolder {
    scratch: TempDir,
}

impl StagedFolder {
    /// Creates an empty folder under `parent`, which must be on the same file system as the
    /// folder's destination.
    pub(super) fn new_in(parent: &Path) -> io::Result<Self> {
        let staged = Self {
            scratch: scratch_folder(parent)?,
        };
        fs::create_dir(staged.path())?;
        Ok(staged)
    }

    /// Returns the path to put the new files under.
    pub(super) fn path(&self) -> PathBuf {
        self.scratch.path().join("new")
    }

    /// Moves the folder to `destination`, and deletes whatever was there.
    pub(super) fn replace(self, destination: &Path) -> io::Result<()> {
        create_parent(destination)?;
        if destination.symlink_metadata().is_err() {
            return fs::rename(self.path(), destination);
        }

        #[cfg(any(target_os = "linux", target_os = "macos"))]
        {
            use rustix::fs::{CWD, RenameFlags, renameat_with};
            if renameat_with(CWD, self.path(), CWD, destination, RenameFlags::EXCHANGE).is_ok() {
                return Ok(());
            }
        }

        // Without an atomic exchange, the old folder is moved aside, and put back on failure.
        let backup = self.scratch.path().join("old");
        fs::rename(destination, &backup)?;
        if let Err(error) = fs::rename(self.path(), destination) {
            _ = fs::rename(&backup, destination);
            return Err(error);
        }
        Ok(())
    }
}

/// Writes a file under another name, syncs it, and then renames it to `path`.
pub(super) fn write_file(path: &Path, text: &str) -> io::Result<()> {
    let scratch = scratch_folder(path.parent().unwrap_or(path))?;
    let staged = scratch.path().join("new");

    let mut file = File::create_new(&staged)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(staged, path)
}

/// Creates the folders above a path.
pub(super) fn create_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(parent) => fs::create_dir_all(parent),
        None => Ok(()),
    }
}

/// Returns a function that reports an I/O error as a failure to write `path`.
pub(super) fn write_error(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Failed(format!("cannot write `{}`: {error}", path.display()))
}

/// Creates a temporary folder whose name keeps the search for skills out of it.
fn scratch_folder(parent: &Path) -> io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix(".stipule-")
        .tempdir_in(parent)
}
