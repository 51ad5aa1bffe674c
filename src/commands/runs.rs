//! `stipule runs`, which looks at stored runs and steers them.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use stipule_engine::Status;
use stipule_engine::event::Answer;
use stipule_engine::record::Run;
use stipule_service::{
    Accepted, ForkOptions, ForkStart, RunExport, RunFilter, RunOptions, RunSelector,
};
use stipule_source::json;
use stipule_workspace::Result;

use super::answer;
use super::arguments::{VersionArgs, parse_duration, where_condition};
use super::context::Context;
use super::outcome::{describe_queue, report_run};
use crate::exit::Exit;
use crate::signals::stop_on_interrupt;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List runs, newest first
    List {
        /// List only the runs with this status: queued, running, waiting, interrupted, succeeded,
        /// failed or cancelled
        #[arg(long)]
        status: Option<Status>,
        /// List only the runs that match this expression, such as "input.customer == 'acme'"
        #[arg(long = "where", value_name = "EXPR")]
        condition: Option<String>,
        /// List at most this many runs
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show a run and each of its steps
    Show {
        /// A run ID, a prefix of one, or `last`
        #[arg(default_value = "last")]
        run: RunSelector,
    },
    /// Show where a run spent its time, as a waterfall chart
    Trace {
        /// A run ID, a prefix of one, or `last`
        #[arg(default_value = "last")]
        run: RunSelector,
        /// Show every item of a long loop, not only the first, failed and slowest items
        #[arg(long)]
        all: bool,
    },
    /// Print a run as workflow-state.yaml
    State {
        /// A run ID, a prefix of one, or `last`
        #[arg(default_value = "last")]
        run: RunSelector,
        /// Write workflow-state.yaml and decision-log.md into this folder instead
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// List the files of a run, or save them
    Files {
        /// A run ID, a prefix of one, or `last`
        #[arg(default_value = "last")]
        run: RunSelector,
        /// Write the files into this folder. No file there is replaced
        #[arg(long, value_name = "DIR")]
        save: Option<PathBuf>,
    },
    /// Resume a run that is interrupted or due, or retry the failed steps of a failed run
    Resume {
        /// A run ID, a prefix of one, or `last`
        run: RunSelector,
        /// Use this model for the remaining steps: a name from `stipule.yaml`, or PROVIDER/MODEL
        #[arg(long, value_name = "MODEL")]
        model: Option<String>,
    },
    /// Record the outcome of a write that is in doubt, and resume the run
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Resolve {
        /// A run ID, a prefix of one, or `last`
        run: RunSelector,
        /// The step that is in doubt. Optional if there is only one
        step: Option<String>,
        /// The write was applied, and this is its result
        #[arg(long, value_name = "JSON", group = "outcome", value_parser = parse_json)]
        output: Option<Value>,
        /// The write was not applied: send it again
        #[arg(long, group = "outcome")]
        retry: bool,
        /// The write was not applied: fail its step
        #[arg(long, group = "outcome")]
        fail: bool,
        #[command(flatten)]
        signature: answer::Signature,
    },
    /// Run one step or the failed items again, as a new run that reuses the other results
    #[command(group = clap::ArgGroup::new("start").required(true))]
    Fork {
        /// A run ID, a prefix of one, or `last`
        run: RunSelector,
        /// The first step to run again
        #[arg(long, value_name = "STEP", group = "start")]
        from: Option<String>,
        /// Run only the failed items of loops again, and what follows them
        #[arg(long, group = "start")]
        failed_items: bool,
        /// Allow the new run to send writes that were already sent
        #[arg(long)]
        repeat_writes: bool,
        /// Use this model: a name from `stipule.yaml`, or PROVIDER/MODEL
        #[arg(long, value_name = "MODEL")]
        model: Option<String>,
        /// Run as this principal. Your own user name is recorded too
        #[arg(long = "as", value_name = "PRINCIPAL")]
        principal: Option<String>,
        #[command(flatten)]
        versions: VersionArgs,
    },
    /// Delete old finished runs, and free their disk space
    Prune {
        /// Delete the runs that ended at least this long ago, such as `30d`. Unfinished runs,
        /// published versions and rollout totals are kept
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        older_than: Duration,
    },
    /// Cancel a run permanently, even if another process is running it
    Cancel {
        /// A run ID, a prefix of one, or `last`
        run: RunSelector,
    },
}

fn parse_json(text: &str) -> Result<Value, json::JsonError> {
    json::parse(text)
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    match command {
        Command::List {
            status,
            condition,
            limit,
        } => {
            let filter = RunFilter {
                status,
                condition: condition.map(where_condition),
                limit,
                ..RunFilter::default()
            };
            list(&filter, context).await
        }
        Command::Show { run } => show(&run, context).await,
        Command::Trace { run, all } => trace(&run, all, context).await,
        Command::State { run, out } => export(&run, out.as_deref(), context).await,
        Command::Files { run, save } => files(&run, save.as_deref(), context).await,
        Command::Resume { run, model } => resume(&run, model.as_deref(), context).await,
        Command::Resolve {
            run,
            step,
            output,
            retry,
            signature,
            ..
        } => {
            let answer = match output {
                Some(output) => Answer::Output(output),
                None if retry => Answer::Retry,
                None => Answer::Fail,
            };
            answer::execute(
                answer::Args {
                    run,
                    step,
                    signature,
                },
                answer,
                context,
            )
            .await
        }
        Command::Fork {
            run,
            from,
            repeat_writes,
            model,
            principal,
            versions,
            ..
        } => {
            let start = match from {
                Some(step) => ForkStart::Step(step),
                None => ForkStart::FailedItems,
            };
            let options = ForkOptions {
                start,
                repeat_writes,
                run: RunOptions {
                    model,
                    versions: versions.parse()?,
                    principal,
                },
            };
            fork(&run, &options, context).await
        }
        Command::Prune { older_than } => prune(older_than, context).await,
        Command::Cancel { run } => cancel(&run, context).await,
    }
}

async fn list(filter: &RunFilter, context: &Context) -> Result<Exit> {
    let history = context.project()?.history();
    let mut list = context.out.list("No runs.");
    let print = |run| {
        list.push(&run, || view::run::row(&run));
        if context.out.is_closed() {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };

    let result = history.list(filter, print).await;
    list.finish(result)?;
    Ok(Exit::Done)
}

async fn show(selector: &RunSelector, context: &Context) -> Result<Exit> {
    let services = context.project_for_runs()?.services;
    let history = services.history();
    let run = history.run(&history.find(selector).await?).await?;

    let mut queue = String::new();
    if run.status == Status::Queued
        && let Some(place) = describe_queue(&run, &services, context).await
    {
        queue = format!("\n\n{place}");
    }
    let render = || view::run::render(&run, &context.invocation()) + &queue;
    context.out.result(&run, render);
    Ok(Exit::Done)
}

async fn trace(selector: &RunSelector, all_items: bool, context: &Context) -> Result<Exit> {
    let history = context.project()?.history();
    let (run, trace) = history.trace(&history.find(selector).await?).await?;
    context
        .out
        .result(&trace, || view::trace::waterfall(&run, &trace, all_items));
    Ok(Exit::Done)
}

async fn export(selector: &RunSelector, folder: Option<&Path>, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let id = services.history().find(selector).await?;
    let export = RunExport::new(&services.decisions().of_run(&id).await?);

    let Some(folder) = folder else {
        context
            .out
            .prompt(&export.state, export.state_as_yaml()?.trim_end());
        return Ok(Exit::Done);
    };
    let paths = export.write(&context.directory.join(folder))?;
    let paths: Vec<_> = paths
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    context
        .out
        .result(&export.state, || format!("Wrote {}.", paths.join(" and ")));
    Ok(Exit::Done)
}

async fn files(selector: &RunSelector, folder: Option<&Path>, context: &Context) -> Result<Exit> {
    let services = context.project()?;
    let id = services.history().find(selector).await?;
    let Some(folder) = folder else {
        let files = services.files().of_run(&id).await?;
        context.out.result(&files, || view::files::list(&files));
        return Ok(Exit::Done);
    };

    let target = context.directory.join(folder);
    let saved = services.files().save(&id, &target).await?;
    let mut list = context.out.list("No files.");
    for (file, path) in saved {
        let path = folder.join(path.file_name().unwrap_or_default());
        let mut document = file.to_json();
        document["path"] = path.to_string_lossy().into();
        list.push(&document, || view::files::saved(&file, &path));
    }
    list.finish(Ok(()))?;
    Ok(Exit::Done)
}

async fn resume(selector: &RunSelector, model: Option<&str>, context: &Context) -> Result<Exit> {
    let project = context.project_for_runs()?;
    let services = &project.services;
    stop_on_interrupt(services.stop());

    let id = services.history().find(selector).await?;
    let accepted = services.runs().await?.resume(&id, model).await;
    report_run(finish(accepted).await, &project, context).await
}

async fn fork(selector: &RunSelector, options: &ForkOptions, context: &Context) -> Result<Exit> {
    let project = context.project_for_runs()?;
    let services = &project.services;
    stop_on_interrupt(services.stop());

    let parent = services.history().find(selector).await?;
    let accepted = services
        .forks()
        .await?
        .fork(&parent, options, &context.caller())
        .await;
    report_run(finish(accepted).await, &project, context).await
}

async fn finish(accepted: Result<Accepted>) -> Result<Run> {
    accepted?.finish().await
}

async fn prune(older_than: Duration, context: &Context) -> Result<Exit> {
    let pruned = context.project()?.history().prune(older_than).await?;
    let runs = view::counted(pruned.runs as usize, "run");
    let megabytes = pruned.freed_bytes as f64 / 1e6;
    context.out.result(&pruned, || {
        format!("Deleted {runs}, and freed {megabytes:.1} MB.")
    });
    Ok(Exit::Done)
}

async fn cancel(selector: &RunSelector, context: &Context) -> Result<Exit> {
    let services = context.project_for_runs()?.services;
    let id = services.history().find(selector).await?;
    let run = services
        .runs()
        .await?
        .cancel(&id, &context.caller())
        .await?;

    if run.status != Status::Cancelled {
        context
            .out
            .notes(&["the run had already ended, so nothing was cancelled".to_owned()]);
    }
    context.out.result(&run, || view::run::headline(&run));
    if let Some(queue) = describe_queue(&run, &services, context).await {
        context.out.note(&queue);
    }
    Ok(run.status.into())
}
