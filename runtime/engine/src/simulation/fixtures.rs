//! What a simulated run is given in place of models, capabilities, people and events.

use std::time::Duration;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_source::{Span, json};

use super::{Address, SentCall};
use crate::event::Answer;
use crate::{Failure, FailureKind, Path, RunState};

/// All the fixtures of one run.
#[derive(Clone, Debug, Default)]
pub struct Fixtures {
    /// The fixtures of steps, one for each attempt. The last one also serves any later attempt.
    pub steps: IndexMap<Address, Vec<Fixture>>,
    /// The fixtures of calls, whichever step makes them.
    pub calls: Vec<CallFixture>,
}

/// What happens in one attempt at a step, or in one call.
#[derive(Clone, Debug)]
pub struct Fixture {
    /// Where it is written.
    pub span: Span,
    /// What the model, the capability, the event or the child workflow gives.
    pub outcome: Option<Outcome>,
    /// What a person says when they are asked for approval.
    pub response: Option<Response>,
    /// The tools that the model calls before it answers, each with its arguments.
    pub tool_calls: Vec<(String, Value)>,
    /// How long the answer takes to come.
    pub after: Duration,
}

/// How a piece of work ends.
#[derive(Clone, Debug)]
pub enum Outcome {
    /// It gives this value.
    Output(Value),
    /// It fails.
    Error(Failure),
    /// Nothing comes before its deadline.
    Timeout,
    /// Its wait stays open for as long as the run lasts.
    Waiting,
}

/// A person's answer to a request for approval.
#[derive(Clone, Debug)]
pub struct Response {
    /// What the person decides.
    pub answer: Answer,
    /// The person's name. Without it, the first of the approvers answers.
    pub by: Option<String>,
    /// The person's comment.
    pub note: Option<String>,
}

/// The fixture of the calls to one capability.
#[derive(Clone, Debug)]
pub struct CallFixture {
    /// The name of the capability.
    pub capability: String,
    /// The arguments that it is for. Without them, it is for any.
    pub args: Option<Value>,
    /// What happens in the call.
    pub fixture: Fixture,
}

impl Fixtures {
    /// Returns the fixtures of all attempts at `path`, from the address that names it most exactly.
    pub(super) fn of_attempts(&self, path: &Path) -> &[Fixture] {
        let Some(exact) = Address::of(path) else {
            return &[];
        };
        if let Some(fixtures) = self.steps.get(&exact) {
            return fixtures;
        }

        let closest = self
            .steps
            .iter()
            .filter(|(address, _)| address.includes(&exact))
            .max_by_key(|(address, _)| address.specificity());
        match closest {
            Some((_, fixtures)) => fixtures,
            None => &[],
        }
    }

    /// Returns the fixture of an attempt at `path`. Attempts count from 1.
    pub(super) fn of_step(&self, path: &Path, attempt: usize) -> Option<&Fixture> {
        self.of_attempts(path)
            .iter()
            .take(attempt.max(1))
            .next_back()
    }

    /// Returns the fixture of a call, given the calls that have been made before it.
    ///
    /// One for its exact arguments comes before one for any. A call that is repeated gets each of
    /// its fixtures in turn, and then keeps the last.
    pub(super) fn of_call(
        &self,
        capability: &str,
        args: &Value,
        earlier: &[SentCall],
    ) -> Option<&Fixture> {
        let mut exact = Vec::new();
        let mut general = Vec::new();
        for call in self
            .calls
            .iter()
            .filter(|call| call.capability == capability)
        {
            match &call.args {
                Some(wanted) if json::is_same(wanted, args) => exact.push(&call.fixture),
                Some(_) => {}
                None => general.push(&call.fixture),
            }
        }

        let is_exact = !exact.is_empty();
        let candidates = if is_exact { exact } else { general };
        let repeats = earlier
            .iter()
            .filter(|call| call.capability == capability)
            .filter(|call| !is_exact || json::is_same(&call.args, args))
            .take(candidates.len().saturating_sub(1))
            .count();
        candidates.get(repeats).copied()
    }

    /// Returns the result that takes the place of the child workflow at `path`, if there is one.
    pub(crate) fn child_result(
        &self,
        path: &Path,
        state: &RunState,
    ) -> Option<Result<Value, Failure>> {
        let attempt = state.activity(path)?.attempt_count as usize;
        match self.of_step(path, attempt)?.outcome.as_ref()? {
            Outcome::Output(output) => Some(Ok(output.clone())),
            Outcome::Error(failure) => Some(Err(failure.clone())),
            Outcome::Timeout => Some(Err(timed_out())),
            Outcome::Waiting => None,
        }
    }
}

pub(super) fn timed_out() -> Failure {
    Failure::new(FailureKind::Timeout, "the step exceeded its `timeout`")
}
