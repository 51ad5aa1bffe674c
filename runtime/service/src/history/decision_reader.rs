//! Deriving decisions from the logs of stored runs.

use std::collections::{HashMap, VecDeque};

use stipule_contracts::Digest;
use stipule_engine::record::Decision;
use stipule_engine::store::Query;
use stipule_engine::store::decisions::{DecisionQuery, NumberedRun};
use stipule_engine::{RunId, RunState, Status, Store};
use stipule_plan::Briefing;
use stipule_workspace::Result;

use super::PAGE_SIZE;
use crate::backend::Backend;

/// A run with its decisions, oldest first.
pub(crate) struct DecidedRun {
    pub state: RunState,
    pub decisions: Vec<Decision>,
}

/// Reads the decisions of one run after another, newest run first.
pub(crate) struct DecisionReader<'a> {
    backend: &'a Backend,
    source: Source,
    page: VecDeque<ListedRun>,
    /// The number of the run that was read last. The next page starts below it.
    last_number: i64,
    /// Runs share their briefings, so each is fetched once.
    briefings: HashMap<Digest, Briefing>,
}

/// What finds the runs to read.
enum Source {
    Runs(Query),
    Index(DecisionQuery),
}

struct ListedRun {
    run: NumberedRun,
    /// The index does not tell the status.
    status: Option<Status>,
}

impl<'a> DecisionReader<'a> {
    /// Makes a reader of the runs that `query` matches.
    pub(crate) fn new(backend: &'a Backend, mut query: Query) -> Self {
        query.limit = PAGE_SIZE;
        let before = query.before.unwrap_or(i64::MAX);
        Self::of_source(backend, Source::Runs(query), before)
    }

    /// Makes a reader of the runs that the index of decisions finds.
    pub(super) fn through_index(backend: &'a Backend, query: DecisionQuery) -> Self {
        let before = query.before;
        Self::of_source(backend, Source::Index(query), before)
    }

    fn of_source(backend: &'a Backend, source: Source, before: i64) -> Self {
        Self {
            backend,
            source,
            page: VecDeque::new(),
            last_number: before,
            briefings: HashMap::new(),
        }
    }

    /// Returns the next older run, if there is one.
    pub(crate) async fn next_run(&mut self) -> Result<Option<DecidedRun>> {
        let Some(store) = self.backend.existing_store().await? else {
            return Ok(None);
        };

        loop {
            if self.page.is_empty() {
                self.fetch_page(&**store).await?;
            }
            let Some(ListedRun { run, mut status }) = self.page.pop_front() else {
                return Ok(None);
            };
            self.last_number = run.number;

            if status.is_none() {
                status = store.summary(&run.id).await?.map(|summary| summary.status);
            }
            // A run without a status has been deleted since its page was fetched.
            if let Some(status) = status {
                return Ok(Some(self.read(&run.id, status).await?));
            }
        }
    }

    /// Returns the number in the store of the run that `next_run` has returned last.
    pub(super) fn last_number(&self) -> i64 {
        self.last_number
    }

    async fn fetch_page(&mut self, store: &dyn Store) -> Result<()> {
        match &mut self.source {
            Source::Runs(query) => {
                query.before = Some(self.last_number);
                for summary in store.runs(query.clone()).await? {
                    let run = NumberedRun {
                        number: summary.number,
                        id: summary.id,
                    };
                    let status = Some(summary.status);
                    self.page.push_back(ListedRun { run, status });
                }
            }
            Source::Index(query) => {
                query.before = self.last_number;
                for run in store.runs_with_decisions(query.clone()).await? {
                    self.page.push_back(ListedRun { run, status: None });
                }
            }
        }
        Ok(())
    }

    /// Reads one run, whose status in the store is `status`.
    pub(crate) async fn read(&mut self, id: &RunId, status: Status) -> Result<DecidedRun> {
        let store = self.backend.store().await?;
        let (state, events) = store.history(id).await?;
        for pin in &state.header.skills {
            if !self.briefings.contains_key(&pin.briefing) {
                let briefing = store.pinned(&pin.briefing).await?;
                self.briefings.insert(pin.briefing.clone(), briefing);
            }
        }
        let mut decisions = Decision::all(&state, &events, &self.briefings, status);

        // A step that was tried several times has a decision for each. Scores go to the latest.
        let mut latest = HashMap::new();
        for (index, decision) in decisions.iter().enumerate() {
            latest.insert(decision.step.clone(), index);
        }
        for feedback in store.feedback(id).await? {
            if let Some(&index) = latest.get(&feedback.step) {
                decisions[index].feedback.push(feedback);
            }
        }
        Ok(DecidedRun { state, decisions })
    }
}
