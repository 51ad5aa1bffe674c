//! `stipule worker` and `stipule store`, the commands for PostgreSQL and Temporal.

use std::time::Duration;

use stipule_service::{WorkerOptions, run_worker};
use stipule_workspace::Result;

use super::arguments::{parse_duration, run_count};
use super::context::Context;
use crate::exit::Exit;
use crate::signals::shutdown_signal;
use crate::view::counted;

#[derive(clap::Args)]
pub(crate) struct WorkerArgs {
    /// The maximum number of runs to execute at once
    #[arg(long, value_name = "N", default_value_t = WorkerOptions::default().max_runs)]
    #[arg(value_parser = run_count())]
    max_runs: usize,
    /// How long runs may continue after Ctrl-C or SIGTERM before other workers take them over
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = parse_duration)]
    drain: Duration,
}

#[derive(clap::Subcommand)]
pub(crate) enum StoreCommand {
    /// Copy the SQLite store in `.stipule/` to the empty PostgreSQL store in `stipule.yaml`
    Copy,
}

pub(super) async fn worker(args: WorkerArgs, context: &Context) -> Result<Exit> {
    let options = WorkerOptions {
        max_runs: args.max_runs,
        drain: args.drain,
    };
    run_worker(&context.project_for_server()?, options, shutdown_signal()).await?;
    Ok(Exit::Done)
}

pub(super) async fn store(command: StoreCommand, context: &Context) -> Result<Exit> {
    let StoreCommand::Copy = command;
    let rows = context.project()?.backend().copy_to_postgres().await?;

    let count = |table: &str, noun: &str| counted(rows[table] as usize, noun);
    context.out.result(&rows, || {
        format!(
            "Copied {}, {} and {}. `.stipule/` is unchanged and is no longer used.",
            count("runs", "run"),
            count("releases", "published version"),
            count("rollouts", "rollout")
        )
    });
    Ok(Exit::Done)
}
