//! Running a workflow once for each line of a file.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::sync::{Mutex, OnceLock, PoisonError};

use futures_util::{StreamExt, future, stream};
use serde_json::{Value, json};
use stipule_contracts::{Digest, json};
use stipule_engine::Status;
use stipule_engine::record::Run;
use tempfile::SpooledTempFile;
use tokio::sync::Semaphore;

use crate::input::MAX_INPUT_BYTES;
use crate::lines::lines;
use crate::{Error, Result, Runner};

const SPOOLED_IN_MEMORY: usize = 4 << 20;

/// Results are given in order. This many for each slot may wait behind a slow run before others
/// stop starting.
const RESULTS_HELD_PER_SLOT: usize = 16;

/// Inputs that have all been validated. They are spooled, so that neither memory nor a changing
/// file matters.
pub struct Batch {
    spool: SpooledTempFile,
    pub lines: u64,
    /// Why each line that is left out is bad.
    pub bad_lines: Vec<String>,
}

#[derive(Clone, Debug, Default)]
pub struct BatchOptions {
    /// Each `KEY=VALUE` is applied to every line.
    pub assignments: Vec<String>,
    /// Leaves bad lines out, instead of refusing them all.
    pub keep_going: bool,
    pub concurrency: usize,
    /// With one, a line's run is known by its content, and equal lines by their order.
    pub idempotency_key: Option<String>,
    /// No run starts once those that have ended have cost this much, or so many have failed.
    pub budget_usd: Option<f64>,
    pub max_failures: Option<u64>,
}

/// What a batch's runs have come to so far.
#[derive(Default)]
struct Tally {
    cost: f64,
    failures: u64,
}

impl BatchOptions {
    fn limit_reached(&self, tally: &Tally) -> Option<String> {
        let spent = self
            .budget_usd
            .filter(|&most| tally.cost >= most)
            .map(|most| format!("its budget of ${most} is spent"));
        spent.or_else(|| {
            self.max_failures
                .filter(|&most| tally.failures >= most.max(1))
                .map(|_| format!("{} of its runs failed", tally.failures))
        })
    }
}

impl Runner {
    /// Reads and validates JSON Lines.
    pub fn read_batch(
        &self,
        reader: impl Read,
        name: &str,
        options: &BatchOptions,
    ) -> Result<Batch> {
        if options.budget_usd.is_some()
            && let Some(model) = self.models.iter().find(|model| !model.is_priced())
        {
            return Err(Error::usage(format!(
                "a budget in dollars cannot be kept, since the model `{}` has no `price`",
                model.id.name
            )));
        }
        let assignments = &options.assignments;
        let failed = |error| Error::usage(format!("cannot keep a copy of {name}: {error}"));
        assignments
            .iter()
            .try_for_each(|assignment| self.assign(&mut json!({}), assignment))?;
        let mut source = lines(reader, name, MAX_INPUT_BYTES, options.keep_going);
        let (mut spool, mut lines) = (BufWriter::new(SpooledTempFile::new(SPOOLED_IN_MEMORY)), 0);
        while let Some(mut input) = source.next()? {
            let assigned = assignments
                .iter()
                .try_for_each(|assignment| self.assign(&mut input, assignment));
            match assigned.and_then(|()| self.validate(&input)) {
                Ok(()) => lines += writeln!(spool, "{input}").map(|()| 1).map_err(failed)?,
                Err(why) => source.refuse(why),
            }
        }
        source.require_good("nothing ran")?;
        let mut spool = spool
            .into_inner()
            .map_err(|error| failed(error.into_error()))?;
        spool.rewind().map_err(failed)?;
        Ok(Batch {
            spool,
            lines,
            bad_lines: source.faults,
        })
    }

    /// Runs a batch and hands over its runs in the order of its lines, as many at once as have
    /// ended. Gives the limit that ended it early, if one did.
    pub async fn run_batch(
        &self,
        batch: Batch,
        options: &BatchOptions,
        each: impl FnMut(Vec<Run>),
    ) -> Result<Option<String>> {
        let (concurrency, idempotency_key) = (
            options.concurrency.max(1),
            options.idempotency_key.as_deref(),
        );
        let (slots, first_error, tally) = (
            Semaphore::new(concurrency),
            OnceLock::new(),
            Mutex::<Tally>::default(),
        );
        let tally = || tally.lock().unwrap_or_else(PoisonError::into_inner);
        let is_stopped = || {
            self.project.stop.is_requested()
                || first_error.get().is_some()
                || options.limit_reached(&tally()).is_some()
        };
        let mut seen = HashMap::<Digest, u64>::new();
        let runs = BufReader::new(batch.spool).lines().map(|line| {
            let input = line.and_then(|line| Ok(json::parse_trusted::<Value>(&line)?));
            let key = idempotency_key
                .zip(input.as_ref().ok())
                .map(|(key, input)| {
                    let content = Digest::of(input);
                    let occurrence = *seen
                        .entry(content.clone())
                        .and_modify(|count| *count += 1)
                        .or_default();
                    Digest::of(&json!([
                        "batch",
                        key,
                        self.plan().name,
                        content,
                        occurrence
                    ]))
                });
            let (slots, first_error) = (&slots, &first_error);
            async move {
                let _slot = slots.acquire().await;
                let result = match input {
                    _ if is_stopped() => return None,
                    Ok(input) => self.run_valid(input, key).await,
                    Err(error) => Err(Error::usage(format!(
                        "cannot read the spooled batch: {error}"
                    ))),
                };
                let (run, mut tally) = (
                    result.map_err(|error| first_error.set(error)).ok()?,
                    tally(),
                );
                // A cost that is not known is not taken for none.
                tally.cost += run.usage.budgeted_usd().unwrap_or(f64::INFINITY);
                tally.failures +=
                    u64::from(matches!(run.status, Status::Failed | Status::Cancelled));
                Some(run)
            }
        });
        let runs = stream::iter(runs).take_while(|_| future::ready(!is_stopped()));
        let results = runs.buffered(concurrency.saturating_mul(RESULTS_HELD_PER_SLOT));
        results
            .filter_map(future::ready)
            .ready_chunks(concurrency)
            .map(each)
            .collect::<()>()
            .await;
        first_error
            .into_inner()
            .map_or_else(|| Ok(options.limit_reached(&tally())), Err)
    }
}
