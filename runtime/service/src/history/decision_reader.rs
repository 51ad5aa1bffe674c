//! Deriving decisions from the logs of stored runs.

use std::collections::{HashMap, VecDeque};

use stipule_contracts::Digest;
use stipule_engine::record::Decision;
use stipule_engine::store::{Query, Summary};
use stipule_engine::{RunId, RunState, Status};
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
    query: Query,
    page: VecDeque<Summary>,
    /// Runs share their briefings, so each is fetched once.
    briefings: HashMap<Digest, Briefing>,
}

impl<'a> DecisionReader<'a> {
    /// Makes a reader of the runs that `query` matches.
    pub(crate) fn new(backend: &'a Backend, mut query: Query) -> Self {
        query.limit = PAGE_SIZE;
        Self {
            backend,
            query,
            page: VecDeque::new(),
            briefings: HashMap::new(),
        }
    }

    /// Returns the next older run, if there is one.
    pub(crate) async fn next_run(&mut self) -> Result<Option<DecidedRun>> {
        if self.page.is_empty()
            && let Some(store) = self.backend.existing_store().await?
        {
            self.page = store.runs(self.query.clone()).await?.into();
        }

        let Some(run) = self.page.pop_front() else {
            return Ok(None);
        };
        self.query.before = Some(run.number);
        Ok(Some(self.read(&run.id, run.status).await?))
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
