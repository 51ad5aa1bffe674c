//! From a model's text to a skill's output. Nothing is patched up: an answer is valid, or goes back
//! for repair.

mod find;
mod shape;
mod thoughts;
mod tool_call;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::{Violation, Violations};

pub(crate) use self::shape::misplaced_properties;
pub(crate) use self::thoughts::split_thoughts;
pub(crate) use self::tool_call::is_tool_call;

/// Reads an answer whose thoughts have been [set aside](split_thoughts). Without a schema, the text
/// itself is the answer.
pub(crate) fn read(text: &str, schema: Option<&Schema>) -> Result<Value, Violations> {
    if text.trim().is_empty() {
        return Err(invalid("it is empty"));
    }
    if is_tool_call(text, schema) {
        return Err(invalid(
            "it is a tool call written as text, which calls nothing",
        ));
    }
    let Some(schema) = schema else {
        return Ok(json!({"text": text.trim()}));
    };

    let given = find::json_in(text, schema).map_err(invalid)?;
    let admitted = schema.admit(given.clone())?;
    let faults = misplaced_properties(&given, &admitted, schema);
    if faults.is_empty() {
        Ok(admitted)
    } else {
        Err(Violations(faults))
    }
}

/// Returns what the model is told of an invalid answer.
pub(crate) fn repair_request(faults: &Violations, is_text: bool, may_call_tool: bool) -> String {
    let lines: String = faults
        .0
        .iter()
        .map(|fault| format!("- {fault}\n"))
        .collect();
    let request = if may_call_tool {
        "Make a real tool call, or answer again"
    } else {
        "Answer again"
    };
    let form = if is_text {
        ""
    } else {
        ", with only JSON that fits the schema"
    };
    format!("That answer is invalid:\n{lines}{request}{form}.")
}

fn invalid(message: impl Into<String>) -> Violations {
    Violations(vec![Violation {
        pointer: String::new(),
        message: message.into(),
    }])
}

#[cfg(test)]
mod tests;
