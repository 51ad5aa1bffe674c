//! Running minijinja's own filters, tests and functions on JSON values.

use std::sync::LazyLock;

use minijinja::Environment;
use minijinja::value::{Kwargs, Serde, ValueKind};
use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_source::json::{self, LongInteger};

use super::{Argument, Filter, FilterId, Implementation};
use crate::expression::EvalError;
use crate::expression::value::as_integer;

const MAX_FUEL: u64 = 10_000_000;

static LIBRARY: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut library = Environment::new();
    library.set_fuel(Some(MAX_FUEL));
    library
});

pub(super) fn run(
    filter: &Filter,
    subject: &Value,
    arguments: &[Argument<&Value>],
) -> Result<Value, EvalError> {
    let values = call_values(filter, subject, arguments);

    let mut state = LIBRARY.empty_state();
    let result = match filter.implementation {
        Implementation::Test => state.perform_test(filter.name, &values).map(Into::into),
        Implementation::Function => {
            let function = state.lookup(filter.name).unwrap_or_default();
            function.call(&mut state, &values)
        }
        _ => state.apply_filter(filter.name, &values),
    };

    let result = match result {
        Ok(value) => to_json(&value),
        Err(error) => Err(describe(&error)),
    };
    result.map_err(|reason| EvalError::Value(format!("`{}` failed: {reason}", filter.name)))
}

/// Converts one of minijinja's values, or says why JSON cannot hold it.
pub(in crate::expression) fn to_json(value: &minijinja::Value) -> Result<Value, String> {
    // JSON has no infinity, and serde would write null in its place.
    if value.kind() == ValueKind::Number
        && f64::try_from(value.clone()).is_ok_and(|float| !float.is_finite())
    {
        return Err(format!("{value} is not a number that JSON can hold"));
    }
    if value.is_integer()
        && let Some(LongInteger::Oversized(digits)) = LongInteger::read(&value.to_string())
    {
        return Err(json::oversized_integer(digits));
    }
    serde_json::to_value(value).map_err(|error| error.to_string())
}

/// Returns what minijinja is called with: the subject, the positional arguments, and last a map of
/// the named ones.
fn call_values(
    filter: &Filter,
    subject: &Value,
    arguments: &[Argument<&Value>],
) -> Vec<minijinja::Value> {
    let mut values = vec![from_json(subject, filter.subject, filter)];
    let mut named = Vec::new();

    for argument in arguments {
        let parameter = &filter.parameters[argument.parameter];
        let value = from_json(argument.value, parameter.kinds, filter);
        if parameter.by_name {
            named.push((parameter.name, value));
        } else {
            // Each parameter that was skipped gets `none`.
            values.resize(argument.parameter + 1, ().into());
            values.push(value);
        }
    }

    if !named.is_empty() {
        values.push(Kwargs::from_iter(named).into());
    }
    values
}

/// minijinja tells `2.0` from `2` and we do not, so a whole number is passed as an integer wherever
/// one may be wanted.
fn from_json(value: &Value, kinds: Kinds, filter: &Filter) -> minijinja::Value {
    if let Some(integer) = as_integer(value)
        && (kinds == Kinds::INTEGER || (filter.id == FilterId::Format && integer.abs() < 1 << 53))
    {
        return minijinja::Value::from(integer);
    }
    minijinja::Value::from(Serde(value))
}

fn describe(error: &minijinja::Error) -> String {
    match error.detail() {
        Some(detail) => detail.to_owned(),
        None => error.kind().to_string(),
    }
}
