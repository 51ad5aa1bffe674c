//! `stipule run`, which runs a workflow once or for each line of a file.

use std::path::PathBuf;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use stipule_service::{RunOptions, start_up};
use stipule_workspace::Result;

use super::arguments::VersionArgs;
use super::batch::{self, BatchCommand};
use super::context::Context;
use super::outcome::report_run;
use crate::exit::Exit;
use crate::input::{apply_assignments, read_input};
use crate::signals::stop_on_interrupt;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The workflow's file name under `workflows/`, or its `id`
    workflow: String,
    /// Read the input from a JSON or YAML file, or as JSON from standard input (`-`)
    #[arg(long, value_name = "FILE")]
    input: Option<PathBuf>,
    /// Set one input property. The value is parsed as the type in the input schema. For a
    /// file, it is a path
    #[arg(long = "set", value_name = "KEY=VALUE")]
    assignments: Vec<String>,
    /// Run once for each line of a JSON Lines file, and print one result per line, in order
    #[arg(long, value_name = "FILE", conflicts_with = "input")]
    batch: Option<PathBuf>,
    /// Run as this principal. Your own user name is recorded too
    #[arg(long = "as", value_name = "PRINCIPAL")]
    principal: Option<String>,
    /// Use this model for every step: a name from `stipule.yaml`, or PROVIDER/MODEL
    #[arg(long, value_name = "MODEL")]
    model: Option<String>,
    /// If a run with this key exists, return or resume it instead of starting a new one
    #[arg(long, value_name = "KEY", value_parser = NonEmptyStringValueParser::new())]
    idempotency_key: Option<String>,
    #[command(flatten)]
    versions: VersionArgs,
    #[command(flatten)]
    limits: batch::Args,
}

pub(super) async fn execute(args: Args, context: &Context) -> Result<Exit> {
    if args.batch.is_some() {
        context.out.print_only_lines();
    }

    let project = context.project_for_runs()?;
    let options = RunOptions {
        model: args.model,
        versions: args.versions.parse()?,
        principal: args.principal,
    };
    let services = &project.services;
    let runner = start_up(services.runner(&args.workflow, options, context.caller())).await?;
    context.out.remarks(runner.remarks());

    if let Some(path) = &args.batch {
        let command = BatchCommand {
            context,
            project: &project,
            runner: &runner,
            assignments: &args.assignments,
            options: args.limits.into_options(args.idempotency_key),
        };
        return command.execute(context.open(path)?).await;
    }

    let mut input = json!({});
    let mut folder = context.directory.clone();
    if let Some(path) = &args.input {
        let file = context.open(path)?;
        input = read_input(file.reader, &file.name)?;
        folder = file.folder;
    }
    apply_assignments(
        &mut input,
        &args.assignments,
        runner.plan().input_schema.as_ref(),
        &context.directory,
    )?;

    stop_on_interrupt(project.services.stop());
    let key = args.idempotency_key.as_deref();
    let run = runner.run_with_paths(input, &folder, key).await;
    let exit = report_run(run, &project, context).await?;
    runner.finish().await?;
    Ok(exit)
}
