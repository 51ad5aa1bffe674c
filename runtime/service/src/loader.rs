//! Giving each operation its workspace.

use stipule_source::Report;
use stipule_workspace::{Notifier, ProjectDir, Result, SkillScope, Workspace};

use crate::blocking::blocking;

/// Loads the workspace for one operation.
#[derive(Clone)]
pub(crate) enum WorkspaceLoader {
    /// A command reads `stipule.yaml` as it is now.
    Live { dir: ProjectDir, notifier: Notifier },
    /// A server or a worker keeps the last settings that had no mistakes.
    Frozen(Workspace),
}

impl WorkspaceLoader {
    /// Loads the workspace. Fails if `stipule.yaml` has mistakes.
    pub(crate) async fn load(&self) -> Result<Workspace> {
        self.run(Ok).await
    }

    /// Loads the workspace and calls `work` with it, both on a thread that may block.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(Workspace) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let loader = self.clone();
        blocking(move || match loader {
            Self::Live { dir, notifier } => work(Workspace::load(&dir, &notifier)?),
            Self::Frozen(workspace) => work(workspace.rescan()),
        })
        .await
    }

    /// Loads as much as can be read, for work that a mistake in `stipule.yaml` must not stop.
    pub(crate) async fn load_partly(&self) -> Option<Workspace> {
        match self.clone() {
            Self::Live { dir, notifier } => {
                let load = move || Ok(Workspace::load_partly(&dir, &notifier, &Report::default()));
                blocking(load).await.ok()?
            }
            Self::Frozen(workspace) => Some(workspace.rescan()),
        }
    }

    pub(crate) fn dir(&self) -> &ProjectDir {
        match self {
            Self::Live { dir, .. } => dir,
            Self::Frozen(workspace) => workspace.dir(),
        }
    }

    /// Returns where skills are looked for. A server's callers may not see its user's home folder.
    pub(crate) fn skill_scope(&self) -> SkillScope {
        match self {
            Self::Live { .. } => SkillScope::ProjectAndHome,
            Self::Frozen(_) => SkillScope::Project,
        }
    }
}
