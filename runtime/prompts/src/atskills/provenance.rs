//! Records where a saved copy came from, and proves that nobody has changed it since.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use sha1::{Digest, Sha1};
use stipule_source::Files;
use walkdir::WalkDir;

use super::address::Address;
use super::git::{Blob, Repository, is_commit};
use super::{FOLDER, SOURCE_FILE, revision};

/// The git blob id of each of some files, by their paths in the project.
pub(super) type BlobIds = BTreeMap<PathBuf, String>;

/// The saved copies in a folder, by their own folders.
type Copies<'a> = BTreeMap<&'a Path, Origin>;

/// The remote address and the commit that a folder was saved from.
pub(super) struct Origin {
    /// The folder's address on GitHub.
    pub address: Address,
    /// The full id of the commit.
    pub commit: String,
}

impl Origin {
    /// Returns the text of a `.source` file that is written today.
    pub(super) fn to_source_file(&self) -> String {
        let now = humantime::format_rfc3339(SystemTime::now()).to_string();
        let date = &now[.."YYYY-MM-DD".len()];
        format!("{}\n{date} rev:{}\n", self.address, self.commit)
    }

    /// Asks the repository which files the folder had at the commit.
    fn list_files(&self) -> Result<Vec<Blob>, String> {
        let repository = Repository::new(self.address.repository_url())?;
        let path = revision::path_of_copy(&repository, &self.address, &self.commit)
            .map_err(|error| error.to_string())?;
        repository.list_files(&self.commit, &path)
    }

    /// Reads the `.source` file in a folder, if it has a well-formed one.
    fn read(files: &Files, folder: &Path) -> Option<Self> {
        let source = files.read(&folder.join(SOURCE_FILE)).ok()?;
        let mut lines = source.text().lines().filter(|line| !line.trim().is_empty());

        let address: Address = lines.next()?.parse().ok()?;
        let (_, commit) = lines.next()?.split_once("rev:")?;
        let commit = commit.trim().to_owned();
        if !address.is_on_github() || !is_commit(&commit) {
            return None;
        }
        Some(Self { address, commit })
    }
}

/// Finds a folder's origin from the nearest `.source` at or above it.
pub(super) fn find(files: &Files, folder: &Path) -> Option<Origin> {
    for ancestor in folder.ancestors() {
        if !ancestor.starts_with(FOLDER) {
            break;
        }
        if let Some(origin) = Origin::read(files, ancestor) {
            let path = Files::show(folder.strip_prefix(ancestor).ok()?);
            return Some(Origin {
                address: origin.address.join(&path),
                commit: origin.commit,
            });
        }
    }
    None
}

/// Hashes each file under a folder as git would. Links are left out, and a missing folder is empty.
pub(super) fn hash_files(files: &Files, folder: &Path) -> Result<BlobIds, String> {
    let root = files.root();
    let absolute = root.join(folder);

    let mut ids = BlobIds::new();
    let Ok(metadata) = absolute.symlink_metadata() else {
        return Ok(ids);
    };
    if !metadata.is_dir() {
        return Err(format!("`{}` is a file or a link", folder.display()));
    }

    for entry in WalkDir::new(absolute) {
        let entry = entry.map_err(|error| error.to_string())?;
        if !entry.file_type().is_file() {
            continue;
        }

        let path = entry.path();
        let bytes = fs::read(path)
            .map_err(|error| format!("`{}` cannot be read: {error}", path.display()))?;
        let relative = path.strip_prefix(root).unwrap_or(path);
        ids.insert(relative.to_owned(), blob_id(&bytes));
    }
    Ok(ids)
}

fn blob_id(bytes: &[u8]) -> String {
    let mut hasher = Sha1::new();
    hasher.update(format!("blob {}\0", bytes.len()));
    hasher.update(bytes);
    hex::encode(hasher.finalize())
}

/// Checks that the files under a folder are exactly what was saved. Each file belongs to the
/// nearest `.source` above it, and is compared with that commit. The error names a difference.
pub(super) fn verify_unchanged(files: &Files, folder: &Path, ids: &BlobIds) -> Result<(), String> {
    let copies = find_copies(files, folder, ids)?;
    let mut expected = upstream_ids(&copies)?;

    for (file, id) in ids {
        if file.ends_with(SOURCE_FILE) {
            continue;
        }
        let difference = match expected.remove(file) {
            Some(expected_id) if expected_id == *id => continue,
            Some(_) => "has been edited",
            None if owning_copy(&copies, file).is_some() => "has been added",
            None => "has no `.source` file that records where it came from",
        };
        return Err(format!("`{}` {difference}", file.display()));
    }

    match expected.keys().next() {
        Some(file) => Err(format!("`{}` has been removed", file.display())),
        None => Ok(()),
    }
}

fn find_copies<'a>(
    files: &Files,
    folder: &'a Path,
    ids: &'a BlobIds,
) -> Result<Copies<'a>, String> {
    let mut copies = Copies::new();

    for file in ids.keys() {
        if file.ends_with(SOURCE_FILE)
            && let Some(copy) = file.parent()
        {
            let Some(origin) = Origin::read(files, copy) else {
                return Err(format!(
                    "`{}` does not contain an address and a commit",
                    file.display()
                ));
            };
            copies.insert(copy, origin);
        }
    }

    // The folder may be part of a collection that was saved above it.
    if !ids.is_empty()
        && let Some(origin) = find(files, folder)
    {
        copies.insert(folder, origin);
    }
    Ok(copies)
}

/// Asks each copy's repository which files the copy should have.
fn upstream_ids(copies: &Copies<'_>) -> Result<BlobIds, String> {
    let mut ids = BlobIds::new();

    for (&copy, origin) in copies {
        let blobs = origin.list_files().map_err(|reason| {
            format!(
                "`{}` cannot be compared with the commit that it was saved from ({reason})",
                copy.display()
            )
        })?;

        for blob in blobs {
            let file = copy.join(blob.path);
            if owning_copy(copies, &file) == Some(copy) {
                ids.insert(file, blob.id);
            }
        }
    }
    Ok(ids)
}

/// Returns the innermost copy that a file is in.
fn owning_copy<'a>(copies: &Copies<'_>, file: &'a Path) -> Option<&'a Path> {
    file.ancestors()
        .skip(1)
        .find(|folder| copies.contains_key(folder))
}
