//! `stipule approve` and `stipule reject`, and the prompt that does the same.

use std::io::{self, Write};

use stipule::engine::event::Answer;
use stipule::engine::record::Run;
use stipule::engine::{Status, WaitKind};
use stipule::{Project, Result, Verdict};

use super::run::conclude;
use super::{Context, stop_on_interrupt};
use crate::exit::Exit;
use crate::view;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A run's id, the start of one, or `last`
    pub run: String,
    /// It may be left out if only one step waits
    pub step: Option<String>,
    #[command(flatten)]
    pub signature: Signature,
}

#[derive(clap::Args)]
pub(crate) struct Signature {
    /// Answer only the wait with this number, and not a later one of the same step
    #[arg(long, value_name = "N")]
    number: Option<u32>,
    /// A reason, for the record
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Answer as this principal; it is recorded as a claim, beside your own name
    #[arg(long = "as", value_name = "PRINCIPAL")]
    principal: Option<String>,
}

pub(super) async fn execute(
    Args {
        run,
        step,
        signature,
    }: Args,
    answer: Answer,
    context: &Context,
) -> Result<Exit> {
    let (project, live) = context.watched_project()?;
    let verdict = Verdict {
        answer,
        step,
        wait: signature.number,
        note: signature.note,
        principal: signature.principal,
    };
    stop_on_interrupt(&project);
    conclude(
        project
            .answer(&project.find_run(&run).await?, verdict)
            .await,
        &project,
        &live,
        context,
    )
    .await
}

/// Asks the person at the terminal, if there is one, about the first approval that is theirs to
/// give.
pub(super) async fn prompt(run: &Run, project: &Project, context: &Context) -> Option<Verdict> {
    let user = stipule::current_user();
    let wait = run
        .waiting
        .iter()
        .find(|wait| wait.kind == WaitKind::Approval && wait.approval.admits(&user))?;
    if !context.is_attended() || run.status != Status::Waiting {
        return None;
    }
    context.out.note(&view::run::question(wait));
    _ = write!(
        io::stderr(),
        "Approve? [y]es, [n]o, or Enter to decide later: "
    );
    let (typed, stop) = (
        tokio::task::spawn_blocking(|| io::stdin().lines().next()?.ok()),
        project.stopper(),
    );
    let answer = tokio::select! {
        typed = typed => match typed.ok()??.trim().to_lowercase().as_str() {
            "y" | "yes" => Answer::Approve,
            "n" | "no" => Answer::Reject,
            _ => return None,
        },
        () = stop.requested() => return None,
    };
    Some(Verdict {
        answer,
        step: Some(wait.step.to_string()),
        wait: Some(wait.number),
        note: None,
        principal: None,
    })
}
