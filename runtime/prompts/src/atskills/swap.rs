//! Putting a new folder or file in an old one's place, so that there is always a whole one.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::TempDir;

/// A folder that is being filled. If it is dropped, nothing has changed.
pub(super) struct Draft(TempDir);

impl Draft {
    /// `beside` is on the same file system as its final place.
    pub(super) fn new(beside: &Path) -> io::Result<Self> {
        let draft = Self(
            tempfile::Builder::new()
                .prefix(".stipule-")
                .tempdir_in(beside)?,
        );
        fs::create_dir(draft.path()).map(|()| draft)
    }

    pub(super) fn path(&self) -> PathBuf {
        self.0.path().join("new")
    }

    pub(super) fn replace(self, place: &Path) -> io::Result<()> {
        place.parent().map(fs::create_dir_all).transpose()?;
        if place.symlink_metadata().is_err() {
            return fs::rename(self.path(), place);
        }
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        {
            use rustix::fs::{CWD, RenameFlags, renameat_with};
            if renameat_with(CWD, self.path(), CWD, place, RenameFlags::EXCHANGE).is_ok() {
                return Ok(());
            }
        }
        let old = self.0.path().join("old");
        fs::rename(place, &old)?;
        fs::rename(self.path(), place).inspect_err(|_| _ = fs::rename(&old, place))
    }
}

pub(super) fn write_whole(path: &Path, text: &str) -> io::Result<()> {
    let folder = tempfile::Builder::new()
        .prefix(".stipule-")
        .tempdir_in(path.parent().unwrap_or(path))?;
    let draft = folder.path().join("new");
    let mut file = fs::File::create_new(&draft)?;
    file.write_all(text.as_bytes())
        .and_then(|()| file.sync_all())?;
    fs::rename(draft, path)
}
