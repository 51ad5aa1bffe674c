//! One file for each command.

mod answer;
mod batch;
mod check;
mod doctor;
mod init;
mod plan;
mod run;
mod runs;
mod schema;
mod skills;
mod why;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::sync::Arc;

use clap::{CommandFactory, Subcommand};
use stipule::engine::event::Answer;
use stipule::{Project, Result, Telemetry, VersionChoice};

use crate::exit::Exit;
use crate::view::{Live, Output};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a project with a workflow that runs as it is
    Init(init::Args),
    /// Find the mistakes in a project without running anything
    Check(check::Args),
    /// Show what a run would do: its graph, versions and most model calls
    Plan(plan::Args),
    /// Run a workflow and print its output
    Run(run::Args),
    /// Let a waiting step go ahead, and carry the run on
    Approve(answer::Args),
    /// Refuse a waiting step, and carry the run on
    Reject(answer::Args),
    /// List, show, trace, resume, resolve, fork and cancel runs
    #[command(subcommand)]
    Runs(runs::Command),
    /// Tell which skill version and model made each decision of a run
    Why(why::Args),
    /// List, write, compare and publish skills
    #[command(subcommand)]
    Skills(skills::Command),
    /// Compare JSON Schemas, or print those of stipule's own files
    #[command(subcommand)]
    Schema(schema::Command),
    /// Check keys, endpoints, MCP servers and the store, and say how to mend them
    Doctor,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Clone, clap::Args)]
pub(crate) struct Versions {
    /// Take this version wherever the skill is named
    #[arg(long = "use", value_name = "ID@VERSION")]
    forced: Vec<String>,
    /// Take the skills on disk, even where a version is published
    #[arg(long)]
    working_copy: bool,
}

impl From<Versions> for VersionChoice {
    fn from(Versions { forced, working_copy }: Versions) -> Self {
        Self { forced, working_copy }
    }
}

pub(crate) struct Context {
    pub directory: PathBuf,
    pub out: Output,
    /// It is set up by the first command that may drive a run.
    pub telemetry: OnceCell<Option<Arc<Telemetry>>>,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Init(args) => init::execute(args, context),
            Self::Check(args) => check::execute(args, context).await,
            Self::Plan(args) => plan::execute(args, context).await,
            Self::Run(args) => run::execute(args, context).await,
            Self::Approve(args) => answer::execute(args, Answer::Approve, context).await,
            Self::Reject(args) => answer::execute(args, Answer::Reject, context).await,
            Self::Runs(command) => runs::execute(command, context).await,
            Self::Why(args) => why::execute(&args, context).await,
            Self::Skills(command) => skills::execute(command, context).await,
            Self::Schema(command) => schema::execute(command, context),
            Self::Doctor => doctor::execute(context).await,
            Self::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut crate::Cli::command(), "stipule", &mut script);
                context.out.text(&String::from_utf8_lossy(&script));
                Ok(Exit::Done)
            }
        }
    }
}

impl Context {
    fn project(&self) -> Result<Project> {
        Project::find(&self.directory)
    }

    /// The project, with its progress shown on standard error.
    fn watched_project(&self) -> Result<(Project, Arc<Live>)> {
        let live = Arc::new(Live::new());
        let watcher = Arc::clone(&live);
        let telemetry = self.telemetry.get_or_init(|| {
            Telemetry::from_environment().inspect_err(|why| self.warn_of_traces(why)).ok()?.map(Arc::new)
        });
        let project = self.project()?.traced_by(telemetry.clone().map(|it| it as _));
        Ok((project.observed_by(Arc::new(move |progress| watcher.show(progress))), live))
    }

    pub(crate) fn finish_traces(&self) {
        let telemetry = self.telemetry.get().into_iter().flatten();
        telemetry.filter_map(|it| it.finish().err()).for_each(|why| self.warn_of_traces(&why));
    }

    fn warn_of_traces(&self, why: &str) {
        self.out.notes(&[format!("traces were not sent: {}", crate::view::brief_text(why))]);
    }

    /// How to call stipule so that it finds this project again.
    fn invocation(&self) -> String {
        match self.directory.to_string_lossy().as_ref() {
            "." => "stipule".to_owned(),
            folder => format!("stipule -C {}", crate::view::shell_word(folder)),
        }
    }
}

/// From now on, Ctrl-C leaves the project's runs interrupted. A second one ends the process at once.
fn stop_on_interrupt(project: &Project) {
    let stop = project.stopper();
    tokio::spawn(async move {
        if tokio::signal::ctrl_c().await.is_ok() {
            stop.request();
            _ = tokio::signal::ctrl_c().await;
            std::process::exit(130);
        }
    });
}
