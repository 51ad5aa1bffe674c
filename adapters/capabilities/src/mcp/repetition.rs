//! Telling whether a result's text blocks and its structured content say the same.
//!
//! MCP recommends that they do, but many tools put a document in one and a summary in the other.

use std::collections::HashSet;

use serde_json::Value;
use stipule_contracts::json;

/// This reaches the text in `{"content": [{"text": …}]}`, and the items in `{"result": [[…]]}`.
const DEEPEST_REPEAT: usize = 3;

/// Returns the texts that say something which the structured content does not.
pub(super) fn without_repeats<'t>(mut texts: Vec<&'t str>, structured: &Value) -> Vec<&'t str> {
    if texts.is_empty() || spell_out(&texts, structured) {
        return Vec::new();
    }

    let mut parts = HashSet::new();
    gather(structured, DEEPEST_REPEAT, &mut parts);
    texts.retain(|&text| {
        let is_part = parts.contains(&Value::from(text))
            || json::parse(text).is_ok_and(|value| parts.contains(&value));
        !is_part && !text.trim().is_empty()
    });
    texts
}

/// Says whether the texts are this value and nothing else, in one of the ways in which the SDKs
/// write it.
pub(super) fn spell_out(texts: &[&str], value: &Value) -> bool {
    if texts.is_empty() {
        return false;
    }
    if spells(&texts.join("\n"), value) {
        return true;
    }

    match value {
        Value::Object(fields) => {
            fields.len() == 1 && fields.values().all(|only| spell_out(texts, only))
        }
        Value::Array(items) => {
            items.len() == texts.len()
                && texts
                    .iter()
                    .zip(items)
                    .all(|(text, item)| spells(text, item))
        }
        _ => false,
    }
}

fn spells(text: &str, value: &Value) -> bool {
    value == text || json::parse(text).is_ok_and(|parsed| json::is_same(&parsed, value))
}

fn gather<'v>(value: &'v Value, depth: usize, parts: &mut HashSet<&'v Value>) {
    parts.insert(value);
    if depth == 0 {
        return;
    }

    let items = value.as_array().into_iter().flatten();
    let fields = value
        .as_object()
        .into_iter()
        .flat_map(|fields| fields.values());
    for child in items.chain(fields) {
        gather(child, depth - 1, parts);
    }
}
