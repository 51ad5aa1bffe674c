//! The client itself, which resolves an address from the project's folder or from the cache.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use stipule_source::{Files, suggest};

use super::address::Address;
use super::atomic::{create_parent, write_error};
use super::collection::check_size;
use super::resolved::{Content, Resolved};
use super::{FOLDER, cache, provenance};
use crate::skills::{SkillFile, bundled_files, skill_files_in};
use crate::{Error, Notice, Notify, Result};

/// The @skills client of one project.
pub struct AtSkills<'a> {
    /// The project's files.
    pub files: &'a Files,
    /// The folder of this machine's cache. It is `None` if the user has no home folder.
    pub cache: Option<PathBuf>,
    /// Receives the notes and warnings.
    pub notify: Notify<'a>,
}

impl<'a> AtSkills<'a> {
    /// Creates a client with the cache that the environment names.
    pub fn new(files: &'a Files, notify: Notify<'a>) -> Self {
        Self {
            files,
            cache: cache::default_folder(),
            notify,
        }
    }

    /// Reads the skill or the collection at an address, and fetches it if necessary. A copy in the
    /// project's own folder comes first, whatever the form of the address.
    pub fn resolve(&self, address: &Address) -> Result<Resolved> {
        if !address.is_on_github() {
            return self.resolve_offline(address);
        }
        let Some(folder) = self.local_folder(address) else {
            return self.resolve_remote(address);
        };
        if self.is_complete_copy(&folder) {
            return self.resolve_offline(address);
        }

        // Only some skills of the collection are saved.
        match self.resolve_remote(address) {
            Ok(remote) => Ok(remote.overlay(self.resolve_offline(address)?)),
            Err(error) => {
                self.warn(format!(
                    "only the saved skills of `{address}` are used: {error}"
                ));
                self.resolve_offline(address)
            }
        }
    }

    /// Resolves an address from what is on this machine already.
    pub fn resolve_offline(&self, address: &Address) -> Result<Resolved> {
        if let Some(folder) = self.local_folder(address) {
            let commit = provenance::find(self.files, &folder).map(|origin| origin.commit);
            return self.read_folder(address, &folder, commit);
        }

        match &self.cache {
            Some(cache) if address.is_on_github() => {
                let folder = cache.join(address.disk_path());
                self.read_folder(address, &folder, cache::cached_commit(cache, address))
            }
            _ => Err(self.not_found_error(address)),
        }
    }

    /// Returns the address and the SKILL.md of each skill in the project's folder.
    pub fn local_skills(&self) -> Vec<(Address, PathBuf)> {
        let mut skills = Vec::new();
        for file in skill_files_in(self.files, Path::new(FOLDER)) {
            if let Some(folder) = file.parent()
                && let Ok(path) = folder.strip_prefix(FOLDER)
            {
                let address = Address::local(&Files::show(path));
                if !address.segments().is_empty() {
                    skills.push((address, file));
                }
            }
        }
        skills
    }

    fn resolve_remote(&self, address: &Address) -> Result<Resolved> {
        let copy = self.fetch(address)?;
        self.read_folder(address, &copy.folder, Some(copy.commit))
    }

    /// Brings the cache's copy of a remote address up to date.
    pub(super) fn fetch(&self, address: &Address) -> Result<cache::CachedCopy> {
        let Some(cache) = &self.cache else {
            let message = "there is no folder for the cache; set `ATSKILLS_CACHE`";
            return Err(Error::Failed(message.to_owned()));
        };
        cache::refresh(cache, address, self.files, self.notify)
    }

    /// Returns whether a folder is a skill or a saved collection. Otherwise it only leads to the
    /// copies below it, and says nothing about their siblings.
    fn is_complete_copy(&self, folder: &Path) -> bool {
        if provenance::find(self.files, folder).is_some() {
            return true;
        }
        skill_files_in(self.files, folder)
            .iter()
            .any(|file| file.parent() == Some(folder))
    }

    /// Finds the project's folder for an address, if it has any skill. The path is relative to the
    /// project, and in whatever letter case it has on disk.
    pub(super) fn local_folder(&self, address: &Address) -> Option<PathBuf> {
        let mut candidates = vec![PathBuf::from(FOLDER)];
        for segment in address.segments() {
            candidates = self.children_named(&candidates, segment);
        }
        candidates
            .into_iter()
            .find(|folder| !skill_files_in(self.files, folder).is_empty())
    }

    /// Returns the entries of `folders` that have this name in any letter case, exact matches
    /// first.
    fn children_named(&self, folders: &[PathBuf], name: &str) -> Vec<PathBuf> {
        let wanted = name.to_lowercase();

        let mut children = Vec::new();
        for folder in folders {
            for child in self.files.list(folder) {
                if let Some(child_name) = child.file_name()
                    && child_name.to_string_lossy().to_lowercase() == wanted
                {
                    children.push(child);
                }
            }
        }
        children.sort_by_key(|child| !child.ends_with(name));
        children
    }

    /// Reads the one skill that a folder is, or else the skills below it.
    fn read_folder(
        &self,
        address: &Address,
        folder: &Path,
        commit: Option<String>,
    ) -> Result<Resolved> {
        let skill_files = skill_files_in(self.files, folder);
        let paths: Vec<_> = skill_files
            .iter()
            .map(|file| skill_path_within(folder, file))
            .collect();
        check_size(address, &paths)?;

        let content = match skill_files.as_slice() {
            [] => return Err(self.not_found_error(address)),
            [file] if paths[0].is_empty() => self.read_skill(folder, file)?,
            _ => self.read_menu(address, &skill_files, &paths),
        };
        Ok(Resolved {
            address: address.clone(),
            folder: folder.to_owned(),
            commit,
            content,
        })
    }

    fn read_skill(&self, folder: &Path, file: &Path) -> Result<Content> {
        let skill =
            SkillFile::read(self.files, file).map_err(|error| Error::Failed(error.message))?;
        Ok(Content::Skill {
            skill: Box::new(skill),
            files: bundled_files(&self.files.root().join(folder)),
        })
    }

    /// Reads the skills of a collection. One that cannot be read is skipped with a warning.
    fn read_menu(&self, address: &Address, skill_files: &[PathBuf], paths: &[String]) -> Content {
        let mut entries = Vec::new();
        for (file, path) in skill_files.iter().zip(paths) {
            match SkillFile::read(self.files, file) {
                Ok(skill) => entries.push((address.join(path), skill)),
                Err(error) => self.warn(error.message),
            }
        }
        Content::Menu(entries)
    }

    fn not_found_error(&self, address: &Address) -> Error {
        let path = address.disk_path();
        let reason = format!("there is no skill at `{FOLDER}/{path}`");
        if address.is_on_hub() {
            return Error::Failed(format!(
                "no hub is configured, so `{address}` can only be a saved copy, and {reason}"
            ));
        }

        let mut message = format!("`{address}` is not found: {reason}");
        let skills = self.local_skills();
        let known_paths = skills.iter().map(|(address, _)| address.disk_path());
        if let Some(closest) = suggest::closest(&path, known_paths) {
            message += &format!("; did you mean `{closest}`?");
        }
        Error::Failed(message)
    }

    /// Creates the folders above a path in the project, and returns the absolute path. None of
    /// those folders may be a link out of the project.
    pub(super) fn prepare_write(&self, path: &Path) -> Result<PathBuf> {
        let root = self.files.root();
        let absolute = root.join(path);

        let existing_folder = absolute
            .ancestors()
            .skip(1)
            .find(|folder| folder.symlink_metadata().is_ok());
        let canonical = existing_folder.and_then(|folder| folder.canonicalize().ok());
        if !canonical.is_some_and(|folder| folder.starts_with(root)) {
            return Err(Error::Failed(format!(
                "`{}` is behind a symbolic link that points outside the project, so nothing was \
                 written",
                path.display()
            )));
        }

        create_parent(&absolute).map_err(write_error(path))?;
        Ok(absolute)
    }

    /// Keeps other stipule processes from changing the project's folder until the file is dropped.
    pub(super) fn lock_project(&self) -> io::Result<File> {
        let root = File::open(self.files.root())?;
        root.lock()?;
        Ok(root)
    }

    /// Passes a note to the user.
    pub(crate) fn note(&self, text: String) {
        (self.notify)(Notice::Note(text));
    }

    /// Passes a warning to the user.
    pub(super) fn warn(&self, text: String) {
        (self.notify)(Notice::Warning(text));
    }
}

/// Returns the path from `folder` to the skill of a SKILL.md. It is empty if the folder is that
/// skill.
fn skill_path_within(folder: &Path, skill_file: &Path) -> String {
    let relative = skill_file
        .parent()
        .and_then(|skill_folder| skill_folder.strip_prefix(folder).ok());
    Files::show(relative.unwrap_or(skill_file))
}
