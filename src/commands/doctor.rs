//! `stipule doctor`

use stipule::Result;

use super::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Also spend a few tokens on each model, to prove that it does structured output and tools
    #[arg(long)]
    live: bool,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    let (project, progress) = context.watch(context.project()?);
    let checkup = if args.live {
        project.live_checkup().await
    } else {
        project.checkup().await
    };
    progress.clear();

    context
        .out
        .result(&checkup, || view::doctor::account(&checkup));
    Ok(if checkup.ok { Exit::Done } else { Exit::Failed })
}
