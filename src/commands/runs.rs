//! `stipule runs`, which looks at stored runs and steers them.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde_json::Value;
use stipule_engine::Status;
use stipule_engine::event::Answer;
use stipule_engine::record::Run;
use stipule_service::{Accepted, ForkOptions, RunExport, RunFilter, RunOptions, RunSelector};
use stipule_source::json;
use stipule_workspace::Result;

use super::answer;
use super::arguments::{VersionArgs, parse_duration, where_condition};
use super::context::Context;
use super::outcome::report_run;
use crate::exit::Exit;
use crate::signals::stop_on_interrupt;
use crate::view;

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// List runs, newest first
    List {
        /// Only runs with this status: running, waiting, interrupted, succeeded, failed or
        /// cancelled
        #[arg(long)]
        status: Option<Status>,
        /// Only runs of which this expression holds, such as "input.customer == 'acme'"
        #[arg(long = "where", value_name = "EXPR")]
        condition: Option<String>,
        /// At most this many
        #[arg(long, value_name = "N")]
        limit: Option<usize>,
    },
    /// Show a run and each of its steps
    Show {
        /// A run's id, the start of one, or `last`
        #[arg(default_value = "last")]
        run: RunSelector,
    },
    /// Draw where a run's time went, as a waterfall
    Trace {
        /// A run's id, the start of one, or `last`
        #[arg(default_value = "last")]
        run: RunSelector,
        /// Draw every item of a long loop, not only the first, the failed and the slowest
        #[arg(long)]
        all: bool,
    },
    /// Print a run as workflow-state.yaml
    State {
        /// A run's id, the start of one, or `last`
        #[arg(default_value = "last")]
        run: RunSelector,
        /// Write that and decision-log.md into this folder instead
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Carry on an interrupted run, or try a failed run's failed steps again
    Resume {
        /// A run's id, the start of one, or `last`
        run: RunSelector,
        /// Let this model answer the remaining steps: a name from `stipule.yaml`, or PROVIDER/MODEL
        #[arg(long, value_name = "MODEL")]
        model: Option<String>,
    },
    /// Say what became of a write that is in doubt, and carry the run on
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Resolve {
        /// A run's id, the start of one, or `last`
        run: RunSelector,
        /// It may be left out if only one is in doubt
        step: Option<String>,
        /// It was applied, and this is its result
        #[arg(long, value_name = "JSON", group = "outcome", value_parser = parse_json)]
        output: Option<Value>,
        /// It was not applied: send it again
        #[arg(long, group = "outcome")]
        retry: bool,
        /// It was not applied: fail its step
        #[arg(long, group = "outcome")]
        fail: bool,
        #[command(flatten)]
        signature: answer::Signature,
    },
    /// Start a new run that keeps every result not downstream of a step
    Fork {
        /// A run's id, the start of one, or `last`
        run: RunSelector,
        /// The first step to run again
        #[arg(long, value_name = "STEP")]
        from: String,
        /// Go ahead although writes would be made again
        #[arg(long)]
        repeat_writes: bool,
        /// Let this model answer: a name from `stipule.yaml`, or PROVIDER/MODEL
        #[arg(long, value_name = "MODEL")]
        model: Option<String>,
        /// Act as this principal
        #[arg(long = "as", value_name = "PRINCIPAL")]
        principal: Option<String>,
        #[command(flatten)]
        versions: VersionArgs,
    },
    /// Delete the runs that ended long ago, and free their space
    Prune {
        /// Such as `30d`. Unfinished runs, published versions and the totals of rollouts are kept
        #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
        older_than: Duration,
    },
    /// End a run for good, whichever process is running it
    Cancel {
        /// A run's id, the start of one, or `last`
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
        } => {
            let options = ForkOptions {
                from,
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
    let history = context.project_for_runs()?.services.history();
    let run = history.run(&history.find(selector).await?).await?;
    context
        .out
        .result(&run, || view::run::render(&run, &context.invocation()));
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
            .notes(&["it had already ended, so nothing was cancelled".to_owned()]);
    }
    context.out.result(&run, || view::run::headline(&run));
    Ok(run.status.into())
}
