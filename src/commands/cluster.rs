//! `stipule worker` and `stipule store`

use std::time::Duration;

use stipule::{Result, WorkerOptions};

use super::Context;
use super::context::shutdown_signal;
use crate::exit::Exit;
use crate::view::counted;

#[derive(clap::Args)]
pub(crate) struct WorkerArgs {
    /// How many runs it drives at once
    #[arg(long, value_name = "N", default_value_t = WorkerOptions::default().max_runs as u32, value_parser = clap::value_parser!(u32).range(1..))]
    max_runs: u32,
    /// How long runs may go on after Ctrl-C or SIGTERM, before other workers take them over
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = super::duration)]
    drain: Duration,
}

#[derive(clap::Subcommand)]
pub(crate) enum StoreCommand {
    /// Copy the SQLite store in `.stipule/` into the empty PostgreSQL store that `stipule.yaml`
    /// names
    Copy,
}

pub(super) async fn work(
    WorkerArgs { max_runs, drain }: WorkerArgs,
    context: &Context,
) -> Result<Exit> {
    let options = WorkerOptions {
        max_runs: max_runs as usize,
        drain,
    };
    context
        .logged_project()?
        .work(options, shutdown_signal())
        .await
        .map(|()| Exit::Done)
}

pub(super) async fn store(StoreCommand::Copy: StoreCommand, context: &Context) -> Result<Exit> {
    let rows = context.project()?.copy_store().await?;
    context.out.result(&rows, || {
        let [runs, versions, rollouts] = [("runs", "run"), ("releases", "published version"), ("rollouts", "rollout")]
            .map(|(table, noun)| counted(rows[table] as usize, noun));
        format!("Copied {runs}, {versions} and {rollouts}. `.stipule/` is as it was, and is no longer used.")
    });
    Ok(Exit::Done)
}
