//! `stipule runs`

use std::ops::ControlFlow;

use stipule::engine::Status;
use stipule::engine::event::Answer;
use stipule::{Result, RunFilter, RunOptions};

use super::{Context, Versions, answer, run::conclude, stop_on_interrupt};
use crate::exit::Exit;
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
        run: String,
    },
    /// Draw where a run's time went, as a waterfall
    Trace {
        /// A run's id, the start of one, or `last`
        #[arg(default_value = "last")]
        run: String,
        /// Draw every item of a long loop, not only the first, the failed and the slowest
        #[arg(long)]
        all: bool,
    },
    /// Print a run as workflow-state.yaml
    State {
        /// A run's id, the start of one, or `last`
        #[arg(default_value = "last")]
        run: String,
        /// Write that and decision-log.md into this folder instead
        #[arg(long, value_name = "DIR")]
        out: Option<std::path::PathBuf>,
    },
    /// Carry on an interrupted run, or try a failed run's failed steps again
    Resume {
        /// A run's id, the start of one, or `last`
        run: String,
        /// Let this model answer the remaining steps: a name from `stipule.yaml`, or PROVIDER/MODEL
        #[arg(long, value_name = "MODEL")]
        model: Option<String>,
    },
    /// Say what became of a write that is in doubt, and carry the run on
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Resolve {
        /// A run's id, the start of one, or `last`
        run: String,
        /// It may be left out if only one is in doubt
        step: Option<String>,
        /// It was applied, and this is its result
        #[arg(long, value_name = "JSON", group = "outcome", value_parser = |text: &str| stipule::contracts::json::parse(text))]
        output: Option<serde_json::Value>,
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
        run: String,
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
        versions: Versions,
    },
    /// Delete the runs that ended long ago, and free their space
    Prune {
        /// Such as `30d`. Unfinished runs, published versions and the totals of rollouts are kept
        #[arg(long, value_name = "DURATION", value_parser = super::duration)]
        older_than: std::time::Duration,
    },
    /// End a run for good, whichever process is running it
    Cancel {
        /// A run's id, the start of one, or `last`
        run: String,
    },
}

pub(super) async fn execute(command: Command, context: &Context) -> Result<Exit> {
    let (project, live) = context.watched_project()?;
    match command {
        Command::List {
            status,
            condition,
            limit,
        } => {
            let mut list = context.out.list("No runs.");
            let filter = RunFilter {
                status,
                condition,
                limit,
                ..RunFilter::default()
            };
            let listed = project.runs(&filter, |run| {
                list.push(&run, || view::run::row(&run));
                if context.out.is_closed() {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                }
            });
            let listed = listed.await;
            list.finish(listed).map(|()| Exit::Done)
        }
        Command::Show { run } => {
            let run = project.run(&project.find_run(&run).await?).await?;
            context
                .out
                .result(&run, || view::run::account(&run, &context.invocation()));
            Ok(Exit::Done)
        }
        Command::Trace { run, all } => {
            let (run, trace) = project.trace(&project.find_run(&run).await?).await?;
            context
                .out
                .result(&trace, || view::trace::waterfall(&run, &trace, all));
            Ok(Exit::Done)
        }
        Command::State { run, out } => {
            let state = project.state(&project.find_run(&run).await?).await?;
            match out
                .map(|folder| state.write(&context.directory.join(folder)))
                .transpose()?
            {
                Some([first, second]) => context.out.result(&state.document, || {
                    format!("Wrote {} and {}.", first.display(), second.display())
                }),
                None => context
                    .out
                    .prompt(&state.document, state.yaml()?.trim_end()),
            }
            Ok(Exit::Done)
        }
        Command::Resume { run, model } => {
            stop_on_interrupt(&project);
            let run = project
                .resume(
                    &project.find_run(&run).await?,
                    &RunOptions {
                        model,
                        ..RunOptions::default()
                    },
                )
                .await;
            conclude(run, &project, &live, context).await
        }
        Command::Resolve {
            run,
            step,
            output,
            retry,
            signature,
            ..
        } => {
            let answer = output.map_or(
                if retry { Answer::Retry } else { Answer::Fail },
                Answer::Output,
            );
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
            stop_on_interrupt(&project);
            let options = RunOptions {
                model,
                versions: versions.into(),
                principal,
            };
            conclude(
                project
                    .fork(
                        &project.find_run(&run).await?,
                        &from,
                        &options,
                        repeat_writes,
                    )
                    .await,
                &project,
                &live,
                context,
            )
            .await
        }
        Command::Prune { older_than } => {
            let pruned = project.prune(older_than).await?;
            let (runs, megabytes) = (
                view::counted(pruned.runs as usize, "run"),
                pruned.freed_bytes as f64 / 1e6,
            );
            context.out.result(&pruned, || {
                format!("Deleted {runs}, and freed {megabytes:.1} MB.")
            });
            Ok(Exit::Done)
        }
        Command::Cancel { run } => {
            let run = project.cancel(&project.find_run(&run).await?).await?;
            if run.status != Status::Cancelled {
                context
                    .out
                    .notes(&["it had already ended, so nothing was cancelled".to_owned()]);
            }
            context.out.result(&run, || view::run::headline(&run));
            Ok(run.status.into())
        }
    }
}
