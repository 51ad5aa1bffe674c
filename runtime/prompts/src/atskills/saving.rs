//! Copying a remote skill into the project. A copy is replaced only if it is provably nobody's
//! work.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::Serialize;
use sha1::{Digest, Sha1};
use stipule_contracts::Files;
use walkdir::{DirEntry, WalkDir};

use super::git::{Repository, is_commit};
use super::swap::Draft;
use super::{Address, AtSkills, FOLDER, cannot_write};
use crate::{Error, Result};

const STAMP: &str = ".source";

#[derive(Debug, Serialize)]
pub struct Saved {
    pub address: String,
    pub path: String,
    pub commit: String,
    /// They are never run here, but an agent may be told to.
    pub executables: Vec<String>,
}

impl fmt::Display for Saved {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "Saved `{}` to `{}`, at {}.",
            self.address,
            self.path,
            &self.commit[..12]
        )?;
        self.executables
            .iter()
            .try_for_each(|file| write!(f, "\nIt has an executable file: {file}"))
    }
}

impl AtSkills<'_> {
    pub fn save(&self, address: &Address) -> Result<Saved> {
        if address.is_on_hub() {
            return Err(Error::Failed(format!(
                "no hub is configured, so `{address}` cannot be saved"
            )));
        } else if !address.is_fetched() {
            return Err(Error::Refused(format!(
                "`{address}` is a path in the project's own `{FOLDER}/`; only a `gh:` address can be saved"
            )));
        }
        let _turn = self.take_turn();
        let folder = self
            .saved_folder(address)
            .unwrap_or_else(|| Path::new(FOLDER).join(address.disk_path()));
        let conflict = |why| {
            Error::Failed(format!(
                "conflict: {why}, so nothing was changed. To save anew, move `{}` away first",
                folder.display()
            ))
        };
        let before = self.fingerprint(&folder).map_err(conflict)?;
        self.verify(&folder, &before).map_err(conflict)?;
        let (copy, place) = (self.cached(address)?, self.writable(&folder)?);
        let day = humantime::format_rfc3339(SystemTime::now()).to_string();
        let stamp = format!("{address}\n{} rev:{}\n", &day[..10], copy.revision);
        let draft = Draft::new(place.parent().unwrap_or(&place)).map_err(cannot_write(&folder))?;
        let executables = duplicate(&copy.folder, &draft.path()).map_err(cannot_write(&folder))?;
        fs::write(draft.path().join(STAMP), stamp).map_err(cannot_write(&folder))?;
        keep_links(&place, &draft.path()).map_err(conflict)?;
        // The download may have taken minutes.
        if self.fingerprint(&folder).map_err(conflict)? != before {
            return Err(conflict("it was edited meanwhile".to_owned()));
        }
        draft.replace(&place).map_err(cannot_write(&folder))?;
        Ok(Saved {
            address: address.to_string(),
            path: Files::show(&folder),
            commit: copy.revision,
            executables,
        })
    }

    /// The commit that a folder, or a collection above it, was saved from.
    pub(super) fn saved_revision(&self, folder: &Path) -> Option<String> {
        self.origin(folder).map(|(_, commit)| commit)
    }

    /// A folder's own address and commit, by the nearest `.source` at or above it.
    fn origin(&self, folder: &Path) -> Option<(Address, String)> {
        folder
            .ancestors()
            .take_while(|above| above.starts_with(FOLDER))
            .find_map(|above| {
                let (address, commit) = self.stamp(above)?;
                Some((
                    address.below(&Files::show(folder.strip_prefix(above).ok()?)),
                    commit,
                ))
            })
    }

    fn stamp(&self, folder: &Path) -> Option<(Address, String)> {
        let source = self.files.read(&folder.join(STAMP)).ok()?;
        let mut lines = source.text().lines().filter(|line| !line.trim().is_empty());
        let (address, commit) = (
            lines.next()?.parse().ok().filter(Address::is_fetched)?,
            lines.next()?.split_once("rev:")?.1.trim(),
        );
        is_commit(commit).then(|| (address, commit.to_owned()))
    }

    /// Each file under a folder, with the id that git gives its bytes. Links are left out.
    fn fingerprint(&self, folder: &Path) -> Result<BTreeMap<PathBuf, String>, String> {
        let (root, mut ids) = (self.files.root(), BTreeMap::new());
        match root.join(folder).symlink_metadata() {
            Err(_) => return Ok(ids),
            Ok(found) if !found.is_dir() => {
                return Err(format!("`{}` is a file or a link", folder.display()));
            }
            Ok(_) => {}
        }
        for entry in WalkDir::new(root.join(folder)) {
            let entry = entry.map_err(|error| error.to_string())?;
            if entry.file_type().is_file() {
                let bytes = fs::read(entry.path()).map_err(|error| {
                    format!("`{}` cannot be read: {error}", entry.path().display())
                })?;
                let id = Sha1::new_with_prefix(format!("blob {}\0", bytes.len()))
                    .chain_update(bytes)
                    .finalize();
                ids.insert(
                    entry
                        .path()
                        .strip_prefix(root)
                        .unwrap_or(entry.path())
                        .to_owned(),
                    hex::encode(id),
                );
            }
        }
        Ok(ids)
    }

    /// Each file belongs to the nearest `.source` above it, and must be just what that commit
    /// holds.
    fn verify(&self, folder: &Path, ids: &BTreeMap<PathBuf, String>) -> Result<(), String> {
        let stamped = ids
            .keys()
            .filter(|file| file.ends_with(STAMP))
            .filter_map(|file| file.parent());
        let mut copies = BTreeMap::new();
        for saved in stamped {
            let nameless = || {
                format!(
                    "`{}` names no address and commit",
                    saved.join(STAMP).display()
                )
            };
            copies.insert(saved, self.stamp(saved).ok_or_else(nameless)?);
        }
        copies.extend(
            self.origin(folder)
                .filter(|_| !ids.is_empty())
                .map(|origin| (folder, origin)),
        );
        let owner = |file: &Path| {
            file.ancestors()
                .skip(1)
                .find(|it| copies.contains_key(it))
                .map(Path::to_owned)
        };
        let mut expected = BTreeMap::new();
        for (&saved, (address, commit)) in &copies {
            let (url, path) = address.repository();
            let blobs = Repository::new(url).and_then(|repository| repository.files(commit, &path));
            let blobs = blobs.map_err(|why| {
                format!(
                    "`{}` cannot be compared with the commit that it was saved from ({why})",
                    saved.display()
                )
            })?;
            let files = blobs
                .into_iter()
                .map(|blob| (saved.join(blob.path), blob.id));
            expected.extend(files.filter(|(file, _)| owner(file).as_deref() == Some(saved)));
        }
        for (file, id) in ids.iter().filter(|(file, _)| !file.ends_with(STAMP)) {
            let why = match (expected.remove(file), owner(file)) {
                (Some(held), _) if held == *id => continue,
                (Some(_), _) => "has been edited",
                (None, Some(_)) => "has been added",
                (None, None) => "has no `.source` to say where it came from",
            };
            return Err(format!("`{}` {why}", file.display()));
        }
        expected.keys().next().map_or(Ok(()), |file| {
            Err(format!("`{}` has been removed", file.display()))
        })
    }
}

/// Copies regular files, and gives the paths of those that are executable.
fn duplicate(from: &Path, to: &Path) -> std::io::Result<Vec<String>> {
    let mut executables = Vec::new();
    let is_content = |entry: &DirEntry| entry.file_name() != ".git" && entry.file_name() != STAMP;
    for entry in WalkDir::new(from)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_content)
    {
        let entry = entry?;
        let path = entry.path().strip_prefix(from).unwrap_or(entry.path());
        if entry.file_type().is_dir() {
            fs::create_dir_all(to.join(path))?;
        } else if entry.file_type().is_file() {
            fs::copy(entry.path(), to.join(path))?;
            #[cfg(unix)]
            if std::os::unix::fs::MetadataExt::mode(&entry.metadata()?) & 0o111 != 0 {
                executables.push(Files::show(path));
            }
        }
    }
    Ok(executables)
}

/// No link comes from upstream, so any in a copy is the user's own.
fn keep_links(old: &Path, new: &Path) -> Result<(), String> {
    for link in WalkDir::new(old)
        .into_iter()
        .flatten()
        .filter(DirEntry::path_is_symlink)
    {
        let path = link.path().strip_prefix(old).unwrap_or(link.path());
        let kept = new.join(path);
        let linked = kept
            .parent()
            .map(fs::create_dir_all)
            .transpose()
            .and_then(|_| fs::hard_link(link.path(), &kept));
        linked.map_err(|error| {
            format!(
                "the link `{}` in it cannot be kept ({error})",
                path.display()
            )
        })?;
    }
    Ok(())
}
