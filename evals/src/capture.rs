//! Makes an eval case of a real decision.

use serde_json::{Map, Value, json};
use stipule_engine::record::Decision;
use stipule_engine::rehearsal::Fixture;
use stipule_plan::built_in::SKILL_TOOL;

use crate::case::StepValues;

/// Returns a case that repeats a decision, as the JSON of an entry of `cases`.
/// It has no `expect`.
pub fn capture_case(name: &str, decision: &Decision, step: &StepValues) -> Value {
    let script = &decision.script;
    let fixtures: Vec<_> = script
        .fixtures
        .iter()
        .filter(|fixture| fixture.capability != SKILL_TOOL)
        .collect();

    let mut capabilities = Map::new();
    let mut calls = Vec::new();
    for fixture in &fixtures {
        match &fixture.result {
            Ok(result) if is_only_result(fixture, &fixtures) => {
                capabilities.insert(fixture.capability.clone(), result.clone());
            }
            _ => calls.push(exact_call(fixture)),
        }
    }

    let mut case = json!({"name": name, "input": script.input});
    if let Some(name) = &step.name {
        case["step"] = json!(name);
    }
    if !step.specialization.is_empty() {
        case["specialization"] = json!(step.specialization);
    }
    if let Some(stack) = &step.stack {
        case["stack"] = json!(stack);
    }
    if !script.scope.is_empty() {
        case["scope"] = json!(script.scope);
    }
    if !capabilities.is_empty() {
        case["capabilities"] = Value::Object(capabilities);
    }
    if !calls.is_empty() {
        case["calls"] = Value::Array(calls);
    }
    case
}

/// Returns whether every call to a fixture's capability had the same result, so that the arguments
/// do not matter.
fn is_only_result(fixture: &Fixture, fixtures: &[&Fixture]) -> bool {
    fixtures
        .iter()
        .filter(|other| other.capability == fixture.capability)
        .all(|other| other.result == fixture.result)
}

/// Returns the entry of `calls` for a fixture.
fn exact_call(fixture: &Fixture) -> Value {
    let mut call = json!({"capability": fixture.capability, "args": fixture.args});
    match &fixture.result {
        Ok(result) => call["result"] = result.clone(),
        Err(failure) => call["error"] = json!(failure.message),
    }
    call
}
