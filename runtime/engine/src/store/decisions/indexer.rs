//! Turns the events of a run into rows of the index, one commit at a time.

use std::collections::HashMap;
use std::sync::Arc;

use stipule_plan::{Arm, ModelId};

use super::{DecisionRow, RowKind, Series};
use crate::event::{AttemptStart, Event, Fact, StepKind};
use crate::record::arm;
use crate::{Path, RunState, Timestamp, Usage};

/// Follows a run's log, and remembers what it takes to index the decisions that are open.
///
/// A payment gets its row in the commit that records it, and does not wait for its decision to end.
/// So it is counted even if the run is never resumed.
#[derive(Default)]
pub struct DecisionIndexer {
    /// The number of events that have been read.
    position: i64,
    open: HashMap<Path, OpenDecision>,
    /// The rows of the latest commit.
    rows: Vec<DecisionRow>,
}

struct OpenDecision {
    series: Series,
    /// The model of its arm, if a rollout of a model has assigned it one.
    model_of_arm: Option<ModelId>,
    /// The milliseconds that it has worked for, up to its latest event.
    millis: u64,
    /// The time of its latest event. It is absent while the decision waits for a person or for a
    /// driver.
    working_since: Option<Timestamp>,
    is_cached: bool,
    /// The turns that have been requested, and are in no row yet.
    requested_turns: u64,
}

impl DecisionIndexer {
    /// Returns an indexer that goes on after a stored log, which has led to `state`.
    pub fn after(events: &[Event], state: &RunState) -> Self {
        let mut indexer = Self::default();
        for event in events {
            indexer.apply(event, state);
            indexer.rows.clear();
        }
        indexer
    }

    /// Returns the rows for the events of the next commit. `state` is the run's state after these
    /// events, or after later ones.
    pub fn index(&mut self, events: &[Event], state: &RunState) -> Vec<DecisionRow> {
        self.rows.clear();
        for event in events {
            self.apply(event, state);
        }
        self.rows.clone()
    }

    /// Takes the rows of the latest commit, for an observer.
    pub fn take_latest(&mut self) -> Vec<DecisionRow> {
        std::mem::take(&mut self.rows)
    }

    fn apply(&mut self, event: &Event, state: &RunState) {
        self.position += 1;
        match &event.fact {
            Fact::Started(start) => self.start(event, start, state),
            Fact::Resumed { .. } => {
                for decision in self.open.values_mut() {
                    decision.working_since = None;
                }
            }
            Fact::Cancelled { .. } => self.cancel_all(event.at, state),
            _ => self.apply_to_open_decision(event, state),
        }
    }

    fn start(&mut self, event: &Event, start: &AttemptStart, state: &RunState) {
        let StepKind::Skill(reference) = &start.kind else {
            return;
        };
        let Some(pin) = state.header.pin(reference) else {
            return;
        };

        let assignment = match &start.assignment_key {
            Some(key) => state.assignments.get(key),
            None => None,
        };
        let arm = match state.header.shadow_of {
            Some(_) => Arm::Shadow,
            None => arm(pin.arm, assignment),
        };

        let decision = OpenDecision {
            series: Series {
                workflow: state.header.workflow.clone(),
                skill: pin.id.clone(),
                version: pin.version.clone(),
                model: None,
                arm,
            },
            model_of_arm: assignment.and(pin.model_of_arm()).cloned(),
            millis: 0,
            working_since: Some(event.at),
            is_cached: false,
            requested_turns: 0,
        };
        self.open.insert(event.path.clone(), decision);
    }

    fn apply_to_open_decision(&mut self, event: &Event, state: &RunState) {
        let Event { at, path, fact } = event;
        let Some(decision) = self.open.get_mut(path) else {
            return;
        };
        if let Some(earlier) = decision.working_since.replace(*at) {
            decision.millis += at.0.saturating_sub(earlier.0);
        }

        match fact {
            Fact::WaitOpened(_) => decision.working_since = None,
            Fact::TurnRequested(model) => {
                if decision
                    .model_of_arm
                    .as_ref()
                    .is_some_and(|own| *own != **model)
                {
                    decision.series.arm = Arm::Stable;
                }
                decision.ask(model);
                decision.requested_turns += 1;
            }
            Fact::TurnAnswered {
                fallback,
                is_cached,
                ..
            } => {
                if let Some(fallback) = fallback {
                    decision.ask(fallback);
                }
                decision.is_cached = *is_cached;
                if *is_cached {
                    decision.requested_turns = decision.requested_turns.saturating_sub(1);
                } else {
                    self.pay(event, state);
                }
            }
            Fact::RequestsLost(_) => self.pay(event, state),
            Fact::Succeeded(_) if decision.is_cached => self.end(path, RowKind::Cached, *at, state),
            Fact::Succeeded(_) => self.end(path, RowKind::Succeeded, *at, state),
            Fact::Failed { .. } | Fact::RetryScheduled { .. } => {
                self.end(path, RowKind::Failed, *at, state);
            }
            _ => {}
        }
    }

    /// Adds a row for what an event says has been spent.
    fn pay(&mut self, event: &Event, state: &RunState) {
        let Some(decision) = self.open.get_mut(&event.path) else {
            return;
        };
        let mut usage = Usage::default();
        usage.count(&event.fact);
        usage.model_calls = std::mem::take(&mut decision.requested_turns);

        self.rows.push(DecisionRow {
            at: event.at,
            run: state.header.id.clone(),
            position: self.position,
            step: event.path.clone(),
            series: decision.series.clone(),
            kind: RowKind::Turn,
            millis: None,
            usage,
        });
    }

    fn end(&mut self, path: &Path, kind: RowKind, at: Timestamp, state: &RunState) {
        let Some(decision) = self.open.remove(path) else {
            return;
        };

        // Most decisions end in the commit of their only turn, and need only one row.
        let last_turn = self.rows.pop_if(|row| {
            row.kind == RowKind::Turn && row.step == *path && row.series == decision.series
        });

        let mut usage = last_turn.map(|turn| turn.usage).unwrap_or_default();
        usage.model_calls += decision.requested_turns;

        let mut millis = None;
        if !decision.is_cached && kind != RowKind::Cancelled {
            millis = Some(decision.millis.try_into().unwrap_or(u32::MAX));
        }
        self.rows.push(DecisionRow {
            at,
            run: state.header.id.clone(),
            position: self.position,
            step: path.clone(),
            series: decision.series,
            kind,
            millis,
            usage,
        });
    }

    /// Ends every open decision. One event does that, so each row gets a later position of its own.
    /// Nothing is indexed after a cancellation, so no other row has those.
    fn cancel_all(&mut self, at: Timestamp, state: &RunState) {
        let mut paths: Vec<Path> = self.open.keys().cloned().collect();
        paths.sort();
        for path in paths {
            self.end(&path, RowKind::Cancelled, at, state);
            self.position += 1;
        }
    }
}

impl OpenDecision {
    fn ask(&mut self, model: &Arc<ModelId>) {
        self.series.model = Some(Arc::clone(model));
    }
}
