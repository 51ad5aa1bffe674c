//! Reads and extends a message's `content` in Chat Completions. It is text, or a list of chunks,
//! and one stream may have both.

use serde_json::{Value, json};

use super::fields::{array_mut, field_mut, items, text};

/// Returns the text of the answer, without Mistral's `thinking` chunks or Databricks' `reasoning`
/// chunks.
pub(super) fn answer_text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(chunks) => chunks.iter().map(answer_text).collect(),
        chunk if is_text(chunk) => text(&chunk["text"]).to_owned(),
        _ => String::new(),
    }
}

pub(super) fn thinking_chunks(content: &Value) -> impl Iterator<Item = &Value> {
    items(content)
        .iter()
        .filter(|chunk| chunk["type"] == "thinking")
}

/// Appends a stream's delta. The content stays text until a chunk comes that is not.
pub(super) fn append(content: &mut Value, delta: &Value) {
    match delta {
        Value::Array(chunks) => {
            for chunk in chunks {
                append(content, chunk);
            }
        }
        Value::String(more) => append_text(content, more),
        chunk if is_text(chunk) => append_text(content, text(&chunk["text"])),
        Value::Object(_) => append_chunk(content, delta),
        _ => {}
    }
}

fn is_text(chunk: &Value) -> bool {
    chunk["text"].is_string() && matches!(text(&chunk["type"]), "" | "text" | "output_text")
}

fn append_text(content: &mut Value, more: &str) {
    match content {
        Value::String(so_far) => so_far.push_str(more),
        Value::Array(chunks) => match chunks.last_mut() {
            Some(last) if is_text(last) => append_text(field_mut(last, "text"), more),
            _ if more.is_empty() => {}
            _ => chunks.push(json!({"type": "text", "text": more})),
        },
        _ => *content = more.into(),
    }
}

fn append_chunk(content: &mut Value, chunk: &Value) {
    if !content.is_array() {
        let so_far = std::mem::replace(content, json!([]));
        append_text(content, text(&so_far));
    }

    let chunks = array_mut(content);
    match chunks.last_mut() {
        Some(last) if continues_thinking(last, chunk) => append_thinking(last, chunk),
        _ => chunks.push(chunk.clone()),
    }
}

/// A thought arrives a few words at a time, each in a chunk of its own, until it has a signature.
fn continues_thinking(last: &Value, next: &Value) -> bool {
    last["type"] == "thinking" && next["type"] == "thinking" && last["signature"].is_null()
}

fn append_thinking(last: &mut Value, next: &Value) {
    append(field_mut(last, "thinking"), &next["thinking"]);
    for name in ["signature", "closed"] {
        if !next[name].is_null() {
            last[name] = next[name].clone();
        }
    }
}
