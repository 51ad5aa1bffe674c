//! `stipule why`

use serde_json::json;
use stipule::Result;

use super::Context;
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run's id, the start of one, or `last`
    #[arg(default_value = "last")]
    run: String,
    /// Only this step, or one item of it, such as `draft[3]`
    step: Option<String>,
    /// Also show the whole conversation with the model
    #[arg(long)]
    messages: bool,
}

pub(super) async fn execute(args: &Args, context: &Context) -> Result<Exit> {
    let project = context.project()?;
    let (run, decisions) = project
        .why(&project.find_run(&args.run).await?, args.step.as_deref())
        .await?;
    context.out.result(&json!({"decisions": decisions}), || {
        view::why::account(&run, &decisions, args.step.as_deref(), args.messages)
    });
    Ok(Exit::Done)
}
