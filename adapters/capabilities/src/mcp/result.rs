//! Turning what an MCP tool has returned into a capability's result.

use serde_json::{Value, json};
use stipule_contracts::schema::{Kinds, Place};
use stipule_contracts::{Schema, json};

use super::repetition::{spell_out, without_repeats};
use crate::text::json_document;
use crate::{CallOptions, OutputFormat};

/// The key under which a result has the blocks that are not text: resources, links, images and
/// audio.
const ATTACHMENTS: &str = "attachments";

/// Returns an `output_schema` that also declares the attachments, if they would otherwise be
/// dropped as undeclared.
///
/// Such a schema describes the tool's JSON, and its author cannot be expected to know of a key that
/// we add.
pub fn declaring_attachments(schema: &Schema) -> Option<Schema> {
    let mut alternatives = Place::alternatives(&[schema.root()], &|_| None, &|_| None)?;
    alternatives.retain(|together| Kinds::allowed_by_all(together).admits(&json!({})));

    let is_declared = alternatives
        .iter()
        .flatten()
        .flat_map(Place::declared)
        .any(|name| name == ATTACHMENTS);
    if is_declared
        || alternatives.is_empty()
        || !alternatives.iter().all(|together| Place::closes(together))
    {
        return None;
    }

    let mut document = schema.document().clone();
    document["properties"][ATTACHMENTS] = json!({});
    Schema::new(document).ok()
}

pub(super) struct ToolResult {
    pub is_error: bool,
    blocks: Vec<Value>,
    structured: Option<Value>,
    has_empty_structure: bool,
}

impl ToolResult {
    pub(super) fn new(mut result: Value) -> Self {
        let blocks = match result["content"].take() {
            Value::Array(blocks) => blocks,
            _ => Vec::new(),
        };

        let mut structured = result["structuredContent"].take();
        // Some servers always send this field, and have their whole answer in the blocks.
        let has_empty_structure = structured == json!({});
        if has_empty_structure && !blocks.is_empty() {
            structured = Value::Null;
        }

        let structured = if structured.is_null() {
            None
        } else {
            Some(structured)
        };
        Self {
            is_error: result["isError"] == true,
            blocks,
            structured,
            has_empty_structure,
        }
    }

    /// Returns all that the tool has said, as text. A block without text is named.
    pub(super) fn words(&self) -> String {
        let mut parts: Vec<_> = self.blocks.iter().map(block_as_text).collect();
        if let Some(structured) = &self.structured
            && !spell_out(&self.texts(), structured)
        {
            parts.push(structured.to_string());
        }
        parts.join("\n")
    }

    pub(super) fn into_value(self, options: &CallOptions) -> Value {
        if options.output == Some(OutputFormat::Text) {
            return self.words().into();
        }

        let attachments: Vec<_> = self
            .blocks
            .iter()
            .filter(|block| text_of(block).is_none())
            .cloned()
            .collect();
        if let Some(schema) = &options.contract.output_schema
            && let Some(reading) = self.fitting(schema, &attachments)
        {
            return reading;
        }
        self.whole(attachments)
    }

    /// Returns the result where no schema says what shape it should have.
    fn whole(&self, mut attachments: Vec<Value>) -> Value {
        // Such structured content has no room for further text.
        if let Some(structured) = &self.structured
            && (!structured.is_object() || structured.get("text").is_some())
        {
            for text in without_repeats(self.texts(), structured) {
                attachments.push(json!({"type": "text", "text": text}));
            }
        }
        with_attachments(self.main(), attachments)
    }

    /// Returns the first way to read the result that the schema accepts.
    fn fitting(&self, schema: &Schema, attachments: &[Value]) -> Option<Value> {
        let mut bare = vec![self.main()];
        bare.extend(self.structured.clone());

        if !attachments.is_empty() {
            let mut complete = Vec::new();
            for main in &bare {
                complete.push(with_attachments(main.clone(), attachments.to_vec()));
            }
            if self
                .structured
                .as_ref()
                .is_none_or(|structured| spell_out(&self.texts(), structured))
            {
                complete.extend(self.lists());
            }
            complete.push(self.words().into());

            if let Some(reading) = complete
                .into_iter()
                .find(|reading| survives(reading, schema))
            {
                return Some(reading);
            }
        } else if let Some(structured) = &self.structured {
            bare.extend(unwrapped(structured));
        } else {
            // One block with a list is that list, so several such blocks are one list too, if the
            // items allow it.
            if let Some(list) = self.concatenated() {
                bare.insert(0, list);
            }
            bare.extend(self.other_readings());
        }

        if self.has_empty_structure {
            bare.push(json!({}));
        }
        bare.into_iter()
            .find(|reading| schema.validate(reading).is_ok())
    }

    /// Returns the result without its attachments.
    fn main(&self) -> Value {
        let texts = self.texts();
        let Some(structured) = &self.structured else {
            let has_only_attachments = texts.is_empty() && !self.blocks.is_empty();
            return if has_only_attachments {
                json!({"text": ""})
            } else {
                self.of_texts()
            };
        };

        let mut main = structured.clone();
        let further = without_repeats(texts, structured);
        if main.is_object() && main.get("text").is_none() && !further.is_empty() {
            main["text"] = further.join("\n").into();
        }
        main
    }

    /// Returns the items of all blocks, if each block is a JSON list.
    fn concatenated(&self) -> Option<Value> {
        let mut all = Vec::new();
        for text in self.texts() {
            let Value::Array(items) = json_document(text)? else {
                return None;
            };
            all.extend(items);
        }
        Some(all.into())
    }

    fn texts(&self) -> Vec<&str> {
        self.blocks.iter().filter_map(text_of).collect()
    }

    fn of_texts(&self) -> Value {
        let texts = self.texts();
        let joined = texts.join("\n");
        if let Some(document) = json_document(&joined) {
            return document;
        }

        // The Python SDK sends a list as one block for each item, and an empty list as no block.
        match texts.into_iter().map(json_document).collect() {
            Some(documents) => Value::Array(documents),
            None => json!({"text": joined}),
        }
    }

    fn other_readings(&self) -> Vec<Value> {
        let joined = self.texts().join("\n");
        let mut readings = self.lists();
        if self.blocks.is_empty() {
            readings.extend([Value::Null, json!({"text": ""})]);
        }
        if self.blocks.len() > 1 {
            readings.push(json!({"text": joined}));
        }
        readings.push(joined.as_str().into());
        readings.extend(json::parse(&joined).ok());
        readings
    }

    /// Returns the blocks as a list, in each way that the text of an item can be meant.
    ///
    /// A list of one item looks just like that item, so only the `output_schema` can ask for these.
    fn lists(&self) -> Vec<Value> {
        let parsers: [fn(&str) -> Option<Value>; 3] =
            [json_document, |_| None, |text| json::parse(text).ok()];

        let mut lists = Vec::new();
        for parse in parsers {
            let items = self.blocks.iter().map(|block| match text_of(block) {
                Some(text) => parse(text).unwrap_or_else(|| text.into()),
                None => block.clone(),
            });
            lists.push(items.collect());
        }
        lists
    }
}

/// Says whether a schema accepts a reading that has attachments, and keeps both them and what they
/// are attached to.
fn survives(reading: &Value, schema: &Schema) -> bool {
    let Ok(kept) = schema.admit(reading.clone()) else {
        return false;
    };
    match (reading, &kept) {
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
fn unwrapped(structured: &Value) -> Option<Value> {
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
        ToolResult::new(result).whole(Vec::new())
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
