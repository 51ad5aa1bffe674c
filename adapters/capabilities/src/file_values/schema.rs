//! Finds the files in a capability's schemas.

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::FILE_KEY;
use stipule_contracts::schema::Place;

/// Returns the JSON Schema that `type: file` stands for.
pub fn file_schema() -> Value {
    json!({
        "type": "object",
        "required": [FILE_KEY, "name", "media_type", "bytes"],
        "properties": {
            FILE_KEY: {"type": "string"},
            "name": {"type": "string"},
            "media_type": {"type": "string"},
            "bytes": {"type": "integer", "minimum": 0},
        },
    })
}

/// Returns whether a schema describes one file.
pub fn is_file_schema(schema: &Schema) -> bool {
    follow_references(schema.root()).is_file()
}

/// Returns the names of the arguments that are a file or a list of files.
pub fn file_arguments(schema: &Schema) -> Vec<&str> {
    let mut names = Vec::new();
    for (name, place) in follow_references(schema.root()).named("properties") {
        let place = follow_references(place);
        if place.is_file() || has_files_as_items(&place) {
            names.push(name);
        }
    }
    names
}

/// Returns whether a schema describes a list of files.
pub(crate) fn is_list_of_files(schema: &Schema) -> bool {
    has_files_as_items(&follow_references(schema.root()))
}

/// Returns whether a schema has a file at any depth.
pub(crate) fn has_file(schema: &Schema) -> bool {
    schema.root().descendants().iter().any(Place::is_file)
}

/// Returns the media type of a file's schema, if it accepts only one.
pub(crate) fn only_accepted_type(schema: &Schema) -> Option<String> {
    match follow_references(schema.root()).accepted_media_types()[..] {
        [only] => Some(only.to_owned()),
        _ => None,
    }
}

fn has_files_as_items(place: &Place<'_>) -> bool {
    let items = place.rest_items();
    items.is_some_and(|items| follow_references(items).is_file())
}

/// This ends, since a [`Schema`] has no cycle of references that stay on one value.
fn follow_references(mut place: Place<'_>) -> Place<'_> {
    while let Some(target) = place.target() {
        place = target;
    }
    place
}
