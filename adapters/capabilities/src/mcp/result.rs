//! Turns what an MCP tool has returned into a capability's result.
//!
//! A tool returns content blocks, and perhaps structured content too. The SDKs encode one value in
//! several ways, so the same blocks can mean several values. The `output_schema` chooses among
//! those candidates, if there is one.

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::schema::{Kinds, Place};
use stipule_source::json;

use super::duplicates::{texts_encode, without_duplicates};
use super::file_blocks::FILE;
use crate::options::{CallOptions, OutputFormat};
use crate::text::parse_json_document;

/// The key under which a result has the blocks that are not text: resources, links, images and
/// audio.
const ATTACHMENTS: &str = "attachments";

/// Returns an `output_schema` that also declares the attachments, if they would otherwise be
/// dropped as undeclared.
///
/// Such a schema describes the tool's JSON, and its author cannot be expected to know of a key that
/// we add.
pub fn with_attachments_declared(schema: &Schema) -> Option<Schema> {
    let mut alternatives = Place::all_alternatives(&[schema.root()])?;
    alternatives.retain(|conjunction| Kinds::allowed_by_all(conjunction).admits(&json!({})));

    let is_declared = alternatives
        .iter()
        .flatten()
        .flat_map(Place::declared)
        .any(|name| name == ATTACHMENTS);
    let drops_undeclared = !alternatives.is_empty()
        && alternatives
            .iter()
            .all(|conjunction| Place::is_closed(conjunction));
    if is_declared || !drops_undeclared {
        return None;
    }

    let mut document = schema.document().clone();
    document["properties"][ATTACHMENTS] = json!({});
    Schema::new(document).ok()
}

/// What one call of a tool has returned.
pub(super) struct ToolResult {
    blocks: Vec<Value>,
    structured: Option<Value>,
    /// Whether the structured content was `{}`, even if it has been ignored.
    has_empty_structure: bool,
}

impl ToolResult {
    pub(super) fn new(mut result: Value) -> Self {
        let blocks = match result["content"].take() {
            Value::Array(blocks) => blocks,
            _ => Vec::new(),
        };

        let structured = result["structuredContent"].take();
        let has_empty_structure = structured == json!({});
        // Some servers always send this field, and have their whole answer in the blocks.
        let is_placeholder = has_empty_structure && !blocks.is_empty();
        let structured = if structured.is_null() || is_placeholder {
            None
        } else {
            Some(structured)
        };

        Self {
            blocks,
            structured,
            has_empty_structure,
        }
    }

    /// Returns all that the tool has returned, as text. A block without text is named.
    pub(super) fn to_text(&self) -> String {
        let mut parts: Vec<_> = self.blocks.iter().map(block_as_text).collect();
        if let Some(structured) = &self.structured
            && !texts_encode(&self.texts(), structured)
        {
            parts.push(structured.to_string());
        }
        parts.join("\n")
    }

    /// Returns the file of each block that has one.
    pub(super) fn files(&self) -> Vec<Value> {
        let files = self.blocks.iter().filter_map(|block| block.get(FILE));
        files.cloned().collect()
    }

    pub(super) fn into_value(self, options: &CallOptions) -> Value {
        if options.output == Some(OutputFormat::Text) {
            return self.to_text().into();
        }

        let attachments: Vec<_> = self
            .blocks
            .iter()
            .filter(|block| text_of(block).is_none())
            .cloned()
            .collect();
        if let Some(schema) = &options.contract.output_schema
            && let Some(candidate) = self.find_candidate(schema, &attachments)
        {
            return candidate;
        }
        self.default_value(attachments)
    }

    /// Returns the result where no schema says what shape it should have.
    fn default_value(&self, mut attachments: Vec<Value>) -> Value {
        // Such structured content has no room for further text.
        if let Some(structured) = &self.structured
            && (!structured.is_object() || structured.get("text").is_some())
        {
            for text in without_duplicates(self.texts(), structured) {
                attachments.push(json!({"type": "text", "text": text}));
            }
        }
        with_attachments(self.main_value(), attachments)
    }

    /// Returns the first way to read the result that the schema accepts. Those that keep the
    /// attachments come first.
    fn find_candidate(&self, schema: &Schema, attachments: &[Value]) -> Option<Value> {
        let mut candidates = vec![self.main_value()];
        if let Some(structured) = &self.structured {
            candidates.push(structured.clone());
        }

        if !attachments.is_empty() {
            for candidate in self.candidates_with_attachments(&candidates, attachments) {
                if keeps_attachments(&candidate, schema) {
                    return Some(candidate);
                }
            }
        } else if let Some(structured) = &self.structured {
            if let Some(inner) = unwrap_result(structured) {
                candidates.push(inner);
            }
        } else {
            // One block with a list is that list, so several such blocks are one list too, if the
            // items allow it.
            if let Some(list) = self.concatenate_lists() {
                candidates.insert(0, list);
            }
            candidates.extend(self.text_candidates());
        }

        if self.has_empty_structure {
            candidates.push(json!({}));
        }
        candidates
            .into_iter()
            .find(|candidate| schema.validate(candidate).is_ok())
    }

    /// Returns the ways to read the result that include its attachments.
    fn candidates_with_attachments(&self, values: &[Value], attachments: &[Value]) -> Vec<Value> {
        let mut candidates = Vec::new();
        for value in values {
            candidates.push(with_attachments(value.clone(), attachments.to_vec()));
        }

        let blocks_say_everything = match &self.structured {
            Some(structured) => texts_encode(&self.texts(), structured),
            None => true,
        };
        if blocks_say_everything {
            candidates.extend(self.list_candidates());
        }
        candidates.push(self.to_text().into());
        candidates
    }

    /// Returns the result without its attachments.
    fn main_value(&self) -> Value {
        let texts = self.texts();
        let Some(structured) = &self.structured else {
            let has_only_attachments = texts.is_empty() && !self.blocks.is_empty();
            return if has_only_attachments {
                json!({"text": ""})
            } else {
                self.value_of_texts()
            };
        };

        let mut main = structured.clone();
        let extra_texts = without_duplicates(texts, structured);
        if main.is_object() && main.get("text").is_none() && !extra_texts.is_empty() {
            main["text"] = extra_texts.join("\n").into();
        }
        main
    }

    /// Returns the items of all blocks, if each block is a JSON list.
    fn concatenate_lists(&self) -> Option<Value> {
        let mut all = Vec::new();
        for text in self.texts() {
            let Value::Array(items) = parse_json_document(text)? else {
                return None;
            };
            all.extend(items);
        }
        Some(all.into())
    }

    fn texts(&self) -> Vec<&str> {
        self.blocks.iter().filter_map(text_of).collect()
    }

    /// Returns the likeliest meaning of the text blocks.
    fn value_of_texts(&self) -> Value {
        let texts = self.texts();
        let joined = texts.join("\n");
        if let Some(document) = parse_json_document(&joined) {
            return document;
        }

        // The Python SDK sends a list as one block for each item, and an empty list as no block.
        match texts.into_iter().map(parse_json_document).collect() {
            Some(documents) => Value::Array(documents),
            None => json!({"text": joined}),
        }
    }

    /// Returns the less likely meanings of a result that has only text blocks.
    fn text_candidates(&self) -> Vec<Value> {
        let joined = self.texts().join("\n");
        let mut candidates = self.list_candidates();
        if self.blocks.is_empty() {
            candidates.extend([Value::Null, json!({"text": ""})]);
        }
        if self.blocks.len() > 1 {
            candidates.push(json!({"text": joined}));
        }
        candidates.push(joined.as_str().into());
        if let Ok(parsed) = json::parse(&joined) {
            candidates.push(parsed);
        }
        candidates
    }

    /// Returns the blocks as a list, in each way that the text of an item can be meant: as JSON if
    /// it is an object or a list, as text, and as JSON of any kind.
    ///
    /// A list of one item looks just like that item, so only the `output_schema` can ask for these.
    fn list_candidates(&self) -> Vec<Value> {
        vec![
            self.blocks_as_list(|text| parse_json_document(text).unwrap_or_else(|| text.into())),
            self.blocks_as_list(|text| text.into()),
            self.blocks_as_list(|text| json::parse(text).unwrap_or_else(|_| text.into())),
        ]
    }

    fn blocks_as_list(&self, parse_text: fn(&str) -> Value) -> Value {
        let items = self.blocks.iter().map(|block| match text_of(block) {
            Some(text) => parse_text(text),
            None => block.clone(),
        });
        items.collect()
    }
}

/// Returns whether a schema accepts a candidate that has attachments, and keeps both them and what
/// they are attached to.
fn keeps_attachments(candidate: &Value, schema: &Schema) -> bool {
    let Ok(kept) = schema.admit(candidate.clone()) else {
        return false;
    };
    match (candidate, &kept) {
        (Value::Array(items), Value::Array(kept)) => items
            .iter()
            .zip(kept)
            .all(|(item, kept)| item.get("type").is_some() == kept.get("type").is_some()),
        (Value::Object(fields), Value::Object(kept)) => {
            let is_wrapped = fields.len() == 2 && fields.contains_key("result");
            kept.contains_key(ATTACHMENTS) && (!is_wrapped || kept.contains_key("result"))
        }
        _ => true,
    }
}

fn text_of(block: &Value) -> Option<&str> {
    if block["type"] == "text" {
        block["text"].as_str()
    } else {
        None
    }
}

fn block_as_text(block: &Value) -> String {
    if let Some(text) = text_of(block).or(block["resource"]["text"].as_str()) {
        return text.to_owned();
    }

    let names = [&block["uri"], &block["resource"]["uri"], &block["mimeType"]];
    let name = names
        .into_iter()
        .find_map(Value::as_str)
        .unwrap_or_default();
    format!("[{}: {name}]", json::to_text(&block["type"]))
}

/// Adds attachments to a value. One that has no room for them is first put under `result`.
fn with_attachments(main: Value, attachments: Vec<Value>) -> Value {
    if attachments.is_empty() {
        return main;
    }

    let has_room = main.is_object() && main.get(ATTACHMENTS).is_none();
    let mut result = if has_room {
        main
    } else {
        json!({"result": main})
    };
    result[ATTACHMENTS] = attachments.into();
    result
}

/// Structured content had to be an object, so the SDKs put any other value under one key.
fn unwrap_result(structured: &Value) -> Option<Value> {
    let fields = structured.as_object()?;
    if fields.len() == 1 {
        fields.get("result").cloned()
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn beside_a_list(text: &str) -> Value {
        let result =
            json!({"structuredContent": [1, 2], "content": [{"type": "text", "text": text}]});
        ToolResult::new(result).default_value(Vec::new())
    }

    #[test]
    fn text_beside_a_structured_list_is_kept_unless_it_repeats_the_list() {
        let note = json!({"type": "text", "text": "Two more were hidden."});
        assert_eq!(
            beside_a_list("Two more were hidden."),
            json!({"result": [1, 2], "attachments": [note]})
        );
        assert_eq!(beside_a_list("[1, 2]"), json!([1, 2]));
    }
}
