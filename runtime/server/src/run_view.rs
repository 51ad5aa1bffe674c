//! What a caller is shown of a run.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_engine::record::Run;
use stipule_engine::{Failure, Path, RunId, Status, Timestamp, WaitKind};
use stipule_workspace::Right;

use crate::access::tokens::Identity;

/// The whole run for a caller with the right `read`, and its outcome for any other.
#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
pub(crate) enum RunView {
    Whole(Box<Run>),
    Outcome(Box<RunOutcome>),
}

/// What a caller without the right `read` is shown of a run.
// It lists what is allowed, so that a field that is added to `Run` stays hidden.
#[derive(Serialize, JsonSchema)]
pub(crate) struct RunOutcome {
    id: RunId,
    workflow: String,
    status: Status,
    started_at: Timestamp,
    ended_at: Option<Timestamp>,
    /// Null unless the caller has started the run.
    output: Value,
    /// Null unless the caller has started the run.
    error: Option<Failure>,
    /// Empty unless the caller has started the run.
    waiting: Vec<WaitingStep>,
}

/// Where a run waits. The question is omitted, because it may contain private data.
#[derive(Serialize, JsonSchema)]
struct WaitingStep {
    step: Path,
    kind: WaitKind,
}

impl RunView {
    pub(crate) fn new(run: Run, caller: &Identity) -> Self {
        if caller.has(Right::Read) {
            return Self::Whole(Box::new(run));
        }

        let mut outcome = RunOutcome {
            id: run.id,
            workflow: run.workflow,
            status: run.status,
            started_at: run.started_at,
            ended_at: run.ended_at,
            output: Value::Null,
            error: None,
            waiting: Vec::new(),
        };
        if run.user == caller.principal {
            outcome.output = run.output;
            outcome.error = run.error;
            outcome.waiting = run
                .waiting
                .into_iter()
                .map(|wait| WaitingStep {
                    step: wait.step,
                    kind: wait.kind,
                })
                .collect();
        }
        Self::Outcome(Box::new(outcome))
    }

    pub(crate) fn id(&self) -> &RunId {
        match self {
            Self::Whole(run) => &run.id,
            Self::Outcome(outcome) => &outcome.id,
        }
    }

    pub(crate) fn status(&self) -> Status {
        match self {
            Self::Whole(run) => run.status,
            Self::Outcome(outcome) => outcome.status,
        }
    }
}
