//! A project: its files, its adapters, and each operation on it, offered once to every caller.
//!
//! This crate prints nothing.

mod accepted;
mod answering;
mod approvers;
mod backend;
mod batch;
mod checking;
mod composing;
mod config;
mod decisions;
mod doctor;
mod env_file;
mod error;
mod following;
mod forking;
mod history;
mod input;
mod lines;
mod live_policy;
mod pinned;
mod releasing;
mod reminders;
mod resuming;
mod running;
mod scaffold;
mod schemas;
mod skills;
mod snapshot;
mod wiring;
mod workflows;

use std::path::Path;
use std::sync::{Arc, OnceLock};

use stipule_contracts::Files;
use stipule_engine::rehearsal::Shadows;
use stipule_engine::trace::Tracer;
use stipule_engine::{Observer, Stop};

#[cfg(feature = "cluster")]
pub use stipule_cluster as cluster;
pub use stipule_telemetry::Telemetry;
pub use {
    stipule_contracts as contracts, stipule_engine as engine, stipule_evals as evals,
    stipule_plan as plan, stipule_prompts as prompts,
};

pub use self::accepted::Accepted;
pub use self::answering::Verdict;
pub use self::approvers::Approvers;
pub use self::backend::WorkerOptions;
pub use self::batch::{Batch, BatchOptions};
pub use self::config::{Right, TokenConfig};
pub use self::snapshot::{Fingerprint, Offered, Serving, Snapshot};

pub use self::checking::{Findings, Remarks};
pub use self::composing::{Adviser, Chat, Lint, Message, WorkflowState};
pub use self::decisions::{DecisionFilter, Traced, Writes};
pub use self::doctor::{Checkup, Finding};
pub use self::error::{Error, Result};
pub use self::history::{RunFilter, RunTrace};
pub use self::input::read_input;
pub use self::releasing::{
    AddedCase, EvalOptions, Launching, Replay, Replayed, Score, Scored, StartOptions,
};
pub use self::reminders::Reminders;
pub use self::running::{RunOptions, Runner, current_user};
pub use self::schemas::FileKind;
pub use self::skills::{
    Compared, Diff, ListedSkill, Publication, SkillChange, SkillDetails, SkillFilter, VersionChoice,
};

/// The file that makes a folder a project.
pub const CONFIG_FILE: &str = "stipule.yaml";
const STATE_FOLDER: &str = ".stipule";

/// Opening one reads nothing: each operation reads the files that it needs, as they are then.
/// Clones share their store, their models' limits and their [`Stop`].
#[derive(Clone)]
pub struct Project {
    files: Files,
    config_file: Option<std::path::PathBuf>,
    user: String,
    /// Only a [`Snapshot`]'s project has one, and does not read `stipule.yaml` again.
    settled: Option<Arc<snapshot::FrozenConfig>>,
    live_policy: Arc<live_policy::LivePolicy>,
    registered: Arc<wiring::Registered>,
    backend: Arc<OnceLock<backend::Backend>>,
    /// Even if `stipule.yaml` names an engine.
    drives_itself: bool,
    models: Arc<wiring::SharedModels>,
    observer: Observer,
    tracer: Option<Arc<dyn Tracer>>,
    adviser: Option<Adviser>,
    stop: Stop,
    shadows: Shadows,
}

impl Project {
    /// The nearest project at or above `start`.
    pub fn find(start: &Path) -> Result<Self> {
        let project = Self::find_or_here(start)?;
        if project.config_file.is_none() {
            let message = format!(
                "there is no `{CONFIG_FILE}` in `{}` or above it",
                project.root().display()
            );
            return Err(Error::usage(message).help("make a project with `stipule init`"));
        }
        Ok(project)
    }

    /// The nearest project, or else `start` itself as one without any configuration.
    pub fn find_or_here(start: &Path) -> Result<Self> {
        let here = Self::at(start)?;
        let found = here
            .root()
            .ancestors()
            .filter_map(|folder| Self::at(folder).ok())
            .find(|it| it.config_file.is_some());
        Ok(found.unwrap_or(here))
    }

    /// For what needs no configuration: the nearest project, or else the nearest folder with `.git`
    /// or `.atskills`, or else `start`.
    pub fn find_any(start: &Path) -> Result<Self> {
        let found = Self::find_or_here(start)?;
        let is_root = |folder: &&Path| {
            [".git", stipule_prompts::atskills::FOLDER]
                .iter()
                .any(|mark| folder.join(mark).exists())
        };
        let root = found
            .root()
            .ancestors()
            .find(is_root)
            .filter(|_| found.config_file.is_none())
            .map(Path::to_owned);
        root.map_or(Ok(found), |root| Self::at(&root))
    }

    fn at(root: &Path) -> Result<Self> {
        let files = Files::new(root)
            .map_err(|error| Error::usage(format!("cannot enter `{}`: {error}", root.display())))?;
        let config_file = files.find(Path::new(""), &[CONFIG_FILE, "stipule.yml"]);
        let live_policy =
            live_policy::LivePolicy::new(config_file.as_ref().map(|file| files.root().join(file)));
        Ok(Self {
            files,
            config_file,
            user: current_user(),
            settled: None,
            live_policy: Arc::new(live_policy),
            registered: Arc::default(),
            backend: Arc::default(),
            drives_itself: false,
            models: Arc::default(),
            observer: Arc::new(|_: engine::Progress<'_>| {}),
            tracer: None,
            adviser: None,
            stop: Stop::default(),
            shadows: Shadows::default(),
        })
    }

    /// It is told of progress, after any earlier observer.
    pub fn observed_by(self, observer: Observer) -> Self {
        let earlier = self.observer;
        let both = move |progress: engine::Progress<'_>| {
            earlier(progress);
            observer(progress);
        };
        Self {
            observer: Arc::new(both),
            ..self
        }
    }

    /// For a program that knows who is calling it. Policy, `approvers` and the records see this
    /// name, in place of the system's user.
    pub fn acting_for(self, user: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            ..self
        }
    }

    /// Tells the observers that something is amiss, and has been passed over.
    pub fn warn(&self, warning: &str) {
        (self.observer)(engine::Progress::Warning(warning));
    }

    pub fn note(&self, note: &str) {
        (self.observer)(engine::Progress::Note(note));
    }

    pub fn traced_by(self, tracer: Option<Arc<dyn Tracer>>) -> Self {
        Self { tracer, ..self }
    }

    /// Without one, an entry of a stack that no profile detects is only recorded.
    pub fn advised_by(self, adviser: Adviser) -> Self {
        Self {
            adviser: Some(adviser),
            ..self
        }
    }

    pub fn root(&self) -> &Path {
        self.files.root()
    }

    /// A handle that interrupts every run that this project drives.
    pub fn stopper(&self) -> Stop {
        self.stop.clone()
    }

    /// A run returns before its shadows have ended. Await this before the process exits, or they
    /// are lost.
    pub async fn finish_shadows(&self) {
        if self.shadows.count() > 0 {
            (self.observer)(engine::Progress::WaitingFor(
                "the candidate, which runs in shadow",
            ));
            self.shadows.ended().await;
        }
    }
}
