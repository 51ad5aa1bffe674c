//! Finding the folder of a project.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use stipule_contracts::schema::SchemaLoader;
use stipule_prompts::atskills;
use stipule_source::{FileTimes, Files};

use crate::error::{Error, Result};

/// The file that makes a folder a project.
pub const CONFIG_FILE: &str = "stipule.yaml";

/// The folder that holds a project's SQLite store.
pub const STATE_FOLDER: &str = ".stipule";

/// The folder of a project. Making one reads no file.
#[derive(Clone, Debug)]
pub struct ProjectDir {
    files: Files,
    /// The path of `stipule.yaml` from the root. Some commands also work in a folder without one.
    config_file: Option<PathBuf>,
}

impl ProjectDir {
    /// Returns the nearest project at or above `start`.
    pub fn find(start: &Path) -> Result<Self> {
        let dir = Self::find_or_here(start)?;
        if dir.config_file.is_none() {
            let root = dir.root().display();
            let message = format!("there is no `{CONFIG_FILE}` in `{root}` or any parent folder");
            return Err(Error::not_found(message).with_help("create a project with `stipule init`"));
        }
        Ok(dir)
    }

    /// Returns the nearest project, or else `start` itself as a project without settings.
    pub fn find_or_here(start: &Path) -> Result<Self> {
        let here = Self::at(start)?;
        for folder in here.root().ancestors() {
            if let Ok(dir) = Self::at(folder)
                && dir.config_file.is_some()
            {
                return Ok(dir);
            }
        }
        Ok(here)
    }

    /// Returns the nearest project, or else the nearest folder with `.git` or `.atskills`, or else
    /// `start`. This is for the commands that need no settings.
    pub fn find_or_repository(start: &Path) -> Result<Self> {
        let dir = Self::find_or_here(start)?;
        if dir.config_file.is_some() {
            return Ok(dir);
        }

        for folder in dir.root().ancestors() {
            if folder.join(".git").exists() || folder.join(atskills::FOLDER).exists() {
                return Self::at(folder);
            }
        }
        Ok(dir)
    }

    /// Takes `root` as a project's folder, whether or not it has settings.
    pub(crate) fn at(root: &Path) -> Result<Self> {
        let files = Files::new(root).map_err(|error| {
            Error::not_found(format!(
                "cannot change to the folder `{}`: {error}",
                root.display()
            ))
        })?;
        let config_file = files.find(Path::new(""), &[CONFIG_FILE, "stipule.yml"]);
        Ok(Self { files, config_file })
    }

    /// Returns the same folder, which records in `times` each file that is read through it.
    pub fn tracking(&self, times: &Arc<FileTimes>) -> Self {
        Self {
            files: self.files.with_times(times),
            config_file: self.config_file.clone(),
        }
    }

    /// Returns the absolute path of the folder.
    pub fn root(&self) -> &Path {
        self.files.root()
    }

    /// Returns the path of `stipule.yaml` from the root, if the folder has one.
    pub fn config_file(&self) -> Option<&Path> {
        self.config_file.as_deref()
    }

    /// Returns the absolute path of the folder for the SQLite store, which may not exist yet.
    pub fn state_folder(&self) -> PathBuf {
        self.root().join(STATE_FOLDER)
    }

    /// Returns a reader of the schemas that a file in the root names.
    pub fn schemas(&self) -> SchemaLoader<'_> {
        SchemaLoader {
            files: &self.files,
            folder: Path::new(""),
        }
    }

    pub(crate) fn files(&self) -> &Files {
        &self.files
    }
}
