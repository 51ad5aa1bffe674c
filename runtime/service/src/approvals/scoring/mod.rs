//! Scoring the decisions that proposed the value of an approval, by the reviewer's answer.

mod alignment;
mod edits;
mod provenance;
pub(crate) mod unapproved;

use std::cell::RefCell;
use std::sync::Arc;

use serde_json::Value;
use stipule_engine::event::{Answer, Event, Fact, HumanResponse, ReviewScore, RunHeader};
use stipule_engine::store::MONITOR_PREFIX;
use stipule_engine::{Path, Wait};
use stipule_evals::correction::combine;
use stipule_plan::Plan;
use stipule_workspace::{ErrorKind, Result};

use self::edits::score_sources;
use self::provenance::{Provenance, Source};
use crate::blocking::blocking;
use crate::history::runs::History;

/// What one answer says of each decision behind the proposed value.
#[derive(Default)]
pub(super) struct Review {
    /// Each score is for this answer alone, and comes with the output of its decision.
    scores: Vec<(ReviewScore, Value)>,
}

/// A run's log, with the plan that it follows.
struct PlannedLog {
    events: Vec<Event>,
    plan: Arc<Plan>,
}

impl Review {
    /// Reviews an answer to `wait`. It has no scores unless it approves a value.
    pub(super) async fn of(
        response: &HumanResponse,
        wait: &Wait,
        header: &RunHeader,
        events: &[Event],
        history: &History,
    ) -> Result<Self> {
        let Some(edit) = &wait.edit else {
            return Ok(Self::default());
        };
        let approved = match &response.answer {
            Answer::Approve => edit.value.clone(),
            Answer::Correct(value) => value.clone(),
            _ => return Ok(Self::default()),
        };
        if response.by.user.starts_with(MONITOR_PREFIX) {
            return Ok(Self::default());
        }

        let logs = match read_lineage(header, events, history).await {
            Ok(logs) => logs,
            // The answer is recorded even for a run that cannot go on until a mistake is fixed.
            Err(error) if !error.diagnostics().is_empty() => {
                tracing::warn!(run = %header.id, %error, "the answer scores no decision");
                return Ok(Self::default());
            }
            Err(error) => return Err(error),
        };
        let step = wait.step.clone();
        let proposed = edit.value.clone();
        blocking(move || Ok(Self::trace(&logs, &step, &proposed, &approved))).await
    }

    fn trace(logs: &[PlannedLog], step: &Path, proposed: &Value, approved: &Value) -> Self {
        let sources = RefCell::<Vec<Source>>::default();
        let mut provenance = None;
        for log in logs.iter().rev() {
            provenance = Provenance::new(&log.events, &log.plan, provenance, &sources);
        }
        let Some(provenance) = provenance else {
            return Self::default();
        };
        let origin = provenance.of_proposal(step);

        let sources = sources.take();
        let mut scores = Vec::new();
        for (source, score) in score_sources(&sources, &origin, proposed, approved) {
            scores.push((score, source.output.clone()));
        }
        Self { scores }
    }

    /// Returns the scores to store, given the other answers in the run's log.
    ///
    /// Several approvals may each show a part of one decision, and a person's later score replaces
    /// their earlier one. So a score sums up all the reviews of its decision, and approving one
    /// part never withdraws the correction of another.
    pub(super) fn scores(&self, response: &HumanResponse, events: &[Event]) -> Vec<ReviewScore> {
        let mut faults = Vec::new();
        for event in events {
            if let Fact::WaitAnswered(other) = &event.fact
                && other.receipt != response.receipt
            {
                let wrong = other.scores.iter().filter(|score| !score.is_correct);
                faults.extend(wrong.map(|score| (&other.by.user, score)));
            }
        }

        let mut scores = Vec::new();
        for (own, output) in &self.scores {
            let mut others = faults.clone();
            others.retain(|(_, other)| other.run == own.run && other.step == own.step);

            // The reviewer found nothing wrong with their part, but cannot vouch for the whole.
            let has_faulted_it = others.iter().any(|(user, _)| **user == response.by.user);
            if own.is_correct && !others.is_empty() && !has_faulted_it {
                continue;
            }

            let mut expect: Option<Value> = None;
            for score in others.iter().map(|(_, other)| *other).chain([own]) {
                if let Some(correction) = &score.expect {
                    combine(expect.get_or_insert_default(), correction, output);
                }
            }
            scores.push(ReviewScore {
                is_correct: own.is_correct && others.is_empty(),
                expect,
                ..own.clone()
            });
        }
        scores
    }
}

/// Reads a run and then the runs that it was forked from, as far as they have not been deleted.
async fn read_lineage(
    header: &RunHeader,
    events: &[Event],
    history: &History,
) -> Result<Vec<PlannedLog>> {
    let mut logs = vec![PlannedLog {
        events: events.to_vec(),
        plan: history.restorer.restore_leniently(header).await?.plan,
    }];

    let mut parent = header.parent.clone();
    while let Some(id) = parent {
        match history.status(&id).await {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            status => status?,
        };
        let (state, events) = history.backend.store().await?.history(&id).await?;
        let restored = history.restorer.restore_leniently(&state.header).await?;
        logs.push(PlannedLog {
            events,
            plan: restored.plan,
        });
        parent = state.header.parent;
    }
    Ok(logs)
}
