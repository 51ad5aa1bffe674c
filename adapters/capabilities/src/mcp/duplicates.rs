//! Tells whether a result's text blocks only repeat its structured content.
//!
//! MCP recommends that they do, but many tools put a document in one and a summary in the other.

use std::collections::HashSet;

use serde_json::Value;
use stipule_source::json;

/// This reaches the text in `{"content": [{"text": …}]}`, and the items in `{"result": [[…]]}`.
const MAX_SEARCH_DEPTH: usize = 3;

/// Returns the texts that say something which the structured content does not.
pub(super) fn without_duplicates<'t>(mut texts: Vec<&'t str>, structured: &Value) -> Vec<&'t str> {
    if texts.is_empty() || texts_encode(&texts, structured) {
        return Vec::new();
    }

    let mut parts = HashSet::new();
    collect_parts(structured, MAX_SEARCH_DEPTH, &mut parts);
    texts.retain(|&text| {
        let is_part = parts.contains(&Value::from(text))
            || json::parse(text).is_ok_and(|value| parts.contains(&value));
        !is_part && !text.trim().is_empty()
    });
    texts
}

/// Returns whether the texts are this value and nothing else, in one of the ways in which the SDKs
/// write it.
pub(super) fn texts_encode(texts: &[&str], value: &Value) -> bool {
    if texts.is_empty() {
        return false;
    }
    if text_encodes(&texts.join("\n"), value) {
        return true;
    }

    match value {
        Value::Object(fields) => {
            fields.len() == 1 && fields.values().all(|only| texts_encode(texts, only))
        }
        Value::Array(items) => {
            let mut pairs = texts.iter().zip(items);
            items.len() == texts.len() && pairs.all(|(text, item)| text_encodes(text, item))
        }
        _ => false,
    }
}

fn text_encodes(text: &str, value: &Value) -> bool {
    value == text || json::parse(text).is_ok_and(|parsed| json::is_same(&parsed, value))
}

/// Collects a value, and the values in it down to `depth`.
fn collect_parts<'v>(value: &'v Value, depth: usize, parts: &mut HashSet<&'v Value>) {
    parts.insert(value);
    if depth == 0 {
        return;
    }

    match value {
        Value::Array(items) => {
            for item in items {
                collect_parts(item, depth - 1, parts);
            }
        }
        Value::Object(fields) => {
            for field in fields.values() {
                collect_parts(field, depth - 1, parts);
            }
        }
        _ => {}
    }
}
