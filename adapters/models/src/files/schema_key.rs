//! Gives `$file` another name in the schemas that go to Claude and Gemini.
//!
//! Anthropic rejects a request whose tool has a `$` in the name of a property, and Google's rule
//! for the names of parameters has no `$` either.

use std::borrow::Cow;

use serde_json::Value;
use stipule_contracts::Schema;
use stipule_contracts::file::FILE_KEY;
use stipule_contracts::schema::Place;
use stipule_engine::gateway::{Reply, Request};
use stipule_source::json;

use crate::dialect::Dialect;
use crate::settings::{Api, RemoteSettings};

const SUBSTITUTE_KEY: &str = "_file";

/// Renames the key of each file in a request's schemas, if its model needs that.
pub(crate) fn rename_file_keys(request: &mut Cow<'_, Request>, settings: &RemoteSettings) {
    if !needs_substitute(settings) {
        return;
    }

    if let Some(schema) = &request.schema
        && let Some(document) = renamed(schema.document())
    {
        request.to_mut().schema = Schema::new(document).ok();
    }
    for index in 0..request.tools.len() {
        if let Some(parameters) = renamed(&request.tools[index].parameters) {
            request.to_mut().tools[index].parameters = parameters;
        }
    }
}

/// Undoes the renaming in the reply to a request, which still has its own schemas.
pub(crate) fn restore_file_keys(reply: &mut Reply, request: &Request, settings: &RemoteSettings) {
    if !needs_substitute(settings) {
        return;
    }

    if let Some(schema) = &request.schema {
        restore_in_text(&mut reply.text, schema.document());
    }
    for call in &mut reply.tool_calls {
        if let Some(tool) = request.tools.iter().find(|tool| tool.name == call.name) {
            restore_in_text(&mut call.arguments, &tool.parameters);
        }
    }
}

/// The dialect gives away such a model behind a router.
fn needs_substitute(settings: &RemoteSettings) -> bool {
    matches!(settings.api, Api::Messages | Api::Gemini)
        || matches!(settings.dialect, Some(Dialect::Anthropic | Dialect::Gemini))
}

fn file_pointers(schema: &Value) -> Vec<String> {
    let mut pointers = Vec::new();
    for place in Place::root(schema).descendants() {
        if place.is_file() && place.named("properties").len() == 1 {
            pointers.push(place.pointer().to_owned());
        }
    }
    pointers
}

/// Returns the schema with the substitute key, or `None` if it has no file.
fn renamed(schema: &Value) -> Option<Value> {
    let pointers = file_pointers(schema);
    if pointers.is_empty() {
        return None;
    }

    let mut schema = schema.clone();
    for pointer in pointers {
        let file = schema.pointer_mut(&pointer)?;
        for name in file["required"].as_array_mut().into_iter().flatten() {
            if *name == FILE_KEY {
                *name = SUBSTITUTE_KEY.into();
            }
        }
        if let Some(Value::Object(properties)) = file.get_mut("properties")
            && let Some(property) = properties.shift_remove(FILE_KEY)
        {
            properties.insert(SUBSTITUTE_KEY.to_owned(), property);
        }
    }
    Some(schema)
}

fn restore_in_text(text: &mut String, schema: &Value) {
    if text.contains(SUBSTITUTE_KEY)
        && !file_pointers(schema).is_empty()
        && let Ok(mut value) = json::parse(text)
    {
        restore(&mut value);
        *text = value.to_string();
    }
}

fn restore(value: &mut Value) {
    match value {
        Value::Array(items) => {
            for item in items {
                restore(item);
            }
        }
        Value::Object(properties) => {
            if properties.len() == 1
                && let Some(name) = properties.shift_remove(SUBSTITUTE_KEY)
            {
                properties.insert(FILE_KEY.to_owned(), name);
            }
            for property in properties.values_mut() {
                restore(property);
            }
        }
        _ => {}
    }
}
