//! Finding the decisions whose answers were put to a reviewer, and have not been approved.

use std::cell::RefCell;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_engine::event::{Answer, Event, Fact};
use stipule_engine::{Path, RunId, Timestamp};
use stipule_workspace::Result;

use super::edits::score_sources;
use super::provenance::{Provenance, Source};
use super::{PlannedLog, read_lineage};
use crate::blocking::blocking;
use crate::history::runs::History;

/// The state of an approval with `edit` that nobody has approved.
#[derive(Clone, Copy)]
pub(crate) struct Unapproved {
    /// Whether a reviewer has rejected it. Otherwise nobody has answered.
    pub is_rejected: bool,
    /// When it was rejected, or else when it was opened.
    pub since: Timestamp,
}

/// The proposed value and the state of each such approval, by its step.
type Proposals = IndexMap<Path, (Value, Unapproved)>;

/// Returns the step of each decision of a run that has proposed a part of an unapproved value.
pub(crate) async fn unapproved_decisions(
    run: &RunId,
    history: &History,
) -> Result<Vec<(Path, Unapproved)>> {
    let (state, events) = history.backend.store().await?.history(run).await?;
    let proposals = unapproved_proposals(&events);
    if proposals.is_empty() {
        return Ok(Vec::new());
    }

    let logs = read_lineage(&state.header, &events, history).await?;
    let run = run.clone();
    blocking(move || Ok(trace(&run, &logs, &proposals))).await
}

fn unapproved_proposals(events: &[Event]) -> Proposals {
    let mut proposals = Proposals::new();
    for event in events {
        match &event.fact {
            Fact::WaitOpened(request) => {
                if let Some(edit) = &request.edit {
                    let state = Unapproved {
                        is_rejected: false,
                        since: event.at,
                    };
                    proposals.insert(event.path.clone(), (edit.value.clone(), state));
                }
            }
            Fact::WaitAnswered(response) if matches!(response.answer, Answer::Reject) => {
                if let Some((_, state)) = proposals.get_mut(&event.path) {
                    state.is_rejected = true;
                    state.since = event.at;
                }
            }
            Fact::WaitAnswered(_) => {
                proposals.swap_remove(&event.path);
            }
            _ => {}
        }
    }
    proposals
}

fn trace(run: &RunId, logs: &[PlannedLog], proposals: &Proposals) -> Vec<(Path, Unapproved)> {
    let sources = RefCell::<Vec<Source>>::default();
    let mut provenance = None;
    for log in logs.iter().rev() {
        provenance = Provenance::new(&log.events, &log.plan, provenance, &sources);
    }
    let Some(provenance) = provenance else {
        return Vec::new();
    };

    let mut decisions = Vec::new();
    for (step, (value, state)) in proposals {
        let origin = provenance.of_proposal(step);
        let reached = sources.borrow();
        for (source, _) in score_sources(&reached, &origin, value, value) {
            if source.run == *run {
                decisions.push((source.step.clone(), *state));
            }
        }
    }
    decisions
}
