//! A project: its files, its adapters, and each operation on it, offered once to every caller.
//!
//! This crate prints nothing.

mod batch;
mod catalog;
mod checking;
mod config;
mod error;
mod history;
mod input;
mod pinned;
mod running;
mod wiring;
mod workflows;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use stipule_contracts::Files;
use stipule_engine::{Observer, Stop, Store};
use stipule_sqlite::SqliteStore;
pub use {stipule_contracts as contracts, stipule_engine as engine, stipule_plan as plan};

pub use self::batch::Batch;
pub use self::catalog::SkillDetails;
pub use self::checking::Findings;
pub use self::error::{Error, Result};
pub use self::history::RunFilter;
pub use self::input::read_input;
pub use self::running::{RunOptions, Runner};

/// The file that makes a folder a project.
pub const CONFIG_FILE: &str = "stipule.yaml";
const STATE_FOLDER: &str = ".stipule";

/// Opening one reads nothing: each operation reads the files that it needs, as they are then.
pub struct Project {
    files: Files,
    config_file: std::path::PathBuf,
    store: OnceLock<Arc<dyn Store>>,
    observer: Observer,
    stop: Stop,
}

impl Project {
    /// The nearest project at or above `start`.
    pub fn find(start: &Path) -> Result<Self> {
        let open = |folder: &Path| {
            Files::new(folder).map_err(|error| Error::usage(format!("cannot enter `{}`: {error}", folder.display())))
        };
        let start = open(start)?;
        for folder in start.root().ancestors() {
            let files = open(folder)?;
            if let Some(config_file) = files.find(Path::new(""), &[CONFIG_FILE, "stipule.yml"]) {
                return Ok(Self {
                    files,
                    config_file,
                    store: OnceLock::new(),
                    observer: Arc::new(|_| {}),
                    stop: Stop::default(),
                });
            }
        }
        Err(Error::usage(format!("there is no `{CONFIG_FILE}` in `{}` or above it", start.root().display()))
            .help("make a project with `stipule init`"))
    }

    pub fn observed_by(self, observer: Observer) -> Self {
        Self { observer, ..self }
    }

    pub fn root(&self) -> &Path {
        self.files.root()
    }

    /// A handle that interrupts every run that this project drives.
    pub fn stopper(&self) -> Stop {
        self.stop.clone()
    }

    fn store(&self) -> Result<&Arc<dyn Store>> {
        if let Some(store) = self.store.get() {
            return Ok(store);
        }
        let opened = SqliteStore::open(&self.root().join(STATE_FOLDER))?;
        Ok(self.store.get_or_init(|| Arc::new(opened)))
    }

    /// Merely looking makes no store.
    fn existing_store(&self) -> Result<Option<&Arc<dyn Store>>> {
        SqliteStore::exists(&self.root().join(STATE_FOLDER)).then(|| self.store()).transpose()
    }
}
