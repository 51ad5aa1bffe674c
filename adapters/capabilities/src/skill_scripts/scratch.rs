//! The folder that a script runs in, which lives for one call.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use super::SkillFiles;

/// A process that has just been killed may still finish making a file.
const MAX_REMOVAL_ATTEMPTS: usize = 3;

/// A private folder with a copy of a skill's files. Dropping it deletes the folder.
pub(super) struct Scratch {
    path: PathBuf,
}

impl Scratch {
    pub(super) fn with_files(files: &SkillFiles) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.prefix("stipule-script-");
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));

        let parent = std::env::temp_dir().canonicalize()?;
        let scratch = Self {
            path: builder.tempdir_in(parent)?.keep(),
        };
        fs::create_dir(scratch.skill_folder())?;
        fs::create_dir(scratch.temporary_folder())?;

        for (path, content) in files {
            let named = |error| io::Error::other(format!("`{path}`: {error}"));
            scratch.add(Path::new(path), content).map_err(named)?;
        }
        Ok(scratch)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns the copy of the skill's folder.
    pub(super) fn skill_folder(&self) -> PathBuf {
        self.path.join("skill")
    }

    /// Returns the folder for the script's temporary files and caches.
    pub(super) fn temporary_folder(&self) -> PathBuf {
        self.path.join("tmp")
    }

    fn add(&self, path: &Path, content: &[u8]) -> io::Result<()> {
        let mut steps = path.components();
        if !steps.all(|step| matches!(step, Component::Normal(_))) {
            return Err(io::Error::other("the path leaves the skill's folder"));
        }

        let path = self.skill_folder().join(path);
        if let Some(folder) = path.parent() {
            fs::create_dir_all(folder)?;
        }

        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        // A version does not store modes, and one script may start another.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o700);
        options.open(path)?.write_all(content)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        for _ in 0..MAX_REMOVAL_ATTEMPTS {
            if fs::remove_dir_all(&self.path).is_ok() || !self.path.exists() {
                return;
            }
            #[cfg(unix)]
            unlock_folders(&self.path);
        }
        tracing::warn!(path = %self.path.display(), "cannot delete a script's scratch folder");
    }
}

/// Opens the folders that a script has made without the rights to empty them.
#[cfg(unix)]
fn unlock_folders(root: &Path) {
    use std::os::unix::fs::PermissionsExt;

    let mut pending = vec![root.to_owned()];
    while let Some(folder) = pending.pop() {
        _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        let Ok(entries) = folder.read_dir() else {
            continue;
        };
        for entry in entries.flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                pending.push(entry.path());
            }
        }
    }
}
