//! How a step can end, as the steps after it see it.

use std::sync::LazyLock;

use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Type};

use crate::expression::{StepStatus, StepType};
use crate::{OnError, Options};

/// The type of `steps.NAME.errors`. A loop can fail before it has any item, so even the list of a
/// failed loop may be empty.
static ITEM_ERRORS: LazyLock<Type> = LazyLock::new(|| {
    let any_length = (0, None);
    let text = Type::scalar(Kinds::STRING);
    let index = Type::position_in(&List::of(text.clone(), any_length));
    let error = Type::record([("index", index), ("kind", text.clone()), ("message", text)]);
    Type::list(List::of(error, any_length))
});

/// Returns the endings of a step. `result` is the type of one run of its action, and `items` is
/// what it loops over.
pub(super) fn of_step<'a>(
    options: &'a Options,
    result: Type,
    items: Option<&List>,
    gates: Vec<String>,
) -> StepType<'a> {
    let output = match items {
        Some(items) if !result.is_invalid() => one_for_each(result.clone(), items),
        _ => result.clone(),
    };
    let mut endings = vec![ending(StepStatus::Succeeded, output, Type::null())];

    if options.on_error == OnError::Continue {
        // A loop that fails still has the results of its other items.
        let output = match items {
            Some(items) => one_for_each(result.or(Type::null()), items),
            None => Type::null(),
        };
        endings.push(ending(StepStatus::Failed, output, error_type()));
    }
    if options.when.is_some() || !gates.is_empty() {
        endings.push(ending(StepStatus::Skipped, Type::null(), Type::null()));
    }

    StepType {
        endings: Type::union(endings),
        when: options.when.as_ref(),
        gates,
    }
}

/// Returns the endings of an approval inside a child workflow. Later steps can know only whether
/// it was given.
pub(super) fn of_inner_approval() -> StepType<'static> {
    let ending = |status: StepStatus| Type::record([("status", Type::constant(status.name()))]);
    StepType {
        endings: ending(StepStatus::Succeeded).or(ending(StepStatus::Failed)),
        when: None,
        gates: Vec::new(),
    }
}

fn one_for_each(result: Type, items: &List) -> Type {
    Type::list(List::of(result, items.length()))
}

fn ending(status: StepStatus, output: Type, error: Type) -> Type {
    Type::record([
        ("status", Type::constant(status.name())),
        ("output", output),
        ("error", error),
        ("errors", ITEM_ERRORS.clone()),
    ])
}

fn error_type() -> Type {
    let text = || Type::scalar(Kinds::STRING);
    Type::record([("kind", text()), ("message", text()), ("step", text())])
}
