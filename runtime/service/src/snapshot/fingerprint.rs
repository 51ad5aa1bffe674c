//! Telling when a snapshot is out of date.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use stipule_engine::rollout::RolloutRouting;
use stipule_engine::store::Topic;
use stipule_source::FileTimes;
use stipule_workspace::{ProjectDir, Result, WorkflowFiles, Workspace};
use tokio::time::{MissedTickBehavior, interval};

use crate::backend::Backend;
use crate::blocking::blocking;
use crate::changes::Changes;

/// How often the files are looked at. Changes to the store come through its subscription.
const FILE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The files and the published skills that a snapshot was made from, or could not be made from.
pub struct Fingerprint {
    backend: Backend,
    files: Arc<FileState>,
    /// There is none if the store could not be read. It then counts as changed once it can.
    registry: Option<RegistryState>,
    registry_changes: Changes,
}

/// The files that were read, and those that were there to be read.
pub(super) struct FileState {
    dir: ProjectDir,
    /// There is none if `stipule.yaml` had mistakes.
    workspace: Option<Workspace>,
    times: Arc<FileTimes>,
    paths: Vec<PathBuf>,
}

#[derive(Default, PartialEq)]
struct RegistryState {
    releases: usize,
    routings: Vec<RolloutRouting>,
}

impl Fingerprint {
    /// Notes how the registry stands. A snapshot reads it only afterwards, and so misses no change.
    pub(super) async fn new(backend: &Backend, files: FileState) -> Self {
        let mut registry_changes = Changes::subscribe(backend, Topic::Registry).await;
        let registry = RegistryState::read(backend, &mut registry_changes).await;
        Self {
            backend: backend.clone(),
            files: Arc::new(files),
            registry,
            registry_changes,
        }
    }

    /// Returns once a file, the published versions or a rollout has changed.
    pub async fn changed(&mut self) {
        let mut file_checks = interval(FILE_CHECK_INTERVAL);
        file_checks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        file_checks.reset();

        loop {
            let has_changed = tokio::select! {
                _ = file_checks.tick() => {
                    let files = Arc::clone(&self.files);
                    blocking(move || Ok(files.have_changed())).await.unwrap_or(false)
                }
                () = self.registry_changes.changed() => {
                    let now = RegistryState::read(&self.backend, &mut self.registry_changes).await;
                    now.is_some() && now != self.registry
                }
            };
            if has_changed {
                return;
            }
        }
    }
}

impl FileState {
    /// Lists the project's files now. `times` goes on recording those that are read.
    pub(super) fn new(
        dir: &ProjectDir,
        workspace: Option<&Workspace>,
        times: &Arc<FileTimes>,
    ) -> Self {
        let mut state = Self {
            dir: dir.clone(),
            workspace: workspace.map(Workspace::rescan),
            times: Arc::clone(times),
            paths: Vec::new(),
        };
        state.paths = state.list_files();
        state
    }

    fn have_changed(&self) -> bool {
        self.times.have_changed() || self.list_files() != self.paths
    }

    fn list_files(&self) -> Vec<PathBuf> {
        match &self.workspace {
            Some(workspace) => workspace.list_source_files(),
            None => WorkflowFiles::scan(&self.dir).paths().to_vec(),
        }
    }
}

impl RegistryState {
    /// Reads the state. If that fails, `changes` wakes its subscriber for another try.
    async fn read(backend: &Backend, changes: &mut Changes) -> Option<Self> {
        let state = Self::try_read(backend).await.ok();
        if state.is_none() {
            changes.retry_soon();
        }
        state
    }

    async fn try_read(backend: &Backend) -> Result<Self> {
        let Some(store) = backend.existing_store().await? else {
            return Ok(Self::default());
        };
        Ok(Self {
            releases: store.releases().await?.len(),
            routings: store.routings().await?,
        })
    }
}
