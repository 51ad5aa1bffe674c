//! How a file looks in the schema of a tool's arguments.

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::{FILE_KEY, MEDIA_TYPES};
use stipule_service::list_media_types;

/// Returns a schema that asks for each file as a data URL, and not as the value that a run sees.
pub(super) fn with_data_urls(schema: &Schema) -> Value {
    let mut document = schema.document().clone();
    for place in schema.root().descendants() {
        if place.is_file()
            && let Some(file) = document.pointer_mut(place.pointer())
        {
            file["required"] = json!([FILE_KEY]);
            file["properties"] = json!({
                FILE_KEY: {"type": "string", "description": describe(&place.accepted_media_types())},
                "name": {"type": "string", "description": "The file's name, without a folder."},
            });
        }
    }
    document
}

fn describe(accepted: &[&str]) -> String {
    let mut text =
        "The file's bytes as a data URL: `data:TYPE;base64,DATA`. A path is never read.".to_owned();
    if accepted.len() < MEDIA_TYPES.len() {
        text += &format!(" Accepted types: {}.", list_media_types(accepted));
    }
    text
}
