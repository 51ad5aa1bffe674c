//! Finds a model's folder in the cache. Whatever touches the disk here blocks.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::api::{DEFAULT_COMMIT, DEFAULT_REPOSITORY, is_safe_segment};
use crate::Fallible;
use crate::files::CONFIG;

/// This file holds the commit. It is written last, so a folder that has it is complete.
const COMMIT_FILE: &str = "commit";

/// A model whose files are on this machine.
pub(crate) struct LocalModel {
    /// What exactly the files are: `repository@commit`, or the path of a user's folder.
    pub name: String,
    pub folder: PathBuf,
}

/// One revision of a repository, and the folder in which it is or will be cached.
#[derive(Clone)]
pub(super) struct CacheEntry {
    pub repository: String,
    pub revision: String,
    pub folder: PathBuf,
}

impl CacheEntry {
    /// Parses `owner/name` or `owner/name@revision`.
    pub(super) fn parse(name: &str, cache: &Path) -> Fallible<Self> {
        let (repository, revision) = match name.split_once('@') {
            Some(pinned) => pinned,
            None if name == DEFAULT_REPOSITORY => (name, DEFAULT_COMMIT),
            None => (name, "main"),
        };

        let is_repository = repository
            .split_once('/')
            .is_some_and(|(owner, model)| is_safe_segment(owner) && is_safe_segment(model));
        if !is_repository || !is_safe_segment(revision) {
            let message = "the name is neither a folder nor a repository such as `owner/name` or \
                           `owner/name@revision`";
            return Err(message.into());
        }

        Ok(Self {
            repository: repository.to_owned(),
            revision: revision.to_owned(),
            folder: cache.join("models").join(repository).join(revision),
        })
    }

    /// Returns the model, if it has been downloaded whole.
    pub(super) fn find(&self) -> io::Result<Option<LocalModel>> {
        let commit_file = self.folder.join(COMMIT_FILE);
        if !commit_file.exists() {
            return Ok(None);
        }

        let commit = fs::read_to_string(commit_file)?;
        Ok(Some(self.local_model(&commit, self.folder.clone())))
    }

    /// Returns the copy that `hf download` has made in its own cache, if there is one.
    pub(super) fn find_snapshot(&self, shared_cache: &Path) -> Option<LocalModel> {
        let root = shared_cache.join(format!("models--{}", self.repository.replace('/', "--")));

        // A branch or a tag has a file that names its commit.
        let reference = fs::read_to_string(root.join("refs").join(&self.revision));
        let commit = match &reference {
            Ok(commit) => commit.trim(),
            Err(_) => &self.revision,
        };

        let folder = root.join("snapshots").join(commit);
        if !is_safe_segment(commit) || !folder.join(CONFIG).is_file() {
            return None;
        }
        Some(self.local_model(commit, folder))
    }

    pub(super) fn create_lock_file(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        File::create(self.folder.join("lock"))
    }

    /// Records, in one atomic step, that every file of `commit` is in the folder.
    pub(super) fn mark_complete(&self, commit: &str) -> io::Result<LocalModel> {
        let partial = self.folder.join("commit.part");
        fs::write(&partial, commit)?;
        fs::rename(partial, self.folder.join(COMMIT_FILE))?;
        Ok(self.local_model(commit, self.folder.clone()))
    }

    fn local_model(&self, commit: &str, folder: PathBuf) -> LocalModel {
        LocalModel {
            name: format!("{}@{commit}", self.repository),
            folder,
        }
    }
}
