//! `stipule approve` and `stipule reject`, which answer a run that waits.

use std::path::PathBuf;

use serde_json::Value;
use stipule_engine::event::Answer;
use stipule_service::{Proposal, RunSelector, Verdict};
use stipule_workspace::Result;

use super::context::Context;
use super::outcome::report_run;
use crate::exit::Exit;
use crate::input::{apply_corrections, parse_whole_value, read_input};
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

#[derive(clap::Args)]
pub(crate) struct ApproveArgs {
    #[command(flatten)]
    target: Args,
    #[command(flatten)]
    correction: Correction,
}

#[derive(clap::Args, Default)]
struct Correction {
    /// Correct one field of the step's `edit` value, such as `total=12` or `lines[0].amount=5`.
    /// The value is parsed as the type in the schema
    #[arg(long = "set", value_name = "KEY=VALUE")]
    assignments: Vec<String>,
    /// Replace the whole `edit` value. A string needs no JSON quotes
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    value: Option<String>,
    /// Replace it with a JSON or YAML file, or with JSON from standard input (`-`)
    #[arg(long, value_name = "FILE", conflicts_with = "value")]
    value_file: Option<PathBuf>,
}

impl Correction {
    fn is_empty(&self) -> bool {
        self.assignments.is_empty() && self.value.is_none() && self.value_file.is_none()
    }

    /// Returns the corrected value. The service validates it.
    fn apply(&self, proposal: Proposal, context: &Context) -> Result<Value> {
        let mut value = proposal.value;
        if let Some(text) = &self.value {
            value = parse_whole_value(text, &proposal.schema)?;
        }
        if let Some(path) = &self.value_file {
            let file = context.open(path)?;
            value = read_input(file.reader, &file.name)?;
        }
        apply_corrections(&mut value, &self.assignments, &proposal.schema)?;
        Ok(value)
    }
}

pub(super) async fn approve(args: ApproveArgs, context: &Context) -> Result<Exit> {
    send(args.target, Answer::Approve, &args.correction, context).await
}

pub(super) async fn execute(args: Args, answer: Answer, context: &Context) -> Result<Exit> {
    send(args, answer, &Correction::default(), context).await
}

async fn send(
    args: Args,
    answer: Answer,
    correction: &Correction,
    context: &Context,
) -> Result<Exit> {
    let project = context.project_for_runs()?;
    let services = &project.services;

    let mut verdict = Verdict {
        answer,
        step: args.step,
        wait: args.signature.number,
        note: args.signature.note,
        principal: args.signature.principal,
    };
    let id = services.history().find(&args.run).await?;
    let approvals = services.approvals().await?;
    if !correction.is_empty() {
        let proposal = approvals.proposal(&id, &verdict).await?;
        verdict.wait = Some(proposal.wait);
        verdict.answer = Answer::Correct(correction.apply(proposal, context)?);
    }

    // Until here, Ctrl-C simply ends the command, also while it reads standard input.
    stop_on_interrupt(services.stop());
    let run = approvals
        .with_paths_from(context.directory.clone())
        .answer(&id, verdict, &context.caller())
        .await;
    report_run(run, &project, context).await
}
