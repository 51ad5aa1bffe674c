//! What every command starts from: the folder, the output, and the ways to open the project.

use std::cell::{OnceCell, RefCell};
use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stipule_engine::trace::TraceParent;
use stipule_service::{Caller, Services};
use stipule_telemetry::Telemetry;
use stipule_workspace::{Adviser, Error, Instructions, ProjectDir, Result};

use crate::view::{self, Output, ProgressDisplay};

pub(crate) struct Context {
    /// The folder that `-C` names.
    pub directory: PathBuf,
    pub out: Output,
    /// It is set up by the first command that may drive a run.
    telemetry: OnceCell<Option<Arc<Telemetry>>>,
    /// The projects that the command has opened, whose notices are sent when it ends.
    projects: RefCell<Vec<Services>>,
}

/// A project whose progress is shown on standard error.
pub(super) struct WatchedProject {
    pub services: Services,
    pub live: Arc<ProgressDisplay>,
}

/// A file, or standard input.
pub(super) struct InputFile {
    pub reader: Box<dyn Read>,
    /// What messages call it.
    pub name: String,
    /// The folder that the paths in it start from.
    pub folder: PathBuf,
}

impl Context {
    pub(crate) fn new(directory: PathBuf, out: Output) -> Self {
        Self {
            directory,
            out,
            telemetry: OnceCell::new(),
            projects: RefCell::default(),
        }
    }

    /// Opens the nearest project.
    pub(super) fn project(&self) -> Result<Services> {
        let services = Services::new(ProjectDir::find(&self.directory)?);
        self.projects.borrow_mut().push(services.clone());
        Ok(services)
    }

    /// Returns the project in which the command has stored a notice, if it has stored any.
    pub(crate) fn project_with_notices(&self) -> Option<Services> {
        let projects = self.projects.borrow();
        let has_notices = |project: &&Services| project.backend().has_stored_notices();
        projects.iter().find(has_notices).cloned()
    }

    /// Lets go of the stores. That must happen while the async runtime still runs.
    pub(crate) fn close_projects(&self) {
        self.projects.take();
    }

    /// Opens the nearest project or repository, for the commands that need no `stipule.yaml`.
    pub(super) fn project_or_repository(&self) -> Result<Services> {
        Ok(Services::new(ProjectDir::find_or_repository(
            &self.directory,
        )?))
    }

    /// Opens the nearest project, ready to drive runs in front of a person.
    pub(super) fn project_for_runs(&self) -> Result<WatchedProject> {
        let mut project = WatchedProject::new(self.traced_project()?);
        if let Some(adviser) = self.adviser(&project.live) {
            project.services = project.services.with_adviser(adviser);
        }
        Ok(project)
    }

    /// Opens the nearest project for a process that nobody sits in front of.
    pub(super) fn project_for_server(&self) -> Result<Services> {
        Ok(self
            .traced_project()?
            .with_observer(Arc::new(view::log::line)))
    }

    /// Returns this process's user. The runs that it starts join the trace that `TRACEPARENT`
    /// names.
    pub(super) fn caller(&self) -> Caller {
        let traceparent = std::env::var("TRACEPARENT").unwrap_or_default();
        Caller::process_user().in_span(TraceParent::parse(&traceparent))
    }

    /// Returns whether there is a person at a terminal who can be asked.
    pub(super) fn is_interactive(&self) -> bool {
        io::stdin().is_terminal() && io::stderr().is_terminal() && !self.out.is_json()
    }

    /// Returns the way to ask the person at the terminal about a tech stack, if there is one.
    pub(super) fn adviser(&self, live: &Arc<ProgressDisplay>) -> Option<Adviser> {
        if !self.is_interactive() {
            return None;
        }
        let live = Arc::clone(live);
        Some(Arc::new(move |entry: &str| {
            live.ask(&format!(
                "No profile detects `{entry}`. Name a skill for it, or press Enter to skip it: "
            ))
        }))
    }

    /// Returns a path that was typed here as a path from the project's root, if it is within that.
    pub(super) fn path_in(&self, project: &ProjectDir, typed: &Path) -> PathBuf {
        let absolute = self
            .directory
            .canonicalize()
            .unwrap_or_default()
            .join(typed);
        match absolute.strip_prefix(project.root()) {
            Ok(relative) => relative.to_owned(),
            Err(_) => absolute,
        }
    }

    /// Opens a file, or standard input for `-`.
    pub(super) fn open(&self, path: &Path) -> Result<InputFile> {
        if path == Path::new("-") {
            return Ok(InputFile {
                reader: Box::new(io::stdin()),
                name: "standard input".to_owned(),
                folder: self.directory.clone(),
            });
        }

        let name = path.display().to_string();
        let cause = match File::open(self.directory.join(path)) {
            Ok(file) => {
                return Ok(InputFile {
                    reader: Box::new(file),
                    name,
                    folder: self.folder_of(path),
                });
            }
            Err(cause) => cause,
        };

        let error = Error::not_found(format!(
            "cannot read `{}`: {cause}",
            view::brief_text(&name)
        ));
        if name.starts_with('{') {
            Err(error.with_help(
                "this option takes a file. To pass values directly, use `--set KEY=VALUE`",
            ))
        } else if path.exists() {
            Err(error.with_help("with `-C DIR`, paths are relative to DIR"))
        } else {
            Err(error)
        }
    }

    /// Returns the folder of a file. A pipe, such as `<(…)` or `/dev/stdin`, has the current one.
    fn folder_of(&self, typed: &Path) -> PathBuf {
        let path = self.directory.join(typed);
        match path.parent() {
            Some(folder) if path.is_file() && !path.starts_with("/dev") => folder.to_owned(),
            _ => self.directory.clone(),
        }
    }

    /// Returns how to call stipule so that it finds this project again.
    pub(super) fn invocation(&self) -> String {
        match self.directory.to_string_lossy().as_ref() {
            "." => "stipule".to_owned(),
            folder => format!("stipule -C {}", view::shell_quote(folder)),
        }
    }

    /// Sends the spans that are still queued.
    pub(crate) fn finish_traces(&self) {
        if let Some(Some(telemetry)) = self.telemetry.get()
            && let Err(cause) = telemetry.finish()
        {
            self.warn_of_lost_spans(&cause);
        }
    }

    fn traced_project(&self) -> Result<Services> {
        let telemetry = self
            .telemetry
            .get_or_init(|| match Telemetry::from_environment() {
                Ok(telemetry) => telemetry.map(Arc::new),
                Err(cause) => {
                    self.warn_of_lost_spans(&cause);
                    None
                }
            });

        let services = self.project()?;
        match telemetry {
            Some(telemetry) => Ok(services.with_tracer(telemetry.clone())),
            None => Ok(services),
        }
    }

    fn warn_of_lost_spans(&self, cause: &str) {
        self.out
            .notes(&[format!("spans were not sent: {}", view::brief_text(cause))]);
    }
}

impl WatchedProject {
    pub(super) fn new(services: Services) -> Self {
        let live = Arc::new(ProgressDisplay::new());
        let display = Arc::clone(&live);
        let services = services.with_observer(Arc::new(move |progress| display.show(progress)));
        Self { services, live }
    }

    /// Returns the operations on the project's instruction skills.
    pub(super) fn instructions(&self) -> Instructions {
        Instructions::new(self.services.dir(), self.services.notifier())
    }
}
