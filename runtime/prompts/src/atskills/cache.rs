//! The machine's copies of remote skills. Every use asks upstream whether a copy is still current.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use indexmap::{IndexMap, IndexSet};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::git::{Blob, Repository, is_commit};
use super::swap::{Draft, write_whole};
use super::{Address, AtSkills, cannot_write};
use crate::{Error, Result};

const MOST_SKILLS: usize = 128;
const MOST_SUGGESTIONS: usize = 6;

/// No other process of ours changes it while this lives.
pub(super) struct Copy {
    pub folder: PathBuf,
    pub revision: String,
    _lock: Option<File>,
}

impl AtSkills<'_> {
    pub(super) fn cached(&self, address: &Address) -> Result<Copy> {
        let cache = self.cache.as_ref().ok_or_else(|| {
            Error::Failed("there is no folder for the cache; set `ATSKILLS_CACHE`".to_owned())
        })?;
        let repository = Repository::new(address.repository().0).map_err(Error::Failed)?;
        let (head, folder) = (repository.head(), cache.join(address.disk_path()));
        let _lock = lock(cache).ok();
        let known =
            stamped_revision(cache, address).filter(|_| !self.skills_in(&folder).is_empty());
        let fetched = match head {
            Ok(head) if known.as_ref() == Some(&head) => Ok(head),
            Ok(head) => fetch(&repository, &head, address, cache)?.map(|()| {
                let earlier = known
                    .as_ref()
                    .map(|old| format!(", updated from {}", &old[..12]))
                    .unwrap_or_default();
                self.note(format!("fetched `{address}` at {}{earlier}", &head[..12]));
                head
            }),
            Err(why) => Err(why),
        };
        let revision = match (fetched, known) {
            (Ok(revision), _) => revision,
            (Err(why), Some(old)) => {
                (
                    self.warn(format!(
                        "`{address}` may be stale: this is the cached {}, since {why}",
                        &old[..12]
                    )),
                    old,
                )
                    .1
            }
            (Err(why), None) => {
                return Err(Error::Failed(format!(
                    "`{address}` cannot be fetched: {why}"
                )));
            }
        };
        Ok(Copy {
            folder,
            revision,
            _lock,
        })
    }
}

fn lock(cache: &Path) -> std::io::Result<File> {
    fs::create_dir_all(cache.join(".meta"))?;
    let file = File::create(cache.join(".meta/lock"))?;
    file.lock().map(|()| file)
}

fn stamp_file(cache: &Path, address: &Address) -> PathBuf {
    cache.join(".meta").join(format!(
        "{}.json",
        &hex::encode(Sha256::digest(address.to_string()))[..32]
    ))
}

/// A collection is fetched whole, so a later stamp of one above the address says what is there now.
pub(super) fn stamped_revision(cache: &Path, address: &Address) -> Option<String> {
    let stamp = |address: Address| {
        let file = stamp_file(cache, &address);
        let stamp: Value = serde_json::from_slice(&fs::read(&file).ok()?).ok()?;
        Some((
            file.metadata().ok()?.modified().ok()?,
            stamp["revision"]
                .as_str()
                .filter(|it| is_commit(it))?
                .to_owned(),
        ))
    };
    address
        .lineage()
        .filter_map(stamp)
        .max()
        .map(|(_, revision)| revision)
}

/// The inner error is a download's, after which an old copy may still serve.
fn fetch(
    repository: &Repository,
    head: &str,
    address: &Address,
    cache: &Path,
) -> Result<Result<(), String>> {
    let blobs = match repository.files(head, &address.repository().1) {
        Ok(blobs) => blobs,
        Err(why) => return Ok(Err(why)),
    };
    match &outermost_skills(&blobs)[..] {
        [] => {
            return Err(Error::Failed(format!(
                "`{address}` is not found: there is no SKILL.md at or below it, at {}",
                &head[..12]
            )));
        }
        skills => check_count(address, skills)?,
    }
    let draft = Draft::new(&cache.join(".meta")).map_err(cannot_write(cache))?;
    if let Err(why) = repository.download(&blobs, &draft.path()) {
        return Ok(Err(why));
    }
    let fetched_at = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let stamp = json!({"id": address.to_string(), "revision": head, "fetchedAt": fetched_at});
    let place = cache.join(address.disk_path());
    let swapped = draft
        .replace(&place)
        .and_then(|()| write_whole(&stamp_file(cache, address), &stamp.to_string()));
    swapped.map(Ok).map_err(cannot_write(&place))
}

fn outermost_skills(blobs: &[Blob]) -> Vec<String> {
    let folders = blobs.iter().map(|blob| Path::new(&blob.path));
    let all: IndexSet<_> = folders
        .filter(|path| {
            path.file_name()
                .is_some_and(|name| name.eq_ignore_ascii_case("SKILL.md"))
        })
        .filter_map(Path::parent)
        .collect();
    let outermost = all
        .iter()
        .filter(|folder| !folder.ancestors().skip(1).any(|above| all.contains(above)));
    outermost
        .map(|folder| stipule_contracts::Files::show(folder))
        .collect()
}

/// Refuses a menu that no model could use, and names the largest parts of it that would do.
pub(super) fn check_count(address: &Address, skills: &[String]) -> Result<()> {
    if skills.len() <= MOST_SKILLS {
        return Ok(());
    }
    let mut counts = IndexMap::<&str, usize>::new();
    for skill in skills {
        skill
            .match_indices('/')
            .map(|(at, _)| &skill[..at])
            .chain([skill.as_str()])
            .for_each(|path| *counts.entry(path).or_default() += 1);
    }
    let fits = |path: &str| counts.get(path).is_some_and(|&count| count <= MOST_SKILLS);
    let mut parts: Vec<_> = counts
        .iter()
        .filter(|(path, _)| {
            fits(path) && !path.rsplit_once('/').is_some_and(|(above, _)| fits(above))
        })
        .collect();
    parts.sort_by_key(|(_, count)| std::cmp::Reverse(**count));
    let lines: String = parts
        .iter()
        .take(MOST_SUGGESTIONS)
        .map(|(path, count)| format!("\n  {} ({count})", address.below(path)))
        .collect();
    Err(Error::Failed(format!(
        "`{address}` has {} skills, and at most {MOST_SKILLS} are taken at once. These parts of it fit:{lines}",
        skills.len()
    )))
}
