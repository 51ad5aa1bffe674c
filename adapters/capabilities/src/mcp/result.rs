//! Turning what an MCP tool has returned into a capability's result.

use serde_json::{Value, json};
use stipule_contracts::json;

use crate::text::json_document;
use crate::{CallOptions, OutputFormat};

/// The key under which a result has the blocks that are not text: resources, links, images and audio.
const ATTACHMENTS: &str = "attachments";

pub(super) struct ToolResult {
    pub is_error: bool,
    blocks: Vec<Value>,
    structured: Option<Value>,
}

impl ToolResult {
    pub(super) fn new(mut result: Value) -> Self {
        let blocks = match result["content"].take() {
            Value::Array(blocks) => blocks,
            _ => Vec::new(),
        };
        let structured = Some(result["structuredContent"].take()).filter(|structured| !structured.is_null());
        Self { is_error: result["isError"] == true, blocks, structured }
    }

    /// Returns all that the tool has said, as text. A block without text is named.
    pub(super) fn words(&self) -> String {
        if let (Some(structured), []) = (&self.structured, &self.blocks[..]) {
            return structured.to_string();
        }
        self.blocks.iter().map(block_as_text).collect::<Vec<_>>().join("\n")
    }

    pub(super) fn into_value(self, options: &CallOptions) -> Value {
        if options.output == Some(OutputFormat::Text) {
            return self.words().into();
        }

        let attachments: Vec<_> = self.blocks.iter().filter(|block| text_of(block).is_none()).cloned().collect();
        match &self.structured {
            Some(structured) => {
                let usual = with_attachments(structured.clone(), attachments);
                options.choose_reading(usual, || Vec::from_iter(unwrapped(structured)))
            }
            None if attachments.is_empty() => options.choose_reading(self.of_texts(), || self.other_readings()),
            None => {
                let main = if self.texts().is_empty() { json!({"text": ""}) } else { self.of_texts() };
                options.choose_reading(with_attachments(main, attachments), || self.lists())
            }
        }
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
        let parsers: [fn(&str) -> Option<Value>; 3] = [json_document, |_| None, |text| json::parse(text).ok()];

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

fn text_of(block: &Value) -> Option<&str> {
    if block["type"] == "text" { block["text"].as_str() } else { None }
}

fn block_as_text(block: &Value) -> String {
    if let Some(text) = text_of(block).or(block["resource"]["text"].as_str()) {
        return text.to_owned();
    }

    let names = [&block["uri"], &block["resource"]["uri"], &block["mimeType"]];
    let name = names.into_iter().find_map(Value::as_str).unwrap_or_default();
    format!("[{}: {name}]", json::to_text(&block["type"]))
}

fn with_attachments(main: Value, attachments: Vec<Value>) -> Value {
    if attachments.is_empty() {
        return main;
    }

    let has_room = main.is_object() && main.get(ATTACHMENTS).is_none();
    let mut result = if has_room { main } else { json!({"result": main}) };
    result[ATTACHMENTS] = attachments.into();
    result
}

/// Structured content had to be an object, so the SDKs put any other value under one key.
fn unwrapped(structured: &Value) -> Option<Value> {
    let fields = structured.as_object()?;
    if fields.len() == 1 { fields.get("result").cloned() } else { None }
}
