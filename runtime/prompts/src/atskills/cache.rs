//! Keeps this machine's copies of remote skills. Every use asks upstream whether a copy is still
//! current.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use indexmap::IndexSet;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use stipule_source::Files;

use super::address::Address;
use super::atomic::{self, StagedFolder, write_error};
use super::collection::check_size;
use super::git::{Blob, Repository, is_commit, short_commit};
use super::revision::{self, Revision, RevisionError};
use crate::skills::skill_files_in;
use crate::{Error, Notice, Notify, Result};

/// This folder of the cache holds its lock, and a stamp for each address that was fetched.
const META_FOLDER: &str = ".meta";
/// A stamp's file is named by this many hex digits of its address's digest.
const STAMP_NAME_LENGTH: usize = 32;

/// A copy in the cache. No other stipule process changes it while this value lives.
pub(super) struct CachedCopy {
    /// The copy's folder.
    pub folder: PathBuf,
    /// The commit that the copy was made from.
    pub commit: String,
    _lock: Option<File>,
}

/// The reason why a copy could not be brought up to date.
enum UpdateError {
    /// Git failed for this reason, so an old copy may still serve.
    Unavailable(String),
    /// What upstream has cannot be used, or cannot be stored.
    Fatal(Error),
}

impl From<Error> for UpdateError {
    fn from(error: Error) -> Self {
        Self::Fatal(error)
    }
}

/// Returns the cache's folder as the environment names it, or `None` without a home folder.
pub(super) fn default_folder() -> Option<PathBuf> {
    let folder = if let Some(folder) = path_variable("ATSKILLS_CACHE") {
        folder
    } else if let Some(caches) = path_variable("XDG_CACHE_HOME") {
        caches.join("atskills")
    } else {
        std::env::home_dir()?.join(".cache").join("atskills")
    };
    std::path::absolute(folder).ok()
}

fn path_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .filter(|value| !value.is_empty())
        .map(PathBuf::from)
}

/// Brings the copy of a `gh:` address up to date. If upstream cannot be reached, an old copy is
/// returned with a warning.
pub(super) fn refresh(
    cache: &Path,
    address: &Address,
    files: &Files,
    notify: Notify<'_>,
) -> Result<CachedCopy> {
    let repository = Repository::new(address.repository_url()).map_err(Error::Failed)?;
    let known_commit = cached_commit(cache, address);
    let revision = revision::find(&repository, address, known_commit.as_deref(), notify);

    let lock = lock(cache).ok();
    let folder = cache.join(address.disk_path());
    let mut old_commit = cached_commit(cache, address);
    if old_commit.is_some() && skill_files_in(files, &folder).is_empty() {
        old_commit = None;
    }

    let update = match revision {
        Ok(revision) if old_commit.as_ref() == Some(&revision.commit) => Ok(revision.commit),
        Ok(revision) => download(&repository, &revision, address, cache).map(|()| revision.commit),
        Err(RevisionError::Unavailable(reason)) => Err(UpdateError::Unavailable(reason)),
        Err(RevisionError::BadRef(reason)) => return Err(fetch_error(address, &reason)),
    };
    let commit = match update {
        Ok(commit) => {
            if old_commit.as_ref() != Some(&commit) {
                notify(fetched_note(address, &commit, old_commit.as_deref()));
            }
            commit
        }
        Err(UpdateError::Unavailable(reason)) => fall_back(address, old_commit, &reason, notify)?,
        Err(UpdateError::Fatal(error)) => return Err(error),
    };

    Ok(CachedCopy {
        folder,
        commit,
        _lock: lock,
    })
}

fn fetched_note(address: &Address, commit: &str, old_commit: Option<&str>) -> Notice {
    let mut text = format!("fetched `{address}` at {}", short_commit(commit));
    if let Some(old_commit) = old_commit {
        text += &format!(", updated from {}", short_commit(old_commit));
    }
    Notice::Note(text)
}

/// Returns the commit of the old copy with a warning, or fails if there is no such copy.
fn fall_back(
    address: &Address,
    old_commit: Option<String>,
    reason: &str,
    notify: Notify<'_>,
) -> Result<String> {
    let Some(commit) = old_commit else {
        return Err(fetch_error(address, reason));
    };

    let mut copy = short_commit(&commit).to_owned();
    if address.presumed_default().is_some() {
        copy += " of the default branch";
    }
    notify(Notice::Warning(format!(
        "`{address}` may be stale: this is the cached {copy}, since {reason}"
    )));
    Ok(commit)
}

fn fetch_error(address: &Address, reason: &str) -> Error {
    Error::Failed(format!("`{address}` cannot be fetched: {reason}"))
}

/// Replaces the copy of an address with what `revision` holds, and stamps it.
fn download(
    repository: &Repository,
    revision: &Revision,
    address: &Address,
    cache: &Path,
) -> Result<(), UpdateError> {
    let Revision { commit, path } = revision;
    let blobs = repository
        .list_files(commit, path)
        .map_err(UpdateError::Unavailable)?;

    let skill_paths = outermost_skills(&blobs);
    if skill_paths.is_empty() {
        return Err(UpdateError::Fatal(Error::Failed(format!(
            "`{address}` is not found: there is no SKILL.md at or below it, at {}",
            short_commit(commit)
        ))));
    }
    check_size(address, &skill_paths)?;

    let staged = StagedFolder::new_in(&cache.join(META_FOLDER)).map_err(write_error(cache))?;
    repository
        .download(&blobs, &staged.path())
        .map_err(UpdateError::Unavailable)?;

    let folder = cache.join(address.disk_path());
    staged.replace(&folder).map_err(write_error(&folder))?;
    write_stamp(cache, address, commit).map_err(write_error(&folder))?;
    Ok(())
}

/// Returns the path of each folder that has a SKILL.md, and is not inside another such folder.
fn outermost_skills(blobs: &[Blob]) -> Vec<String> {
    let mut skills = IndexSet::new();
    for blob in blobs {
        let path = Path::new(&blob.path);
        if let Some(name) = path.file_name()
            && name.eq_ignore_ascii_case("SKILL.md")
            && let Some(folder) = path.parent()
        {
            skills.insert(folder);
        }
    }

    let mut outermost = Vec::new();
    for folder in &skills {
        let mut ancestors = folder.ancestors().skip(1);
        if !ancestors.any(|ancestor| skills.contains(ancestor)) {
            outermost.push(Files::show(folder));
        }
    }
    outermost
}

fn lock(cache: &Path) -> io::Result<File> {
    let meta = cache.join(META_FOLDER);
    fs::create_dir_all(&meta)?;

    let file = File::create(meta.join("lock"))?;
    file.lock()?;
    Ok(file)
}

/// Returns the commit that the cache holds for an address. A collection is fetched whole, so the
/// latest stamp of the address or of one above it says what is there now.
pub(super) fn cached_commit(cache: &Path, address: &Address) -> Option<String> {
    let latest = address
        .ancestors()
        .filter_map(|address| read_stamp(cache, &address))
        .max()?;
    Some(latest.commit)
}

/// The record of one fetch. Stamps are ordered by their time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Stamp {
    written_at: SystemTime,
    commit: String,
}

fn read_stamp(cache: &Path, address: &Address) -> Option<Stamp> {
    let path = stamp_path(cache, address);
    let document: Value = serde_json::from_slice(&fs::read(&path).ok()?).ok()?;

    let commit = document["revision"].as_str()?;
    if !is_commit(commit) {
        return None;
    }
    Some(Stamp {
        written_at: path.metadata().ok()?.modified().ok()?,
        commit: commit.to_owned(),
    })
}

fn write_stamp(cache: &Path, address: &Address, commit: &str) -> io::Result<()> {
    let document = json!({
        "id": address.to_string(),
        "revision": commit,
        "fetchedAt": humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
    });
    atomic::write_file(&stamp_path(cache, address), &document.to_string())
}

fn stamp_path(cache: &Path, address: &Address) -> PathBuf {
    let digest = hex::encode(Sha256::digest(address.to_string()));
    let name = format!("{}.json", &digest[..STAMP_NAME_LENGTH]);
    cache.join(META_FOLDER).join(name)
}
