//! Helpers that build, take apart and assert on JSON and text.

use serde_json::{Value, json};

/// Returns the items of a value that must be an array.
#[track_caller]
pub(crate) fn array(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        other => panic!("not an array: {other}"),
    }
}

/// Returns the text of a value that must be a string.
#[track_caller]
pub(crate) fn string(value: &Value) -> &str {
    match value {
        Value::String(text) => text,
        other => panic!("not a string: {other}"),
    }
}

/// Returns the value that each item has at a JSON pointer, or null where it has none.
pub(crate) fn pluck(items: &[Value], pointer: &str) -> Vec<Value> {
    items
        .iter()
        .map(|item| item.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// Returns the input of a batch that has one line `{"text": …}` for each of these texts.
pub(crate) fn batch_input(texts: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    texts
        .into_iter()
        .map(|text| format!("{}\n", json!({"text": text.as_ref()})))
        .collect()
}

/// Asserts that `text` contains `part`, and shows the text if it does not.
#[track_caller]
pub(crate) fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in:\n{text}");
}

/// Asserts that `text` does not contain `part`, and shows the text if it does.
#[track_caller]
pub(crate) fn assert_lacks(text: &str, part: &str) {
    assert!(!text.contains(part), "unexpected `{part}` in:\n{text}");
}
