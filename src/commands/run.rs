//! `stipule run`

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use serde_json::json;
use stipule::engine::Status;
use stipule::engine::record::Run;
use stipule::{Error, Project, Result, RunOptions, Runner, read_input};

use super::{Context, Versions, stop_on_interrupt};
use crate::exit::Exit;
use crate::view::{self, Live, counted};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The name of a file under `workflows/`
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
    /// How many of a batch's runs go on at once
    #[arg(long, value_name = "N", default_value_t = 8, requires = "batch", value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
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
    let runner = project
        .runner(&args.workflow, RunOptions { model: args.model.clone(), versions: args.versions.clone().into() })
        .await?;
    context.out.remarks(&runner.remarks);
    if let Some(path) = &args.batch {
        return batch(path, &args, &project, &runner, &live, context).await;
    }
    let mut input = match &args.input {
        Some(path) => open(path, context).and_then(|(reader, name)| read_input(reader, &name))?,
        None => json!({}),
    };
    args.assignments.iter().try_for_each(|assignment| runner.assign(&mut input, assignment))?;
    stop_on_interrupt(&project);
    let run = runner.run(input, args.idempotency_key.as_deref()).await;
    live.clear();
    Ok(conclude(&run?, context))
}

/// How every command that carries a run on ends.
pub(super) fn conclude(run: &Run, context: &Context) -> Exit {
    context.out.note(&view::run::ending(run, &context.invocation()));
    if context.out.is_json() {
        context.out.json(run);
    } else if run.status == Status::Succeeded {
        context.out.json(&run.output);
    }
    run.status.into()
}

async fn batch(
    path: &Path,
    args: &Args,
    project: &Project,
    runner: &Runner<'_>,
    live: &Live,
    context: &Context,
) -> Result<Exit> {
    let (reader, name) = open(path, context)?;
    let batch = runner.read_batch(reader, &name, &args.assignments)?;
    let (lines, started, stop) = (batch.lines, Instant::now(), project.stopper());
    let (mut exit, mut succeeded, mut failed) = (Exit::Done, 0, 0);
    stop_on_interrupt(project);
    live.count_runs(lines);
    let finished = runner.run_batch(batch, args.concurrency.into(), args.idempotency_key.as_deref(), |run| {
        exit = exit.max(run.status.into());
        succeeded += usize::from(run.status == Status::Succeeded);
        failed += usize::from(Exit::from(run.status) == Exit::Failed);
        live.run_ended(failed, || context.out.json_line(&run));
        // Nobody would see the answers that we went on paying for.
        if context.out.is_closed() {
            stop.request();
        }
    });
    let finished = finished.await;
    live.clear();
    let unfinished = lines as usize - succeeded - failed;
    let rest = if unfinished > 0 { format!(", {unfinished} unfinished") } else { String::new() };
    let took = view::duration(started.elapsed());
    context
        .out
        .note(&format!("{} in {took}: {succeeded} succeeded, {failed} failed{rest}.", counted(lines as usize, "run")));
    match finished {
        Err(error) if succeeded + failed > 0 => {
            context.out.error(&error);
            Ok(Exit::Failed)
        }
        other => other.map(|()| if stop.is_requested() { Exit::Interrupted } else { exit }),
    }
}

/// Opens a file, or standard input for `-`, and gives its name for messages.
fn open(path: &Path, context: &Context) -> Result<(Box<dyn Read>, String)> {
    if path == Path::new("-") {
        return Ok((Box::new(io::stdin()), "standard input".to_owned()));
    }
    let name = path.display().to_string();
    let file = File::open(context.directory.join(path)).map_err(|error| {
        let failure = Error::usage(format!("cannot read `{}`: {error}", view::brief_text(&name)));
        match name.starts_with('{') {
            true => failure.help("this option takes a file; give values with `--set KEY=VALUE`"),
            false if path.exists() => failure.help("with `-C DIR`, a relative path starts in DIR"),
            false => failure,
        }
    })?;
    Ok((Box::new(file), name))
}
