//! `stipule why`, which tells what made each decision of a run.

use serde_json::json;
use stipule_engine::record::WaitOutcome;
use stipule_service::{RunDecisions, RunSelector};
use stipule_workspace::Result;

use super::context::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run ID, a prefix of one, or `last`
    #[arg(default_value = "last")]
    run: RunSelector,
    /// Show only this step, or one item of a loop, such as `draft[3]`
    step: Option<String>,
    /// Also show the whole conversation with the model
    #[arg(long)]
    messages: bool,
}

pub(super) async fn execute(args: &Args, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let id = services.history().find(&args.run).await?;
    let step = args.step.as_deref();
    let RunDecisions { run, decisions } = services.decisions().explain(&id, step).await?;

    let log = services.history().commits(&id, 0).await?;
    let mut waits = WaitOutcome::all_in(log.iter().flatten());
    waits.retain(|wait| step.is_none_or(|step| wait.step.is_within(step)));

    let mut document = json!({"decisions": decisions});
    if !waits.is_empty() {
        document["waits"] = json!(waits);
    }
    context.out.result(&document, || {
        view::why::render(&run, &decisions, &waits, step, args.messages)
    });
    Ok(Exit::Done)
}
