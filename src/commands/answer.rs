//! `stipule approve` and `stipule reject`, which answer a run that waits.

use stipule_engine::event::Answer;
use stipule_service::{RunSelector, Verdict};
use stipule_workspace::Result;

use super::context::Context;
use super::outcome::report_run;
use crate::exit::Exit;
use crate::signals::stop_on_interrupt;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run ID, a prefix of one, or `last`
    pub run: RunSelector,
    /// The waiting step. Optional if only one step is waiting
    pub step: Option<String>,
    #[command(flatten)]
    pub signature: Signature,
}

#[derive(clap::Args)]
pub(crate) struct Signature {
    /// Answer only the request with this number, not a later one from the same step
    #[arg(long, value_name = "N")]
    number: Option<u32>,
    /// A reason to store with the answer
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Answer as this principal. Your own user name is recorded too
    #[arg(long = "as", value_name = "PRINCIPAL")]
    principal: Option<String>,
}

pub(super) async fn execute(args: Args, answer: Answer, context: &Context) -> Result<Exit> {
    let project = context.project_for_runs()?;
    let services = &project.services;
    stop_on_interrupt(services.stop());

    let verdict = Verdict {
        answer,
        step: args.step,
        wait: args.signature.number,
        note: args.signature.note,
        principal: args.signature.principal,
    };
    let id = services.history().find(&args.run).await?;
    let run = services
        .approvals()
        .await?
        .with_paths_from(context.directory.clone())
        .answer(&id, verdict, &context.caller())
        .await;
    report_run(run, &project, context).await
}
