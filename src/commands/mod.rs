//! One file for each command.

mod check;
mod init;
mod run;
mod runs;
mod skills;
mod why;

use std::path::PathBuf;
use std::sync::Arc;

use clap::Subcommand;
use stipule::{Project, Result};

use crate::exit::Exit;
use crate::view::{Live, Output};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Make a project with a workflow that runs as it is
    Init(init::Args),
    /// Find the mistakes in a project without running anything
    Check(check::Args),
    /// Run a workflow and print its output
    Run(run::Args),
    /// List, show, resume and cancel runs
    #[command(subcommand)]
    Runs(runs::Command),
    /// Tell which skill version and model made each decision of a run
    Why(why::Args),
    /// List and show skills
    #[command(subcommand)]
    Skills(skills::Command),
}

pub(crate) struct Context {
    pub directory: PathBuf,
    pub out: Output,
}

impl Command {
    pub(crate) async fn execute(self, context: &Context) -> Result<Exit> {
        match self {
            Self::Init(args) => init::execute(args, context),
            Self::Check(args) => check::execute(&args, context),
            Self::Run(args) => run::execute(args, context).await,
            Self::Runs(command) => runs::execute(command, context).await,
            Self::Why(args) => why::execute(&args, context).await,
            Self::Skills(command) => skills::execute(command, context),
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
        Ok((self.project()?.observed_by(Arc::new(move |progress| watcher.show(progress))), live))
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
