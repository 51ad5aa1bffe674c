//! `stipule doctor`, which checks keys, endpoints, MCP servers and the store.

use stipule_workspace::Result;

use super::context::{Context, WatchedProject};
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also send each model a small request, to test structured output and tool calls
    #[arg(long)]
    live: bool,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let project = WatchedProject::new(context.project()?);
    let doctor = project.services.doctor();
    let checkup = if args.live {
        doctor.check_live().await
    } else {
        doctor.check().await
    };
    project.live.clear();

    context
        .out
        .result(&checkup, || view::doctor::render(&checkup));
    Ok(Exit::of_check(checkup.ok))
}
