//! A message's `content` in Chat Completions. It is text, or a list of chunks, and one stream may
//! have both.

use serde_json::{Value, json};

use super::{items, list, slot, text};

/// Returns the text of the answer, without Mistral's `thinking` chunks or Databricks' `reasoning`
/// chunks.
pub(super) fn answer(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        Value::Array(chunks) => chunks.iter().map(answer).collect(),
        chunk if is_text(chunk) => text(&chunk["text"]).to_owned(),
        _ => String::new(),
    }
}

pub(super) fn thoughts(content: &Value) -> impl Iterator<Item = &Value> {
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
            Some(last) if is_text(last) => append_text(slot(last, "text"), more),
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

    let chunks = list(content);
    match chunks.last_mut() {
        // A thought arrives a few words at a time, each in a chunk of its own.
        Some(last)
            if last["type"] == "thinking"
                && chunk["type"] == "thinking"
                && last["signature"].is_null() =>
        {
            append(slot(last, "thinking"), &chunk["thinking"]);
            for name in ["signature", "closed"] {
                if !chunk[name].is_null() {
                    last[name] = chunk[name].clone();
                }
            }
        }
        _ => chunks.push(chunk.clone()),
    }
}
