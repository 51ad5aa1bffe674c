//! What a rehearsed step is given in place of the world.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use stipule_plan::built_in;
use stipule_plan::policy::{Contract, Principal};

use crate::event::{Ending, Language};
use crate::state::Activity;
use crate::{Call, Failure, FailureKind, Outcome, RunState};

#[derive(Clone, Debug, Default)]
pub struct Script {
    pub input: Value,
    /// For each capability, the arguments that are pinned.
    pub scope: Map<String, Value>,
    /// The first that fits a call answers it.
    pub fixtures: Vec<Fixture>,
    /// Whether a read that has no fixture is made for real. A write never is.
    pub reads_live: bool,
    pub guidance: Option<Value>,
    pub language: Option<Language>,
    /// These three are for policy. Only a shadow needs the workflows around its step, since only it
    /// reads live.
    pub workflows: Vec<String>,
    pub run_input: Arc<Value>,
    pub principal: Principal,
}

#[derive(Clone, Debug)]
pub struct Fixture {
    pub capability: String,
    /// Absent if it answers any.
    pub args: Option<Value>,
    pub result: Result<Value, Failure>,
}

impl Fixture {
    /// Gives nothing for a call that never had a result.
    pub fn of(call: &Call) -> Option<Self> {
        let has_result = call.outcome == Outcome::Succeeded || !call.result.is_null();
        let result = call
            .error
            .clone()
            .map(Err)
            .or_else(|| has_result.then(|| Ok(call.result.clone())))?;
        (call.allowed && !built_in::is_own_work(&call.capability)).then(|| Self {
            capability: call.capability.clone(),
            args: Some(call.args.clone()),
            result,
        })
    }
}

impl Script {
    /// All that a step has been given so far, in any of its attempts.
    pub(crate) fn recorded(activity: &Activity, run: &RunState, run_input: Arc<Value>) -> Self {
        Self {
            input: activity.start.input.clone(),
            scope: activity.start.scope.clone(),
            fixtures: activity.calls.iter().filter_map(Fixture::of).collect(),
            reads_live: false,
            guidance: activity.guidance.clone(),
            language: run.language.clone(),
            workflows: Vec::new(),
            run_input,
            principal: run.admission.principal.clone(),
        }
    }

    /// Gives nothing if the call is to be made. A call that is repeated gets each of its results in
    /// turn.
    pub(crate) fn answer(
        &self,
        contract: &Contract,
        args: &Value,
        repeats: usize,
        needs_person: bool,
    ) -> Option<Ending> {
        let fitting = |args| {
            self.fixtures
                .iter()
                .filter(move |it| it.capability == contract.name && it.args.as_ref() == args)
        };
        let found = fitting(Some(args))
            .take(repeats + 1)
            .last()
            .or_else(|| fitting(None).next());
        let failure = match found.map(|fixture| fixture.result.clone()) {
            Some(Ok(result)) => {
                let admitted = contract
                    .output_schema
                    .as_ref()
                    .and_then(|schema| schema.admit(result.clone()).ok());
                return Some(Ending::Scripted(admitted.unwrap_or(result)));
            }
            Some(Err(failure)) => Failure {
                by_decision: false,
                ..failure
            },
            None if contract.writes() => return Some(Ending::Scripted(json!({"recorded": true}))),
            None if contract.name == built_in::SKILL_TOOL || (self.reads_live && !needs_person) => {
                return None;
            }
            None => Failure::new(
                FailureKind::Capability,
                format!(
                    "`{}` has no fixture or recorded result for these arguments",
                    contract.name
                ),
            ),
        };
        Some(Ending::Failed {
            failure,
            outcome: Outcome::NotSent,
        })
    }
}
