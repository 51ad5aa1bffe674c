//! `stipule test`, which runs whole workflows with fixtures in place of models and tools.

use std::fs;
use std::path::{Path, PathBuf};

use stipule_service::{RunSelector, TestOptions};
use stipule_workspace::{Error, Result};

use super::context::{Context, WatchedProject};
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Test only this workflow, or run only this test file
    workflow: Option<String>,
    /// Run only the cases whose names contain this text
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Ask the real model for each step that has no fixture. Capabilities are still never called
    #[arg(long)]
    live: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Save a real run as a test case, with its answers as fixtures
    Add {
        /// A run ID, a prefix of one, or `last`
        run: RunSelector,
        /// A name for the case
        #[arg(long)]
        name: Option<String>,
    },
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let project = WatchedProject::new(context.project()?);
    let tests = project.services.workflow_tests();
    if let Some(Command::Add { run, name }) = args.command {
        let id = project.services.history().find(&run).await?;
        let added = tests.add(&id, name.as_deref()).await?;
        context.out.result(&added, || view::test::added(&added));
        return Ok(Exit::Done);
    }

    let options = TestOptions {
        workflow: args.workflow,
        name: args.name,
        is_live: args.live,
    };
    let report = tests.run(&options).await;
    project.live.clear();
    let report = report?;
    context.out.result(&report, || view::test::render(&report));

    if let Some(path) = args.junit {
        write_report(&context.directory.join(path), &report.junit())?;
    }
    Ok(Exit::of_check(report.passed))
}

fn write_report(path: &Path, text: &str) -> Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    fs::create_dir_all(folder)
        .and_then(|()| fs::write(path, text))
        .map_err(|error| Error::failed(format!("cannot write `{}`: {error}", path.display())))
}
