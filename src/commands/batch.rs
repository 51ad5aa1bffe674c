//! `stipule run --batch`

use std::io::Read;
use std::time::Instant;

use stipule::{BatchOptions, Project, Result, Runner};

use super::{Context, stop_on_interrupt};
use crate::exit::Exit;
use crate::view::{self, Live, counted};

#[derive(clap::Args)]
#[group(id = "limits", requires = "batch")]
pub(crate) struct Args {
    /// How many of a batch's runs go on at once
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..))]
    concurrency: u16,
    /// Report a batch's bad lines and run the rest
    #[arg(long)]
    keep_going: bool,
    /// Start no more of a batch's runs once they have cost this much
    #[arg(long, value_name = "USD", value_parser = |text: &str| text.parse().ok().filter(|usd: &f64| *usd >= 0.0).ok_or("expected an amount such as 2.50"))]
    budget_usd: Option<f64>,
    /// Start no more of a batch's runs once this many have failed
    #[arg(long, value_name = "N")]
    max_failures: Option<u64>,
}

impl Args {
    pub(super) fn into_options(
        self,
        assignments: Vec<String>,
        idempotency_key: Option<String>,
    ) -> BatchOptions {
        let Self {
            concurrency,
            keep_going,
            budget_usd,
            max_failures,
        } = self;
        BatchOptions {
            assignments,
            keep_going,
            concurrency: concurrency.into(),
            idempotency_key,
            budget_usd,
            max_failures,
        }
    }
}

pub(super) async fn execute(
    (reader, name): (Box<dyn Read>, String),
    options: &BatchOptions,
    project: &Project,
    runner: &Runner,
    live: &Live,
    context: &Context,
) -> Result<Exit> {
    let batch = runner.read_batch(reader, &name, options)?;
    let (lines, started, stop) = (batch.lines as usize, Instant::now(), project.stopper());
    let (mut exit, mut succeeded, mut failed, mut waiting) = (Exit::Done, 0, 0, 0);
    if !batch.bad_lines.is_empty() {
        context.out.note(&view::inert(&format!(
            "These lines of {name} are bad, and are left out:\n{}",
            batch.bad_lines.join("\n")
        )));
        exit = Exit::Failed;
    }
    stop_on_interrupt(project);
    live.count_runs(batch.lines);
    let finished = runner.run_batch(batch, options, |runs| {
        for run in &runs {
            match Exit::from(run.status) {
                Exit::Done => succeeded += 1,
                Exit::Failed => failed += 1,
                Exit::Waiting => waiting += 1,
                Exit::Refused | Exit::Interrupted => {}
            }
            exit = exit.max(run.status.into());
        }
        live.runs_ended(runs.len(), failed, || context.out.json_lines(&runs));
        // Nobody would see the answers that we went on paying for.
        if context.out.is_closed() {
            stop.request();
        }
    });
    let finished = finished.await;
    let finished = runner.finish().await.and(finished);
    live.clear();
    let unfinished = lines - succeeded - failed - waiting;
    let rest: String = [(waiting, "waiting"), (unfinished, "unfinished")]
        .iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, how)| format!(", {count} {how}"))
        .collect();
    context.out.note(&format!(
        "{} in {}: {succeeded} succeeded, {failed} failed{rest}.",
        counted(lines, "run"),
        view::duration(started.elapsed())
    ));
    match finished {
        Err(error) if unfinished == lines => return Err(error),
        Err(error) => context.out.error(&error),
        Ok(Some(limit)) if unfinished > 0 => context
            .out
            .note(&format!("The batch was stopped, since {limit}.")),
        Ok(_) => {
            return Ok(if stop.is_requested() {
                Exit::Interrupted
            } else {
                exit
            });
        }
    }
    Ok(Exit::Failed)
}
