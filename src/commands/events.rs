//! `stipule events`, which sends events to runs and lists them.

use std::ops::ControlFlow;
use std::path::Path;

use serde_json::Value;
use stipule_service::{EventFilter, NewEvent};
use stipule_source::json;
use stipule_workspace::{Error, Result};

use super::context::Context;
use super::outcome::describe_ending;
use crate::exit::Exit;
use crate::input::read_input;
use crate::signals::stop_on_interrupt;
use crate::view;

/// Beyond so many, the runs that one event has woken are only counted.
const MAX_DESCRIBED_RUNS: usize = 10;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Send an event, and resume the runs that wait for it
    Send(SendArgs),
    /// List events, newest first
    List {
        /// List only the events with this name
        name: Option<String>,
        /// List only the events with this key
        #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
        key: Option<String>,
        /// List at most this many events
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
}

#[derive(clap::Args)]
pub(crate) struct SendArgs {
    /// The name that a `wait` step gives as its `event`
    name: String,
    /// What the event is about, such as the ID of a ticket
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    key: String,
    /// The output of the waiting step: JSON, `@FILE`, or `-` for standard input. By default, null
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    data: Option<String>,
    /// Ignore this event if one with the same name, key and ID was sent before
    #[arg(long, value_name = "ID", allow_negative_numbers = true)]
    id: Option<String>,
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::Send(args) => send(args, context).await,
        Command::List { name, key, limit } => {
            list(&EventFilter { name, key, limit }, context).await
        }
    }
}

/// Succeeds once the event is stored, whatever becomes of the runs, so that no script sends it
/// again because a run has failed.
async fn send(args: SendArgs, context: &Context) -> Result<Exit> {
    let project = context.project_for_runs()?;
    let services = &project.services;
    let event = NewEvent {
        name: args.name,
        key: args.key.into(),
        id: args.id,
        data: read_data(args.data.as_deref(), context)?,
    };

    let events = services.events().await?;
    let sent = events.send(event, &context.caller()).await?;
    context.out.result(&sent, || view::events::sent(&sent));
    if let Some(near_miss) = &sent.near_miss {
        context.out.note(&view::waits::near_miss(near_miss));
    }

    stop_on_interrupt(services.stop());
    if sent.woken.len() > 1 {
        // The steps of several runs cannot share one display.
        project.live.count_runs(sent.woken.len() as u64);
    }
    let count_run = || project.live.runs_ended(1, 0, || {});
    let woken = events.wake_and_report(&sent.woken, count_run).await;
    project.live.clear();

    let (described, counted) = woken.split_at(woken.len().min(MAX_DESCRIBED_RUNS));
    for woken in described {
        let text = match &woken.run {
            Ok(run) => describe_ending(run, services, context).await,
            Err(error) => view::events::obstacle(&woken.id, error, &context.invocation()),
        };
        context.out.note(&text);
    }
    if !counted.is_empty() {
        context.out.note(&view::events::other_runs(counted));
    }
    services.finish_follow_ups().await;

    if services.stop().is_requested() {
        return Ok(Exit::Interrupted);
    }
    Ok(Exit::Done)
}

fn read_data(argument: Option<&str>, context: &Context) -> Result<Value> {
    let Some(text) = argument else {
        return Ok(Value::Null);
    };
    if text == "-" || text.starts_with('@') {
        let path = text.strip_prefix('@').unwrap_or(text);
        let file = context.open(Path::new(path))?;
        return read_input(file.reader, &file.name);
    }

    json::parse_input(text).map_err(|cause| {
        Error::invalid_input(format!("`--data` {}: {cause}", cause.summary()))
            .with_help(r#"quote it for the shell, as in `--data '{"answer": "yes"}'`"#)
    })
}

async fn list(filter: &EventFilter, context: &Context) -> Result<Exit> {
    let history = context.project()?.history();
    let mut list = context.out.list("No events.");
    let print = |event| {
        list.push(&event, || view::events::row(&event));
        if context.out.is_closed() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };

    let result = history.list_events(filter, print).await;
    list.finish(result)?;
    Ok(Exit::Done)
}
