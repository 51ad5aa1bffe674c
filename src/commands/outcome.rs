//! How each command that drives a run ends: asking for approvals, and printing the result.

use std::io::{self, Write};
use std::time::Duration;

use stipule_engine::event::Answer;
use stipule_engine::record::Run;
use stipule_engine::{RunId, Status, Stop, Timestamp, Wait, WaitKind};
use stipule_service::{History, Services, Verdict, current_user};
use stipule_workspace::Result;

use super::context::{Context, WatchedProject};
use crate::exit::Exit;
use crate::view;

/// The prompt under the question of an approval.
pub(super) const APPROVAL_PROMPT: &str = "Approve? [y]es, [n]o, or Enter to decide later: ";

/// A process that waits for a run's turn has started that run after this many looks.
const PICK_UP_LOOKS: u32 = 25;
const PICK_UP_INTERVAL: Duration = Duration::from_millis(20);

/// Prints how a run has ended. On a terminal, it first asks for the approvals that the run waits
/// for.
pub(super) async fn report_run(
    run: Result<Run>,
    project: &WatchedProject,
    context: &Context,
) -> Result<Exit> {
    let services = &project.services;
    project.live.clear();
    let mut run = run?;
    while let Some(verdict) = ask_for_approval(&run, services.stop(), context).await {
        let answered = services
            .approvals()
            .await?
            .answer(&run.id, verdict, &context.caller())
            .await;
        project.live.clear();
        run = answered?;
    }

    let ending = describe_ending(&run, services, context).await;
    context.out.note(&ending);
    if context.out.is_json() {
        context.out.json(&run);
    } else if run.status == Status::Succeeded {
        context.out.json(&run.output);
    }
    services.finish_follow_ups().await;

    // A run is still running only if another process drives it, which has read this one's request.
    if run.status == Status::Running && !services.stop().is_requested() {
        return Ok(Exit::Done);
    }
    Ok(run.status.into())
}

/// Says how a run has ended or stopped, how its queue stands, and what to type next.
pub(super) async fn describe_ending(run: &Run, services: &Services, context: &Context) -> String {
    let mut text = view::run::ending(run, &context.invocation());
    if let Some(queue) = describe_queue(run, services, context).await {
        text += &format!("\n{queue}");
    }
    text
}

/// Says what a queued run waits for, or which run has got the turn of one that has ended.
///
/// This is only advice, so it is left out if the store cannot be read.
pub(super) async fn describe_queue(
    run: &Run,
    services: &Services,
    context: &Context,
) -> Option<String> {
    let history = services.history();
    let program = context.invocation();

    if run.status == Status::Queued {
        let place = history.queue_place(&run.id).await.ok()??;
        let mut stalled = None;
        if !place.has_turn {
            stalled = first_stalled(&place.holders, &history).await;
        }
        return Some(view::run::queue_place(run, &place, stalled, &program));
    }
    if run.status.has_ended() && run.concurrency.is_some() {
        let next = history.first_with_turn(&run.workflow).await.ok()??;
        if stays_queued(&next, &history).await {
            return Some(view::run::turn_has_come(&next, &program));
        }
    }
    None
}

/// Returns the first of these runs that could go on, and that no process drives.
async fn first_stalled<'a>(holders: &'a [RunId], history: &History) -> Option<&'a RunId> {
    let is_overdue = |wait: &Wait| wait.expires_at.is_some_and(|at| at <= Timestamp::now());
    for id in holders {
        let holder = history.run(id).await.ok()?;
        let is_stalled = match holder.status {
            Status::Interrupted | Status::Queued => true,
            Status::Waiting => holder.waiting.iter().any(is_overdue),
            _ => false,
        };
        if is_stalled {
            return Some(id);
        }
    }
    None
}

/// Gives a process that waits for this run a moment to start it, and returns whether none has.
async fn stays_queued(run: &RunId, history: &History) -> bool {
    for _ in 0..PICK_UP_LOOKS {
        tokio::time::sleep(PICK_UP_INTERVAL).await;
        if !matches!(history.status(run).await, Ok(Status::Queued)) {
            return false;
        }
    }
    true
}

async fn ask_for_approval(run: &Run, stop: &Stop, context: &Context) -> Option<Verdict> {
    let wait = approval_to_ask(run, context)?;
    context.out.note(&view::run::question(wait));
    _ = write!(io::stderr(), "{APPROVAL_PROMPT}");

    let line = tokio::select! {
        line = tokio::task::spawn_blocking(read_line) => line.ok()??,
        () = stop.requested() => return None,
    };
    parse_verdict(&line, wait)
}

/// Returns the first approval that the person at the terminal can give, if there is such a person.
pub(super) fn approval_to_ask<'a>(run: &'a Run, context: &Context) -> Option<&'a Wait> {
    if run.status != Status::Waiting || !context.is_interactive() {
        return None;
    }
    let user = current_user();
    let mut waits = run.waiting.iter();
    waits.find(|wait| wait.kind == WaitKind::Approval && wait.approval.admits(&user))
}

/// Returns the verdict that a typed line gives, unless it leaves the question for later.
pub(super) fn parse_verdict(line: &str, wait: &Wait) -> Option<Verdict> {
    let answer = match line.trim().to_lowercase().as_str() {
        "y" | "yes" => Answer::Approve,
        "n" | "no" => Answer::Reject,
        _ => return None,
    };
    Some(Verdict {
        answer,
        step: Some(wait.step.to_string()),
        wait: Some(wait.number),
        note: None,
        principal: None,
    })
}

fn read_line() -> Option<String> {
    io::stdin().lines().next()?.ok()
}
