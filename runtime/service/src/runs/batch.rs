//! Running a workflow once for each row of a table, or each value of a JSON file.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use futures_util::{StreamExt, future, stream};
use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::Status;
use stipule_engine::record::Run;
use stipule_engine::store::StoreError;
use stipule_source::json;
use stipule_tables::{Layout, ReadOptions, TableError, Unit};
use stipule_workspace::{Error, Result};
use tempfile::SpooledTempFile;
use tokio::sync::Semaphore;

use super::runner::Runner;
use crate::files::CheckedInput;
use crate::json_lines::{BadLines, Problems, unreadable};

/// The largest input of one run, in a file of its own or on one line of a batch.
pub const MAX_INPUT_BYTES: u64 = 64 << 20;

const MAX_SPOOL_BYTES_IN_MEMORY: usize = 256 << 10;

/// Results come in order. This many for each slot may queue behind a slow run, and then no further
/// run starts.
const QUEUED_RESULTS_PER_SLOT: usize = 16;

/// How a batch is run.
#[derive(Clone, Debug, Default)]
pub struct BatchOptions {
    /// What a bad line does to the rest.
    pub bad_lines: BadLines,
    /// The sheet to read from a workbook. Without it, the one that fits is found.
    pub sheet: Option<String>,
    /// How many runs go on at once.
    pub concurrency: usize,
    /// Each line's key is made of this key, the line's content, and the number of equal lines
    /// before it.
    pub idempotency_key: Option<String>,
    /// No run starts once those that have ended have cost this much.
    pub budget_usd: Option<f64>,
    /// No run starts once this many have failed.
    pub max_failures: Option<u64>,
}

/// The inputs of a batch, which have all been validated.
///
/// They are copied to a spool, so that neither the size of the file nor a change to it matters.
pub struct Batch<'a> {
    runner: &'a Runner,
    options: &'a BatchOptions,
    spool: SpooledTempFile,
    /// How many runs it will make.
    pub lines: u64,
    /// What is wrong with each line that is left out.
    pub bad_lines: Vec<String>,
    /// Whether those are lines, rows or items.
    pub bad_unit: Unit,
    /// The same for the lines that are run.
    unit: Unit,
    /// The other parts of a table that are left out, such as its extra columns, in words.
    pub notes: Vec<String>,
}

/// A run of a batch.
pub struct BatchRun {
    /// The number of its line, row or item in the file.
    pub number: u64,
    /// The run as it ended, or as it waits.
    pub run: Run,
}

/// How a batch has ended.
pub struct BatchEnd {
    /// The limit that has stopped it early, in words.
    pub limit_reached: Option<String>,
    /// How many lines have no run, because their `concurrency` key was busy.
    pub refused: u64,
}

impl<'a> Batch<'a> {
    /// Reads and validates every line, after `prepare` has had a chance to change it.
    pub fn read(
        runner: &'a Runner,
        options: &'a BatchOptions,
        reader: impl Read,
        name: &str,
        folder: &Path,
        prepare: impl Fn(&mut Value) -> Result<()>,
    ) -> Result<Self> {
        if options.budget_usd.is_some()
            && let Some(model) = runner.unpriced_model()
        {
            return Err(Error::not_configured(format!(
                "a budget in dollars cannot be enforced, because the model `{}` has no `price`",
                model.id.name
            )));
        }

        let spool_error = |error: io::Error| {
            Error::not_configured(format!("cannot keep a copy of {name}: {error}"))
        };
        let read_options = ReadOptions {
            name,
            layout: Layout::Inputs(runner.plan().input_schema.as_ref()),
            sheet: options.sheet.as_deref(),
            max_json_bytes: MAX_INPUT_BYTES,
        };
        let check = |mut input: Value| {
            prepare(&mut input)?;
            runner.check_input(input, folder)
        };

        let mut problems = Problems::new(name, options.bad_lines);
        let mut spool = BufWriter::new(SpooledTempFile::new(MAX_SPOOL_BYTES_IN_MEMORY));
        let mut spooled = Ok(());
        let mut lines = 0;
        let mut unit = Unit::Line;
        let notes = stipule_tables::read(reader, read_options, |record| {
            match record.value.map_err(Error::invalid_input).and_then(check) {
                Ok(input) => {
                    spooled = write_line(&mut spool, record.number, &input);
                    lines += 1;
                    unit = record.unit;
                }
                Err(error) => problems.add(record.unit, record.number, error),
            }
            if spooled.is_err() || problems.has_enough() {
                return ControlFlow::Break(());
            }
            ControlFlow::Continue(())
        });
        let notes = notes.map_err(|cause| match cause {
            TableError::SeveralSheets(_) => {
                unreadable(name, &cause).with_help("choose one with `--sheet NAME`")
            }
            _ => unreadable(name, &cause),
        })?;
        spooled.map_err(spool_error)?;

        // A column that was left out is often why a required field is missing.
        let bad_unit = problems.unit();
        let help = (!notes.is_empty()).then(|| notes.join("; "));
        let bad_lines = problems
            .finish("nothing ran")
            .map_err(|error| error.with_optional_help(help))?;

        let mut spool = spool
            .into_inner()
            .map_err(|error| spool_error(error.into_error()))?;
        spool.rewind().map_err(spool_error)?;
        Ok(Self {
            runner,
            options,
            spool,
            lines,
            bad_lines,
            bad_unit,
            unit,
            notes,
        })
    }

    /// Runs the batch, and calls `deliver` with its runs in the order of their lines, as many at
    /// once as have ended.
    pub async fn run(self, mut deliver: impl FnMut(Vec<BatchRun>)) -> Result<BatchEnd> {
        let concurrency = self.options.concurrency.max(1);
        let progress = BatchProgress {
            runner: self.runner,
            options: self.options,
            unit: self.unit,
            slots: Semaphore::new(concurrency),
            totals: Mutex::default(),
            first_error: OnceLock::new(),
        };
        let mut keys = LineKeys {
            batch_key: self.options.idempotency_key.as_deref(),
            workflow: &self.runner.plan().name,
            occurrences: HashMap::new(),
        };

        let mut ended_runs = stream::iter(BufReader::new(self.spool).lines())
            .take_while(|_| future::ready(!progress.should_stop()))
            .map(|line| progress.run_line(keys.parse(line)))
            .buffered(concurrency.saturating_mul(QUEUED_RESULTS_PER_SLOT))
            .filter_map(future::ready)
            .ready_chunks(concurrency);
        while let Some(runs) = ended_runs.next().await {
            deliver(runs);
        }

        if let Some(error) = progress.first_error.get() {
            return Err(error.clone());
        }
        let refused = progress.totals().refused;
        Ok(BatchEnd {
            limit_reached: progress.limit_reached(),
            refused,
        })
    }
}

fn write_line(spool: &mut impl Write, number: u64, input: &CheckedInput) -> io::Result<()> {
    serde_json::to_writer(&mut *spool, &(number, input))?;
    writeln!(spool)
}

/// The input of one run, with its idempotency key.
struct Line {
    number: u64,
    input: CheckedInput,
    key: Option<Digest>,
}

/// Gives each line its idempotency key.
struct LineKeys<'a> {
    batch_key: Option<&'a str>,
    workflow: &'a str,
    /// How many lines with each content there have been, by a short hash that keeps this small.
    /// Two contents with one hash would share a count, and their keys would still differ.
    occurrences: HashMap<u64, u64>,
}

impl LineKeys<'_> {
    fn parse(&mut self, line: io::Result<String>) -> io::Result<Line> {
        let (number, input): (u64, CheckedInput) = json::parse_trusted(&line?)?;
        let Some(batch_key) = self.batch_key else {
            return Ok(Line {
                number,
                input,
                key: None,
            });
        };

        let content = Digest::of(input.value());
        let mut hasher = DefaultHasher::new();
        content.hash(&mut hasher);
        let earlier = self.occurrences.entry(hasher.finish()).or_default();
        let key = Digest::of(&json!([
            "batch",
            batch_key,
            self.workflow,
            content,
            *earlier
        ]));
        *earlier += 1;
        Ok(Line {
            number,
            input,
            key: Some(key),
        })
    }
}

/// What the runs of a batch share while it goes on.
struct BatchProgress<'a> {
    runner: &'a Runner,
    options: &'a BatchOptions,
    unit: Unit,
    slots: Semaphore,
    totals: Mutex<Totals>,
    first_error: OnceLock<Error>,
}

#[derive(Default)]
struct Totals {
    cost_usd: f64,
    failures: u64,
    refused: u64,
}

impl BatchProgress<'_> {
    /// Runs one line once a slot is free. Returns nothing if the batch has stopped by then, or if
    /// the line is refused.
    async fn run_line(&self, line: io::Result<Line>) -> Option<BatchRun> {
        let _slot = self.slots.acquire().await;
        if self.should_stop() {
            return None;
        }

        let result = match line {
            Ok(Line { number, input, key }) => match self.runner.run_checked(input, key).await {
                Err(error) if is_busy(&error) => {
                    self.refuse(number, &error);
                    return None;
                }
                run => run.map(|run| BatchRun { number, run }),
            },
            Err(error) => Err(Error::not_configured(format!(
                "cannot read the temporary copy of the batch: {error}"
            ))),
        };
        match result {
            Ok(ended) => {
                self.count(&ended.run);
                Some(ended)
            }
            Err(error) => {
                self.first_error.get_or_init(|| error);
                None
            }
        }
    }

    /// Leaves out a line whose key is busy, which is no reason to stop the lines of other keys.
    fn refuse(&self, number: u64, error: &Error) {
        self.totals().refused += 1;
        self.runner
            .warn(&format!("{} {number} was refused: {error}", self.unit));
    }

    fn count(&self, run: &Run) {
        let mut totals = self.totals();

        // A cost that is not known must not be taken for zero.
        totals.cost_usd += run.usage.budgeted_usd().unwrap_or(f64::INFINITY);
        if matches!(run.status, Status::Failed | Status::Cancelled) {
            totals.failures += 1;
        }
    }

    fn should_stop(&self) -> bool {
        self.runner.is_stopped()
            || self.first_error.get().is_some()
            || self.limit_reached().is_some()
    }

    fn limit_reached(&self) -> Option<String> {
        let totals = self.totals();
        if let Some(budget) = self.options.budget_usd
            && totals.cost_usd >= budget
        {
            return Some(format!("its budget of ${budget} is spent"));
        }
        if let Some(max_failures) = self.options.max_failures
            && totals.failures >= max_failures.max(1)
        {
            return Some(format!("{} of its runs failed", totals.failures));
        }
        None
    }

    fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Returns whether a run was refused under `when_busy: reject`.
fn is_busy(error: &Error) -> bool {
    let cause = std::error::Error::source(error).and_then(|cause| cause.downcast_ref());
    matches!(cause, Some(StoreError::QueueBusy { .. }))
}
