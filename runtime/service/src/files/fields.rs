//! Finding the places in a value at which a caller has given a file.

use std::path::Path;

use serde_json::{Value, json};
use stipule_contracts::Schema;
use stipule_contracts::file::{FILE_KEY, MEDIA_TYPES, is_data_url};
use stipule_contracts::schema::Place;

/// One place at which a file is given.
pub(crate) struct FileField {
    /// The JSON pointer of the place.
    pub pointer: String,
    /// What messages call the place, such as `order.pages[2]`. It is empty for the whole value.
    pub label: String,
    /// The media types that the schema takes there.
    pub accepted: Vec<&'static str>,
}

/// A step from a value to one of its parts.
enum Segment<'v> {
    Property(&'v str),
    Item(usize),
}

/// Returns whether a schema has `type: file` anywhere.
pub(crate) fn mentions_files(schema: &Schema) -> bool {
    schema.root().descendants().iter().any(Place::is_file)
}

/// Returns each object whose `$file` is a string, and each string where `schema` wants a file.
pub(crate) fn find(value: &Value, schema: Option<&Schema>) -> Vec<FileField> {
    let mut search = Search::default();
    search.visit(value, schema.map(Schema::root).into_iter().collect());
    search.found
}

/// Returns the path, the data URL or the digest that a file field has.
pub(crate) fn source_of(given: &Value) -> &str {
    let source = given.get(FILE_KEY).unwrap_or(given);
    source.as_str().unwrap_or_default()
}

/// Makes each path in one part of `input` start from `folder`, whichever folder the others start
/// from. `pointer` is the JSON pointer of that part.
pub fn anchor_paths(input: &mut Value, schema: Option<&Schema>, pointer: &str, folder: &Path) {
    for field in find(input, schema) {
        let is_in_part = field
            .pointer
            .strip_prefix(pointer)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'));
        if !is_in_part {
            continue;
        }
        let Some(given) = input.pointer_mut(&field.pointer) else {
            continue;
        };

        let source = source_of(given);
        let needs_no_folder = source.is_empty()
            || source.starts_with("~/")
            || source.contains("://")
            || is_data_url(source);
        if needs_no_folder {
            continue;
        }

        let path = folder.join(source);
        let path = std::path::absolute(&path).unwrap_or(path);
        if given.is_string() {
            *given = json!({});
        }
        given[FILE_KEY] = path.to_string_lossy().into();
    }
}

#[derive(Default)]
struct Search<'v> {
    path: Vec<Segment<'v>>,
    found: Vec<FileField>,
}

impl<'v> Search<'v> {
    /// Looks at a value, of which any of the subschemas at `places` may hold.
    fn visit(&mut self, value: &'v Value, places: Vec<Place<'_>>) {
        let places = with_alternatives(places);
        match value {
            Value::String(_) if wants_file(&places) => self.add(&places),
            Value::Object(_) if value[FILE_KEY].is_string() => self.add(&places),
            Value::Object(properties) => {
                for (name, property) in properties {
                    let inner = places.iter().filter_map(|place| place.property(name));
                    self.path.push(Segment::Property(name));
                    self.visit(property, inner.collect());
                    self.path.pop();
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    let inner = places.iter().filter_map(|place| place.item(index));
                    self.path.push(Segment::Item(index));
                    self.visit(item, inner.collect());
                    self.path.pop();
                }
            }
            _ => {}
        }
    }

    fn add(&mut self, places: &[Place<'_>]) {
        let mut pointer = String::new();
        let mut label = String::new();
        for segment in &self.path {
            match segment {
                Segment::Property(name) => {
                    pointer += &format!("/{}", name.replace('~', "~0").replace('/', "~1"));
                    if !label.is_empty() {
                        label.push('.');
                    }
                    label += name;
                }
                Segment::Item(index) => {
                    pointer += &format!("/{index}");
                    label += &format!("[{index}]");
                }
            }
        }

        self.found.push(FileField {
            pointer,
            label,
            accepted: accepted_types(places),
        });
    }
}

/// Adds the subschemas that `places` lead to through references and unions.
fn with_alternatives(places: Vec<Place<'_>>) -> Vec<Place<'_>> {
    let mut all = Vec::new();
    for place in places {
        let alternatives = Place::all_alternatives(&[place]).unwrap_or_default();
        for subschema in alternatives.into_iter().flatten() {
            if !all.contains(&subschema) {
                all.push(subschema);
            }
        }
    }
    all
}

/// Text stays text wherever the schema allows that too.
fn wants_file(places: &[Place<'_>]) -> bool {
    let allows_text = |place: &Place<'_>| {
        let has_text = |names: &Vec<Value>| names.iter().any(|name| name == "string");
        let schema = place.schema;
        schema["type"] == "string"
            || schema["type"].as_array().is_some_and(has_text)
            || schema["const"].is_string()
            || schema["enum"].is_array()
    };
    places.iter().any(Place::is_file) && !places.iter().any(allows_text)
}

/// Returns the types that any alternative accepts. The validator then judges the whole value.
fn accepted_types(places: &[Place<'_>]) -> Vec<&'static str> {
    let mut listed = Vec::new();
    for place in places.iter().filter(|place| place.is_file()) {
        listed.extend(place.accepted_media_types());
    }

    let mut accepted = MEDIA_TYPES.to_vec();
    if !listed.is_empty() {
        accepted.retain(|name| listed.contains(name));
    }
    accepted
}
