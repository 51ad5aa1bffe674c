//! Copies a remote skill into the project.
//!
//! An earlier copy is replaced only if it is provably unchanged, so that nobody's work is lost.

use std::path::Path;
use std::{fmt, fs, io};

use serde::Serialize;
use stipule_source::Files;
use walkdir::{DirEntry, WalkDir};

use super::address::Address;
use super::atomic::{StagedFolder, create_parent, write_error};
use super::client::AtSkills;
use super::git::short_commit;
use super::provenance::{self, Origin};
use super::{FOLDER, SOURCE_FILE};
use crate::{Error, Result};

/// A copy that has been saved into the project.
#[derive(Debug, Serialize)]
pub struct Saved {
    /// The address that was saved.
    pub address: String,
    /// The copy's folder, relative to the project.
    pub path: String,
    /// The commit that the copy was made from.
    pub commit: String,
    /// The copy's executable files. They are never run here, but an agent may be told to run them.
    pub executables: Vec<String>,
}

impl fmt::Display for Saved {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { address, path, .. } = self;
        let commit = short_commit(&self.commit);
        write!(formatter, "Saved `{address}` to `{path}`, at {commit}.")?;

        for file in &self.executables {
            write!(formatter, "\nIt has an executable file: {file}")?;
        }
        Ok(())
    }
}

impl AtSkills<'_> {
    /// Saves what a `gh:` address now refers to into the project's folder.
    pub fn save(&self, address: &Address) -> Result<Saved> {
        check_can_be_saved(address)?;

        // Locking is best effort, since not every platform can lock a folder.
        let _lock = self.lock_project();
        let folder = self
            .local_folder(address)
            .unwrap_or_else(|| Path::new(FOLDER).join(address.disk_path()));
        let conflict = |reason: String| conflict_error(&folder, &reason);

        let old_files = provenance::hash_files(self.files, &folder).map_err(conflict)?;
        provenance::verify_unchanged(self.files, &folder, &old_files).map_err(conflict)?;

        let cached = self.fetch(address)?;
        let destination = self.prepare_write(&folder)?;
        let origin = Origin {
            address: address.clone(),
            commit: cached.commit.clone(),
        };

        let parent = destination.parent().unwrap_or(&destination);
        let staged = StagedFolder::new_in(parent).map_err(write_error(&folder))?;
        let executables =
            write_copy(&cached.folder, &staged.path(), &origin).map_err(write_error(&folder))?;
        keep_links(&destination, &staged.path()).map_err(conflict)?;

        // The download may have taken minutes.
        if provenance::hash_files(self.files, &folder).map_err(conflict)? != old_files {
            return Err(conflict_error(&folder, "it was edited during the save"));
        }
        staged.replace(&destination).map_err(write_error(&folder))?;

        Ok(Saved {
            address: address.to_string(),
            path: Files::show(&folder),
            commit: origin.commit,
            executables,
        })
    }
}

fn check_can_be_saved(address: &Address) -> Result<()> {
    if address.is_on_hub() {
        return Err(Error::Failed(format!(
            "no hub is configured, so `{address}` cannot be saved"
        )));
    }
    if !address.is_on_github() {
        return Err(Error::Refused(format!(
            "`{address}` is a path in the project's own `{FOLDER}/`; only a `gh:` address can be \
             saved"
        )));
    }
    Ok(())
}

fn conflict_error(folder: &Path, reason: &str) -> Error {
    Error::Failed(format!(
        "conflict: {reason}, so nothing was changed. To save it again, first move or delete `{}`",
        folder.display()
    ))
}

/// Copies the regular files of a folder, and adds a `.source`. Returns the paths of the files that
/// are executable.
fn write_copy(from: &Path, to: &Path, origin: &Origin) -> io::Result<Vec<String>> {
    let entries = WalkDir::new(from)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| entry.file_name() != ".git" && entry.file_name() != SOURCE_FILE);

    let mut executables = Vec::new();
    for entry in entries {
        let entry = entry?;
        let path = entry.path().strip_prefix(from).unwrap_or(entry.path());

        if entry.file_type().is_dir() {
            fs::create_dir_all(to.join(path))?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), to.join(path))?;
            if is_executable(&entry)? {
                executables.push(Files::show(path));
            }
        }
    }

    fs::write(to.join(SOURCE_FILE), origin.to_source_file())?;
    Ok(executables)
}

#[cfg(unix)]
fn is_executable(entry: &DirEntry) -> io::Result<bool> {
    use std::os::unix::fs::MetadataExt;
    Ok(entry.metadata()?.mode() & 0o111 != 0)
}

#[cfg(not(unix))]
fn is_executable(_: &DirEntry) -> io::Result<bool> {
    Ok(false)
}

/// Carries the links of an old copy over to a new one. No link comes from upstream, so any link in
/// a copy is the user's own.
fn keep_links(old: &Path, new: &Path) -> Result<(), String> {
    for entry in WalkDir::new(old).into_iter().flatten() {
        if !entry.path_is_symlink() {
            continue;
        }

        let path = entry.path().strip_prefix(old).unwrap_or(entry.path());
        let new_link = new.join(path);
        let result = create_parent(&new_link).and_then(|()| fs::hard_link(entry.path(), &new_link));
        if let Err(error) = result {
            let path = path.display();
            return Err(format!("the link `{path}` in it cannot be kept ({error})"));
        }
    }
    Ok(())
}
