//! What a rehearsed step is given in place of its run and the outside world.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use stipule_contracts::file::FileRef;
use stipule_plan::built_in;
use stipule_plan::policy::{Contract, Principal};

use crate::event::{CallEnding, CallPurpose};
use crate::guidance::Language;
use crate::skill_context::SkillUse;
use crate::state::{Activity, CallStage};
use crate::{CallOutcome, CallRecord, Failure, FailureKind, RunState};

/// The input of a rehearsed step, and the results of its calls. A pending shadow stores one.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Script {
    /// The step's input.
    pub input: Value,
    /// The arguments that are pinned, for each capability.
    pub scope: Map<String, Value>,
    /// The results of calls. One for a call's exact arguments comes before one for any arguments.
    pub fixtures: Vec<Fixture>,
    /// The files in the input, the pinned arguments and the fixtures, which the step may open.
    pub files: Vec<FileRef>,
    /// Whether a read that has no fixture is made for real. A write never is.
    pub reads_live: bool,
    /// The recorded result of the step's guidance call, which is replayed as it is. It is a
    /// [`GuidanceResult`](crate::guidance::GuidanceResult).
    pub guidance: Option<Value>,
    /// The arguments of the step's guidance call. They are [`GuidanceArgs`](crate::guidance::GuidanceArgs).
    pub guidance_args: Option<Value>,
    /// The values of the step's `specialization`, if there are no such arguments.
    pub specialization: Option<Value>,
    /// Whether the guidance is composed, in place of the recorded result. Without recorded
    /// arguments, it is composed from `specialization` and `language`, as in a run.
    pub recomposes_guidance: bool,
    /// The versions that the step gets of the skills that it loads.
    pub skill_uses: Vec<SkillUse>,
    /// The run's language skills.
    pub language: Option<Language>,
    /// The names of the workflows around the step, for policy. Only a shadow needs them, since only
    /// it reads live.
    pub workflows: Vec<String>,
    /// The run's input, for policy.
    pub run_input: Arc<Value>,
    /// The principal that the step acts for.
    pub principal: Principal,
}

/// A result that takes the place of a call.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fixture {
    /// The name of the capability.
    pub capability: String,
    /// The arguments that the fixture is for. Without them, it is for any.
    pub args: Option<Value>,
    /// What the call returns.
    pub result: Result<Value, Failure>,
}

impl Fixture {
    /// Returns a fixture that replays a call. A call has none if it was denied, never had a result,
    /// or was the runtime's own work.
    pub fn from_call(call: &CallRecord) -> Option<Self> {
        if !call.allowed || built_in::is_internal_call(&call.capability) {
            return None;
        }

        // Such a call is made again, on the files of the version that is being tried.
        if call.is_sandboxed && !call.is_write() && call.approved_by.is_none() {
            return None;
        }

        let has_result = call.outcome == CallOutcome::Succeeded || !call.result.is_null();
        let result = match &call.error {
            Some(failure) => Err(failure.clone()),
            None if has_result => Ok(call.result.clone()),
            None => return None,
        };
        Some(Self {
            capability: call.capability.clone(),
            args: Some(call.args.clone()),
            result,
        })
    }

    fn to_ending(&self, contract: &Contract) -> CallEnding {
        let result = match &self.result {
            Ok(result) => result,
            // Nobody has decided anything in the rehearsal.
            Err(failure) => {
                return not_sent(Failure {
                    by_decision: false,
                    ..failure.clone()
                });
            }
        };

        // A result that fits its schema loses its undeclared properties, as a real one would.
        if let Some(schema) = &contract.output_schema
            && let Ok(validated) = schema.admit(result.clone())
        {
            return CallEnding::Scripted(validated);
        }
        CallEnding::Scripted(result.clone())
    }
}

impl Script {
    /// Returns a script of all that a step has been given so far, in any of its attempts.
    pub(crate) fn recorded(activity: &Activity, run: &RunState, run_input: Arc<Value>) -> Self {
        let guidance_call = activity.calls.iter().rfind(|call| {
            let has_result = call.stage == CallStage::Ended && call.error.is_none();
            call.purpose == CallPurpose::Guidance && has_result
        });

        let mut files = activity.shown_files(&run.files);
        for call in &activity.calls {
            files.extend(run.files.within(&call.result));
        }
        for pinned in activity.start.scope.values() {
            files.extend(run.files.within(pinned));
        }

        Self {
            files,
            input: activity.start.input.clone(),
            scope: activity.start.scope.clone(),
            fixtures: activity
                .calls
                .iter()
                .filter_map(Fixture::from_call)
                .collect(),
            reads_live: false,
            guidance: guidance_call.map(|call| call.result.clone()),
            guidance_args: guidance_call.map(|call| call.args.clone()),
            specialization: None,
            recomposes_guidance: false,
            skill_uses: activity.skill_uses.clone(),
            language: run.language.clone(),
            workflows: Vec::new(),
            run_input,
            principal: run.header.principal.clone(),
        }
    }

    /// Returns how a call ends, or `None` if it is really to be made. `repeats` is how often the
    /// step has made an equal call before.
    pub(crate) fn end_call(
        &self,
        contract: &Contract,
        args: &Value,
        repeats: usize,
        needs_approval: bool,
    ) -> Option<CallEnding> {
        if let Some(fixture) = self.find_fixture(&contract.name, args, repeats) {
            return Some(fixture.to_ending(contract));
        }
        if contract.writes() {
            return Some(CallEnding::Scripted(json!({"recorded": true})));
        }
        let may_be_made = contract.is_sandboxed || self.reads_live;
        if contract.name == built_in::GUIDANCE || (may_be_made && !needs_approval) {
            return None;
        }

        let name = &contract.name;
        let message = format!("`{name}` has no fixture or recorded result for these arguments");
        Some(not_sent(Failure::new(FailureKind::Capability, message)))
    }

    fn find_fixture(&self, capability: &str, args: &Value, repeats: usize) -> Option<&Fixture> {
        let mut fixtures = self
            .fixtures
            .iter()
            .filter(|fixture| fixture.capability == capability);

        // A call that is repeated gets each of its results in turn, and then keeps the last.
        let exact = fixtures
            .clone()
            .filter(|fixture| fixture.args.as_ref() == Some(args))
            .take(repeats + 1)
            .last();
        exact.or_else(|| fixtures.find(|fixture| fixture.args.is_none()))
    }
}

fn not_sent(failure: Failure) -> CallEnding {
    CallEnding::Failed {
        failure,
        outcome: CallOutcome::NotSent,
    }
}
