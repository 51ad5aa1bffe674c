//! From a model's text to a skill's output. Nothing is patched up: an answer is valid, or goes back.

use serde_json::{Value, json};
use stipule_contracts::schema::{Violation, Violations};
use stipule_contracts::{Schema, json};

/// Without a schema, the text itself is the answer.
pub(crate) fn read(text: &str, schema: Option<&Schema>) -> Result<Value, Violations> {
    let invalid = |message| Violations(vec![Violation { pointer: String::new(), message }]);
    let Some(schema) = schema else {
        return if text.trim().is_empty() {
            Err(invalid("it is empty".to_owned()))
        } else {
            Ok(json!({"text": text.trim()}))
        };
    };
    // Bare JSON comes first, since its strings may hold fences of their own.
    let parsed = json::parse(text).or_else(|error| fenced(text).map_or(Err(error), json::parse));
    schema.admit(parsed.map_err(|error| invalid(format!("it is not JSON ({error})")))?)
}

/// What lies between the first fence and the last, so that two blocks are not mistaken for one answer.
fn fenced(text: &str) -> Option<&str> {
    let (inside, _) = text.split_once("```")?.1.rsplit_once("```")?;
    let inside = inside.trim_matches('`');
    Some(
        inside
            .split_at_checked(4)
            .filter(|(label, _)| label.eq_ignore_ascii_case("json"))
            .map_or(inside, |(_, rest)| rest),
    )
}

pub(super) fn repair_request(faults: &Violations, is_text: bool) -> String {
    let lines: String = faults.0.iter().map(|fault| format!("- {fault}\n")).collect();
    let form = if is_text { "" } else { ", with only JSON that fits the schema" };
    format!("That answer is invalid:\n{lines}Answer again{form}.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_fenced_block_is_an_answer_and_anything_less_is_not() {
        let schema = Schema::new(json!({"type": "object"})).unwrap();
        for text in [
            "```json\n{\"a\": \"```\"}\n```",
            "Here:\r\n```JSON\r\n{\"a\": \"```\"}\r\n```\r\nDone.",
            "````\n{\"a\": \"```\"}\n````",
        ] {
            assert_eq!(read(text, Some(&schema)).unwrap(), json!({"a": "```"}), "{text}");
        }
        for text in ["", "{\"a\": 1", "```json\n{\"a\": 1}", "{} {}", "```json\n{}\n```\nor\n```json\n{\"a\": 1}\n```"]
        {
            assert!(read(text, Some(&schema)).is_err(), "{text}");
        }
    }
}
