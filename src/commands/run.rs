//! `stipule run`

use std::path::PathBuf;

use serde_json::json;
use stipule::engine::Status;
use stipule::engine::record::Run;
use stipule::{Project, Result, RunOptions, read_input};

use super::{Context, Versions, answer, batch, stop_on_interrupt};
use crate::exit::Exit;
use crate::view::{self, Live};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The name of a file under `workflows/`, or its `id`
    workflow: String,
    /// Read the input from a JSON or YAML file, or as JSON from standard input (`-`)
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Give one input, read as the type that the workflow's schema says
    #[arg(long = "set", value_name = "KEY=VALUE")]
    assignments: Vec<String>,
    /// Run once for each line of a JSON Lines file, and print a run for each, in order
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    batch: Option<PathBuf>,
    #[command(flatten)]
    limits: batch::Args,
    /// Act as this principal; it is recorded as a claim, beside your own name
    #[arg(long = "as", value_name = "PRINCIPAL")]
    principal: Option<String>,
    /// Let this model answer every step: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    /// Give the same run when asked again with this key, instead of starting another
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
    #[command(flatten)]
    versions: Versions,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    if args.batch.is_some() {
        context.out.print_only_lines();
    }
    let (project, live) = context.watched_project()?;
    let options = RunOptions {
        model: args.model,
        versions: args.versions.into(),
        principal: args.principal,
    };
    let runner = project.runner(&args.workflow, options).await?;
    context.out.remarks(&runner.remarks);
    if let Some(path) = &args.batch {
        let options = args
            .limits
            .into_options(args.assignments, args.idempotency_key);
        return batch::execute(
            context.open(path)?,
            &options,
            &project,
            &runner,
            &live,
            context,
        )
        .await;
    }
    let mut input = match &args.input {
        Some(path) => context
            .open(path)
            .and_then(|(reader, name)| read_input(reader, &name))?,
        None => json!({}),
    };
    args.assignments
        .iter()
        .try_for_each(|assignment| runner.assign(&mut input, assignment))?;
    stop_on_interrupt(&project);
    let run = runner.run(input, args.idempotency_key.as_deref()).await;
    let exit = conclude(run, &project, &live, context).await?;
    runner.finish().await.map(|()| exit)
}

/// How every command that carries a run on ends. On a terminal, it first asks for the approvals
/// that the run waits for.
pub(super) async fn conclude(
    run: Result<Run>,
    project: &Project,
    live: &Live,
    context: &Context,
) -> Result<Exit> {
    live.clear();
    let mut run = run?;
    while let Some(verdict) = answer::prompt(&run, project, context).await {
        let answered = project.answer(&run.id, verdict).await;
        live.clear();
        run = answered?;
    }
    context
        .out
        .note(&view::run::ending(&run, &context.invocation()));
    if context.out.is_json() {
        context.out.json(&run);
    } else if run.status == Status::Succeeded {
        context.out.json(&run.output);
    }
    project.finish_shadows().await;
    // It is still running only if another process drives it, which has heard what there was to say.
    Ok(
        if run.status == Status::Running && !project.stopper().is_requested() {
            Exit::Done
        } else {
            run.status.into()
        },
    )
}
