//! What every command starts from: the folder, the output, and the ways to open the project.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stipule::engine::trace::TraceParent;
use stipule::{Error, Project, Result, Telemetry};

use crate::view::{Live, Output};

pub(crate) struct Context {
    pub directory: PathBuf,
    pub out: Output,
    /// It is set up by the first command that may drive a run.
    pub telemetry: OnceCell<Option<Arc<Telemetry>>>,
}

impl Context {
    pub(super) fn project(&self) -> Result<Project> {
        Project::find(&self.directory)
    }

    /// For the commands that need no `stipule.yaml`.
    pub(super) fn any_project(&self) -> Result<Project> {
        Project::find_any(&self.directory)
    }

    /// Shows the project's progress on standard error.
    pub(super) fn watch(&self, project: Project) -> (Project, Arc<Live>) {
        let live = Arc::new(Live::new());
        let watcher = Arc::clone(&live);
        (
            project.observed_by(Arc::new(move |progress| watcher.show(progress))),
            live,
        )
    }

    /// The project, ready to drive runs. Those that it starts join the trace that `TRACEPARENT`
    /// names.
    pub(super) fn watched_project(&self) -> Result<(Project, Arc<Live>)> {
        let caller = std::env::var("TRACEPARENT")
            .ok()
            .and_then(|text| TraceParent::parse(&text));
        let (project, live) = self.watch(self.traced_project(caller)?);
        Ok((self.attended(project, &live), live))
    }

    /// The same, for a process that nobody sits in front of. Its runs are not the work of whoever
    /// has started it.
    pub(super) fn logged_project(&self) -> Result<Project> {
        Ok(self
            .traced_project(None)?
            .observed_by(Arc::new(crate::view::log::line)))
    }

    fn traced_project(&self, caller: Option<TraceParent>) -> Result<Project> {
        let telemetry = self.telemetry.get_or_init(|| {
            Telemetry::from_environment()
                .inspect_err(|why| self.warn_of_traces(why))
                .ok()?
                .map(Arc::new)
        });
        Ok(self
            .project()?
            .traced_by(telemetry.clone().map(|it| it as _))
            .traced_under(caller))
    }

    pub(super) fn is_attended(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal() && !self.out.is_json()
    }

    /// Lets the project ask the person at the terminal, if there is one.
    pub(super) fn attended(&self, project: Project, live: &Arc<Live>) -> Project {
        let live = Arc::clone(live);
        let ask = move |entry: &str| {
            live.ask(&format!(
                "No profile detects `{entry}`. Name a skill for it, or press Enter to skip it: "
            ))
        };
        if self.is_attended() {
            project.advised_by(Arc::new(ask))
        } else {
            project
        }
    }

    /// A path that was typed here, from the project's root if it is within that.
    pub(super) fn path_in(&self, project: &Project, typed: &Path) -> PathBuf {
        let whole = self
            .directory
            .canonicalize()
            .unwrap_or_default()
            .join(typed);
        whole
            .strip_prefix(project.root())
            .map(Path::to_owned)
            .unwrap_or(whole)
    }

    /// Opens a file, or standard input for `-`, and gives its name for messages.
    pub(super) fn open(&self, path: &Path) -> Result<(Box<dyn Read>, String)> {
        if path == Path::new("-") {
            return Ok((Box::new(io::stdin()), "standard input".to_owned()));
        }
        let name = path.display().to_string();
        let file = File::open(self.directory.join(path)).map_err(|error| {
            let failure = Error::usage(format!(
                "cannot read `{}`: {error}",
                crate::view::brief_text(&name)
            ));
            match name.starts_with('{') {
                true => {
                    failure.help("this option takes a file; give values with `--set KEY=VALUE`")
                }
                false if path.exists() => {
                    failure.help("with `-C DIR`, a relative path starts in DIR")
                }
                false => failure,
            }
        })?;
        Ok((Box::new(file), name))
    }

    pub(crate) fn finish_traces(&self) {
        let telemetry = self.telemetry.get().into_iter().flatten();
        telemetry
            .filter_map(|it| it.finish().err())
            .for_each(|why| self.warn_of_traces(&why));
    }

    fn warn_of_traces(&self, why: &str) {
        self.out.notes(&[format!(
            "spans were not sent: {}",
            crate::view::brief_text(why)
        )]);
    }

    /// How to call stipule so that it finds this project again.
    pub(super) fn invocation(&self) -> String {
        match self.directory.to_string_lossy().as_ref() {
            "." => "stipule".to_owned(),
            folder => format!("stipule -C {}", crate::view::shell_word(folder)),
        }
    }
}

/// From now on, Ctrl-C leaves the project's runs interrupted. A second one ends the process at
/// once.
pub(super) fn stop_on_interrupt(project: &Project) {
    let stop = project.stopper();
    tokio::spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            stop.request();
            _ = tokio::signal::ctrl_c().await;
            std::process::exit(130);
        }
    });
}

/// Ends at Ctrl-C or SIGTERM, which are caught from now on. A second one ends the process at once.
pub(super) fn shutdown_signal() -> impl Future<Output = ()> {
    #[cfg(unix)]
    let mut terminate =
        tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate()).ok();
    let mut signal = async move || {
        #[cfg(unix)]
        let terminated = async { terminate.as_mut()?.recv().await };
        #[cfg(not(unix))]
        let terminated = async { None::<()> };
        tokio::select! {
            Ok(()) = tokio::signal::ctrl_c() => {}
            Some(()) = terminated => {}
            else => std::future::pending().await,
        }
    };
    let (tell, told) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        signal().await;
        _ = tell.send(());
        signal().await;
        std::process::exit(130);
    });
    async { _ = told.await }
}
