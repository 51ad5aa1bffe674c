//! How a step can end, as the steps after it see it.

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Type};

use crate::expression::StepType;
use crate::{OnError, Options};

/// `result` is the type of one run of the step's action, and `items` what it loops over.
pub(super) fn of<'a>(
    step: &'a Options,
    result: Type,
    items: Option<&List>,
    gates: Vec<&'a str>,
) -> StepType<'a> {
    let is_invalid = result.is_invalid();
    let gathered = |each: Type| {
        items.map_or(each.clone(), |items| {
            Type::list(List::of(each, items.length()))
        })
    };
    let ending = |status: &str, output, error| {
        Type::record([
            ("status", Type::constant(status)),
            ("output", output),
            ("error", error),
        ])
    };
    let text = || Type::scalar(Kinds::STRING);
    let failure = Type::record([("kind", text()), ("message", text()), ("step", text())]);
    let after_failure = if items.is_some() {
        result.clone().or(Type::null())
    } else {
        Type::null()
    };
    let endings = [
        Some(ending(
            "succeeded",
            if is_invalid { result } else { gathered(result) },
            Type::null(),
        )),
        (step.on_error == OnError::Continue)
            .then(|| ending("failed", gathered(after_failure), failure)),
        (step.when.is_some() || !gates.is_empty())
            .then(|| ending("skipped", Type::null(), Type::null())),
    ];
    StepType {
        endings: Type::union(endings.into_iter().flatten()),
        when: step.when.as_ref(),
        gates,
    }
}

/// An approval inside a child workflow, of which later steps can know only that it was given.
pub(super) fn of_inner_approval() -> StepType<'static> {
    let ending = |status: &str| Type::record([("status", Type::constant(status))]);
    StepType {
        endings: ending("succeeded").or(ending("failed")),
        when: None,
        gates: Vec::new(),
    }
}
