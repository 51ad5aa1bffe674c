//! Turns the text of a model's reply into a skill's output.
//!
//! Nothing is patched up: an answer is either valid, or goes back to the model for repair.

mod brackets;
mod extract;
mod reasoning;
mod shape;
#[cfg(test)]
mod tests;
mod tool_call;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::FileRef;
use stipule_contracts::schema::{Violation, Violations};

pub(crate) use self::reasoning::split_reasoning;
pub(crate) use self::shape::misplaced_properties;
pub(crate) use self::tool_call::is_tool_call;
use crate::files::complete_files;

/// Parses and validates an answer whose reasoning has been [removed](split_reasoning). Without a
/// schema, the text itself is the answer. Its files are only names until [`fill_in_files`].
pub(crate) fn parse(text: &str, schema: Option<&Schema>) -> Result<Value, Violations> {
    if text.trim().is_empty() {
        return Err(invalid("it is empty"));
    }
    if is_tool_call(text, schema) {
        let message = "it is a tool call written as text, which calls nothing";
        return Err(invalid(message));
    }
    let Some(schema) = schema else {
        return Ok(json!({"text": text.trim()}));
    };
    let schema = schema.for_model();

    let given = extract::json_answer(text, schema).map_err(invalid)?;
    let output = schema.admit(given.clone())?;

    let violations = misplaced_properties(&given, &output, schema);
    if !violations.is_empty() {
        return Err(Violations(violations));
    }
    Ok(output)
}

/// Replaces each name of a file in a parsed answer with that file, which must be one that the model
/// has been shown, and of a type that the schema accepts.
pub(crate) fn fill_in_files(
    output: &mut Value,
    schema: &Schema,
    shown: &[FileRef],
) -> Result<(), String> {
    complete_files(output, shown)?;
    schema
        .validate(output)
        .map_err(|violations| violations.to_string())
}

/// Returns the message that asks a model to repair an invalid answer.
pub(crate) fn repair_request(
    violations: &Violations,
    schema: Option<&Schema>,
    meant_to_call_tool: bool,
) -> String {
    let mut request = "That answer is invalid:\n".to_owned();
    for violation in &violations.0 {
        request += &format!("- {violation}\n");
    }

    if meant_to_call_tool {
        request += "Make a real tool call, or answer again";
    } else {
        request += "Answer again";
    }
    if schema.is_some() {
        request += ", with only JSON that fits the schema";
    }
    request + "."
}

/// Returns a violation that is about the answer as a whole.
fn invalid(message: impl Into<String>) -> Violations {
    Violations(vec![Violation {
        pointer: String::new(),
        message: message.into(),
    }])
}
