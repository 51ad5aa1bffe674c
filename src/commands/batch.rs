//! `stipule run --batch`, which runs a workflow for each row or line of a file.

use std::time::{Duration, Instant};

use clap::value_parser;
use serde_json::{Value, json};
use stipule_engine::record::Run;
use stipule_engine::{Status, Usage};
use stipule_service::{BadLines, Batch, BatchEnd, BatchOptions, BatchRun, Runner};
use stipule_workspace::Result;

use super::context::{Context, InputFile, WatchedProject};
use super::result_file::OutputFile;
use crate::exit::Exit;
use crate::input::apply_assignments;
use crate::signals::stop_on_interrupt;
use crate::view::{self, counted};

#[derive(clap::Args)]
#[group(id = "limits", requires = "batch")]
#[command(next_help_heading = "Options for --batch")]
pub(crate) struct Args {
    /// How many runs execute at once
    #[arg(long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = value_parser!(u16).range(1..))]
    concurrency: u16,
    /// Read this sheet of an xlsx file. By default, it is the one whose columns fit
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,
    /// Report invalid rows and run the others
    #[arg(long)]
    keep_going: bool,
    /// Stop starting runs once the batch has cost this much
    #[arg(long, value_name = "USD", value_parser = parse_dollars)]
    budget_usd: Option<f64>,
    /// Stop starting runs once this many have failed
    #[arg(long, value_name = "N")]
    max_failures: Option<u64>,
}

fn parse_dollars(text: &str) -> Result<f64, &'static str> {
    match text.parse() {
        Ok(amount) if amount >= 0.0 => Ok(amount),
        _ => Err("expected an amount such as 2.50"),
    }
}

impl Args {
    pub(super) fn into_options(self, idempotency_key: Option<String>) -> BatchOptions {
        let bad_lines = if self.keep_going {
            BadLines::Skip
        } else {
            BadLines::RefuseFile
        };
        BatchOptions {
            bad_lines,
            sheet: self.sheet,
            concurrency: self.concurrency.into(),
            idempotency_key,
            budget_usd: self.budget_usd,
            max_failures: self.max_failures,
        }
    }
}

/// A batch that is ready to read its file.
pub(super) struct BatchCommand<'a> {
    pub context: &'a Context,
    pub project: &'a WatchedProject,
    pub runner: &'a Runner,
    /// Each `KEY=VALUE` is applied to every line.
    pub assignments: &'a [String],
    pub options: BatchOptions,
}

impl BatchCommand<'_> {
    pub(super) async fn execute(
        &self,
        file: InputFile,
        mut output: Option<OutputFile>,
    ) -> Result<Exit> {
        let out = &self.context.out;
        let live = &self.project.live;
        let stop = self.project.services.stop();

        let batch = self.read(file)?;
        if let Some(output) = &mut output {
            output.append([])?;
        }
        let mut write_error = None;
        let mut tally = Tally::new(&batch);
        let started = Instant::now();
        stop_on_interrupt(stop);
        live.count_runs(batch.lines);

        let print = |ended: Vec<BatchRun>| {
            let runs: Vec<_> = ended.iter().map(|ended| &ended.run).collect();
            tally.add(&runs);

            if let Some(file) = &mut output
                && let Err(error) =
                    file.append(ended.iter().map(|ended| (ended.number, &ended.run)))
            {
                // The runs that are under way go to standard output instead.
                write_error = Some(error);
                output = None;
                stop.request();
            }
            live.runs_ended(runs.len(), tally.failed, || {
                if output.is_none() || out.is_json() {
                    out.json_lines(&runs);
                }
            });

            // Nobody would see the answers that the batch went on paying for.
            if out.is_closed() {
                stop.request();
            }
        };
        let mut result = batch.run(print).await;
        self.project.services.finish_follow_ups().await;
        if let Err(error) = self.runner.finish().await {
            result = Err(error);
        }
        if let Some(error) = write_error {
            result = Err(error);
        }
        live.clear();
        if let Ok(end) = &result {
            tally.add_refused(end.refused as usize);
        }

        let exit = match result {
            Err(error) if tally.unfinished() == tally.lines => Err(error),
            Err(error) => {
                out.error(&error);
                Ok(Exit::Failed)
            }
            Ok(BatchEnd {
                limit_reached: Some(limit),
                ..
            }) if tally.unfinished() > 0 => {
                out.note(&format!("The batch was stopped because {limit}."));
                Ok(Exit::Failed)
            }
            Ok(_) if stop.is_requested() => Ok(Exit::Interrupted),
            Ok(_) => Ok(tally.exit),
        };
        out.note(&tally.summary(started.elapsed()));
        exit
    }

    fn read(&self, file: InputFile) -> Result<Batch<'_>> {
        let schema = self.runner.plan().input_schema.as_ref();
        let folder = &self.context.directory;
        let assign = |input: &mut Value| apply_assignments(input, self.assignments, schema, folder);

        // A mistake in an assignment is reported once, and not for every line.
        assign(&mut json!({}))?;

        let batch = Batch::read(
            self.runner,
            &self.options,
            file.reader,
            &file.name,
            &file.folder,
            assign,
        )?;
        for note in &batch.notes {
            let note = format!("In {}, {note}.", file.name);
            self.context.out.note(&view::escape_controls(&note));
        }
        if !batch.bad_lines.is_empty() {
            self.context.out.note(&view::escape_controls(&format!(
                "These {}s of {} are invalid and are skipped:\n{}",
                batch.bad_unit,
                file.name,
                batch.bad_lines.join("\n")
            )));
        }
        Ok(batch)
    }
}

/// How the runs of a batch have ended so far.
struct Tally {
    lines: usize,
    succeeded: usize,
    failed: usize,
    waiting: usize,
    queued: usize,
    refused: usize,
    usage: Usage,
    /// The worst outcome of any line.
    exit: Exit,
}

impl Tally {
    fn new(batch: &Batch<'_>) -> Self {
        Self {
            lines: batch.lines as usize,
            succeeded: 0,
            failed: 0,
            waiting: 0,
            queued: 0,
            refused: 0,
            usage: Usage::default(),
            exit: Exit::of_check(batch.bad_lines.is_empty()),
        }
    }

    fn add(&mut self, runs: &[&Run]) {
        for run in runs {
            self.usage.add(&run.usage);
            let exit = Exit::from(run.status);
            match exit {
                Exit::Done => self.succeeded += 1,
                Exit::Failed => self.failed += 1,
                Exit::Waiting if run.status == Status::Queued => self.queued += 1,
                Exit::Waiting => self.waiting += 1,
                Exit::Refused | Exit::Interrupted => {}
            }
            self.exit = self.exit.max(exit);
        }
    }

    fn add_refused(&mut self, lines: usize) {
        self.refused += lines;
        if lines > 0 {
            self.exit = self.exit.max(Exit::Failed);
        }
    }

    fn unfinished(&self) -> usize {
        self.lines - self.succeeded - self.failed - self.waiting - self.queued - self.refused
    }

    fn summary(&self, elapsed: Duration) -> String {
        let mut text = format!(
            "{} in {}: {} succeeded, {} failed",
            counted(self.lines, "run"),
            view::duration(elapsed),
            self.succeeded,
            self.failed
        );
        if self.waiting > 0 {
            text += &format!(", {} waiting", self.waiting);
        }
        if self.queued > 0 {
            text += &format!(", {} queued", self.queued);
        }
        if self.refused > 0 {
            text += &format!(", {} refused", self.refused);
        }
        if self.unfinished() > 0 {
            text += &format!(", {} unfinished", self.unfinished());
        }
        if !self.usage.is_empty() {
            text += &format!(" ({})", self.cost());
        }
        text + "."
    }

    fn cost(&self) -> String {
        let usage = &self.usage;
        let remark = match usage.cost_usd {
            Some(0.0) => ", $0",
            None if usage.unanswered_requests == 0 => ", cost unknown",
            _ => "",
        };
        view::calls_and_tokens(usage) + remark
    }
}
