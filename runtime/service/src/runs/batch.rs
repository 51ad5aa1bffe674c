//! Running a workflow once for each line of a JSON Lines file.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use futures_util::{StreamExt, future, stream};
use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_engine::Status;
use stipule_engine::record::Run;
use stipule_source::json;
use stipule_workspace::{Error, Result};
use tempfile::SpooledTempFile;
use tokio::sync::Semaphore;

use super::runner::Runner;
use crate::files::CheckedInput;
use crate::json_lines::{BadLines, JsonLines};

/// The largest input of one run, in a file of its own or on one line of a batch.
pub const MAX_INPUT_BYTES: u64 = 64 << 20;

const MAX_SPOOL_BYTES_IN_MEMORY: usize = 4 << 20;

/// Results come in order. This many for each slot may queue behind a slow run, and then no further
/// run starts.
const QUEUED_RESULTS_PER_SLOT: usize = 16;

/// How a batch is run.
#[derive(Clone, Debug, Default)]
pub struct BatchOptions {
    /// What a bad line does to the rest.
    pub bad_lines: BadLines,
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
        let mut source = JsonLines::new(reader, name, MAX_INPUT_BYTES, options.bad_lines);
        let mut spool = BufWriter::new(SpooledTempFile::new(MAX_SPOOL_BYTES_IN_MEMORY));
        let mut lines = 0;
        while let Some(mut input) = source.next_value()? {
            let input = match prepare(&mut input).and_then(|()| runner.check_input(input, folder)) {
                Ok(input) => input,
                Err(error) => {
                    source.reject_line(error);
                    continue;
                }
            };
            serde_json::to_writer(&mut spool, &input).map_err(|error| spool_error(error.into()))?;
            writeln!(spool).map_err(spool_error)?;
            lines += 1;
        }
        let bad_lines = source.finish("nothing ran")?;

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
        })
    }

    /// Runs the batch, and calls `deliver` with its runs in the order of their lines, as many at
    /// once as have ended. Returns the limit that stopped it early, in words, if one did.
    pub async fn run(self, mut deliver: impl FnMut(Vec<Run>)) -> Result<Option<String>> {
        let concurrency = self.options.concurrency.max(1);
        let progress = BatchProgress {
            runner: self.runner,
            options: self.options,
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

        match progress.first_error.get() {
            Some(error) => Err(error.clone()),
            None => Ok(progress.limit_reached()),
        }
    }
}

/// The input of one run, with its idempotency key.
struct Line {
    input: CheckedInput,
    key: Option<Digest>,
}

/// Gives each line its idempotency key.
struct LineKeys<'a> {
    batch_key: Option<&'a str>,
    workflow: &'a str,
    /// How many lines with each content there have been.
    occurrences: HashMap<Digest, u64>,
}

impl LineKeys<'_> {
    fn parse(&mut self, line: io::Result<String>) -> io::Result<Line> {
        let input: CheckedInput = json::parse_trusted(&line?)?;
        let Some(batch_key) = self.batch_key else {
            return Ok(Line { input, key: None });
        };

        let content = Digest::of(input.value());
        let earlier = self.occurrences.entry(content.clone()).or_default();
        let key = Digest::of(&json!([
            "batch",
            batch_key,
            self.workflow,
            content,
            *earlier
        ]));
        *earlier += 1;
        Ok(Line {
            input,
            key: Some(key),
        })
    }
}

/// What the runs of a batch share while it goes on.
struct BatchProgress<'a> {
    runner: &'a Runner,
    options: &'a BatchOptions,
    slots: Semaphore,
    totals: Mutex<Totals>,
    first_error: OnceLock<Error>,
}

#[derive(Default)]
struct Totals {
    cost_usd: f64,
    failures: u64,
}

impl BatchProgress<'_> {
    /// Runs one line once a slot is free. Returns nothing if the batch has stopped by then.
    async fn run_line(&self, line: io::Result<Line>) -> Option<Run> {
        let _slot = self.slots.acquire().await;
        if self.should_stop() {
            return None;
        }

        let result = match line {
            Ok(Line { input, key }) => self.runner.run_checked(input, key).await,
            Err(error) => Err(Error::not_configured(format!(
                "cannot read the temporary copy of the batch: {error}"
            ))),
        };
        match result {
            Ok(run) => {
                self.count(&run);
                Some(run)
            }
            Err(error) => {
                self.first_error.get_or_init(|| error);
                None
            }
        }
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
