//! A client of the @skills protocol, whose whole state is files that other clients share.
//!
//! Resolving a skill runs none of its scripts.

mod address;
mod cache;
mod git;
mod resolved;
mod saving;
mod swap;
mod triggers;

use std::fs::File;
use std::path::{Path, PathBuf};

use stipule_contracts::Files;

pub use self::address::Address;
pub use self::resolved::{Content, Resolved};
pub use self::saving::Saved;
pub use self::triggers::{Resident, Trigger, Triggers};
use crate::{Error, Notice, Result, Tell};

pub const FOLDER: &str = ".atskills";
/// What any agent needs in order to follow the protocol.
pub const GUIDE: &str = include_str!("SKILLS.md");

pub struct AtSkills<'a> {
    pub files: &'a Files,
    /// Absent if the user has no home folder.
    pub cache: Option<PathBuf>,
    pub tell: Tell<'a>,
}

impl<'a> AtSkills<'a> {
    /// With the cache that the environment names.
    pub fn new(files: &'a Files, tell: Tell<'a>) -> Self {
        let variable = |name| {
            std::env::var_os(name)
                .filter(|value| !value.is_empty())
                .map(PathBuf::from)
        };
        let caches =
            || variable("XDG_CACHE_HOME").or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let cache = variable("ATSKILLS_CACHE").or_else(|| Some(caches()?.join("atskills")));
        Self {
            files,
            cache: cache.and_then(|cache| std::path::absolute(cache).ok()),
            tell,
        }
    }

    /// The project's own folder answers first, whatever the form of the address.
    pub fn resolve(&self, address: &Address) -> Result<Resolved> {
        let saved = self.saved_folder(address);
        if !address.is_fetched()
            || saved
                .as_ref()
                .is_some_and(|folder| self.is_whole_copy(folder))
        {
            return self.resolve_offline(address);
        }
        let remote = self
            .cached(address)
            .and_then(|copy| Resolved::read(self, address, &copy.folder, Some(copy.revision)));
        match (remote, saved) {
            (remote, None) => remote,
            (Ok(remote), Some(_)) => Ok(remote.overlaid(self.resolve_offline(address)?)),
            (Err(why), Some(_)) => {
                self.warn(format!(
                    "only the saved skills of `{address}` are given: {why}"
                ));
                self.resolve_offline(address)
            }
        }
    }

    /// Otherwise it only leads to the copies below it, and says nothing of their siblings.
    fn is_whole_copy(&self, folder: &Path) -> bool {
        self.saved_revision(folder).is_some()
            || self
                .skills_in(folder)
                .iter()
                .any(|file| file.parent() == Some(folder))
    }

    /// The same, from what is on this machine already.
    pub fn resolve_offline(&self, address: &Address) -> Result<Resolved> {
        if let Some(folder) = self.saved_folder(address) {
            return Resolved::read(self, address, &folder, self.saved_revision(&folder));
        }
        let cache = self
            .cache
            .as_ref()
            .filter(|_| address.is_fetched())
            .ok_or_else(|| self.absence(address))?;
        Resolved::read(
            self,
            address,
            &cache.join(address.disk_path()),
            cache::stamped_revision(cache, address),
        )
    }

    /// Relative to the project, and in whatever letter case it has on disk.
    fn saved_folder(&self, address: &Address) -> Option<PathBuf> {
        let step = |folders: Vec<PathBuf>, segment: &String| {
            let has_name = |path: &PathBuf| {
                path.file_name().is_some_and(|name| {
                    name.to_string_lossy().to_lowercase() == segment.to_lowercase()
                })
            };
            let mut found: Vec<_> = folders
                .iter()
                .flat_map(|folder| self.files.list(folder))
                .filter(has_name)
                .collect();
            found.sort_by_key(|path| !path.ends_with(segment));
            found
        };
        let folders = address
            .segments()
            .iter()
            .fold(vec![PathBuf::from(FOLDER)], step);
        folders
            .into_iter()
            .find(|folder| !self.skills_in(folder).is_empty())
    }

    /// The SKILL.md of each outermost skill at or below a folder.
    fn skills_in(&self, folder: &Path) -> Vec<PathBuf> {
        let mut walk = crate::skills::Walk::new(self.files.root());
        walk.enter(folder);
        walk.found
            .into_iter()
            .filter_map(|found| found.skill_file)
            .collect()
    }

    fn absence(&self, address: &Address) -> Error {
        let paths = self
            .local_skills()
            .into_iter()
            .map(|(address, _)| address.disk_path());
        let advice = stipule_contracts::suggest::closest(&address.disk_path(), paths)
            .map(|meant| format!("; did you mean `{meant}`?"));
        let place = format!("there is no skill at `{FOLDER}/{}`", address.disk_path());
        Error::Failed(match address.is_on_hub() {
            true => format!(
                "no hub is configured, so `{address}` can only be a saved copy, and {place}"
            ),
            false => format!(
                "`{address}` is not found: {place}{}",
                advice.unwrap_or_default()
            ),
        })
    }

    /// Each skill in the project's folder, with its SKILL.md.
    pub fn local_skills(&self) -> Vec<(Address, PathBuf)> {
        let addressed = |file: PathBuf| {
            Some((
                Address::of_folder(&Files::show(file.parent()?.strip_prefix(FOLDER).ok()?)),
                file,
            ))
        };
        self.skills_in(Path::new(FOLDER))
            .into_iter()
            .filter_map(addressed)
            .filter(|(address, _)| !address.segments().is_empty())
            .collect()
    }

    /// A place to write to. Its folders are made, and none of them may be a link out of the
    /// project.
    fn writable(&self, path: &Path) -> Result<PathBuf> {
        let whole = self.files.root().join(path);
        let nearest = whole
            .ancestors()
            .skip(1)
            .find(|folder| folder.symlink_metadata().is_ok())
            .and_then(|folder| folder.canonicalize().ok());
        if !nearest.is_some_and(|real| real.starts_with(self.files.root())) {
            return Err(Error::Failed(format!(
                "`{}` is behind a link that leaves the project, so nothing was written",
                path.display()
            )));
        }
        whole
            .parent()
            .map(std::fs::create_dir_all)
            .transpose()
            .map_err(cannot_write(path))?;
        Ok(whole)
    }

    /// While it is held, no other process of ours changes the project's folder.
    fn take_turn(&self) -> std::io::Result<File> {
        File::open(self.files.root()).and_then(|root| root.lock().map(|()| root))
    }

    pub(crate) fn note(&self, text: String) {
        (self.tell)(Notice::Note(text));
    }

    fn warn(&self, text: String) {
        (self.tell)(Notice::Warning(text));
    }
}

fn cannot_write(path: &Path) -> impl Fn(std::io::Error) -> Error {
    move |error| Error::Failed(format!("cannot write `{}`: {error}", path.display()))
}
