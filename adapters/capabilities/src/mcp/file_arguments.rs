//! Puts each file among a tool's arguments into the form that the tool's schema asks for.
//!
//! MCP has no type for a file in an argument, so each server has chosen one of a few forms.

use serde_json::{Value, json};
use stipule_contracts::file::{FILE_KEY, FileRef};
use stipule_contracts::schema::Place;

use crate::file_values::GivenFiles;

/// A server's schema may be recursive.
const MAX_ALTERNATIVES: usize = 64;

/// How a tool takes a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FileForm {
    Base64,
    DataUrl,
    /// The tool reads the file from its own disk.
    Path,
    /// The tool is a workflow of another stipule server.
    FileObject,
}

/// Replaces the files in the arguments of one call.
pub(super) struct FileEncoder<'a> {
    pub files: &'a GivenFiles,
    /// Returns the path of a copy of a file.
    pub path_of: &'a dyn Fn(&FileRef) -> Result<String, String>,
}

/// Returns whether the tool takes one of the files in the arguments as a path.
pub(super) fn needs_paths(args: &Value, schema: &Value) -> bool {
    let mut args = args.clone();
    let files = find_files(&mut args, schema);
    files.iter().any(|(_, form)| *form == FileForm::Path)
}

impl FileEncoder<'_> {
    /// Returns the arguments for a tool with this input schema.
    pub(super) fn encode(&self, args: &Value, schema: &Value) -> Result<Value, String> {
        let mut args = args.clone();
        for (value, form) in find_files(&mut args, schema) {
            let Some(file) = FileRef::of(value) else {
                continue;
            };
            *value = match form {
                FileForm::Base64 => self.files.base64(&file)?.into(),
                FileForm::DataUrl => self.data_url(&file)?.into(),
                FileForm::Path => (self.path_of)(&file)?.into(),
                FileForm::FileObject => json!({FILE_KEY: self.data_url(&file)?, "name": file.name}),
            };
        }
        Ok(args)
    }

    fn data_url(&self, file: &FileRef) -> Result<String, String> {
        let media_type = &self.files.get(file)?.file.media_type;
        let data = self.files.base64(file)?;
        Ok(format!("data:{media_type};base64,{data}"))
    }
}

fn find_files<'v>(args: &'v mut Value, schema: &Value) -> Vec<(&'v mut Value, FileForm)> {
    let mut found = Vec::new();
    collect_files(args, "", vec![Place::root(schema)], &mut found);
    found
}

/// `name` is that of the nearest property, and `places` are the subschemas for the value.
fn collect_files<'v>(
    value: &'v mut Value,
    name: &str,
    places: Vec<Place<'_>>,
    found: &mut Vec<(&'v mut Value, FileForm)>,
) {
    let places = with_alternatives(places);
    if FileRef::of(value).is_some() {
        found.push((value, choose_form(name, &places)));
        return;
    }

    match value {
        Value::Array(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                let inner = places.iter().filter_map(|place| place.item(index));
                collect_files(item, name, inner.collect(), found);
            }
        }
        Value::Object(fields) => {
            for (key, field) in fields {
                let inner = places.iter().filter_map(|place| place.property(key));
                collect_files(field, key, inner.collect(), found);
            }
        }
        _ => {}
    }
}

/// Adds the subschemas that `$ref` and unions lead to. The SDKs write an optional argument as a
/// union with null.
fn with_alternatives(mut places: Vec<Place<'_>>) -> Vec<Place<'_>> {
    let mut next = 0;
    while next < places.len().min(MAX_ALTERNATIVES) {
        let place = places[next].clone();
        places.extend(place.target());
        for keyword in ["allOf", "anyOf", "oneOf"] {
            places.extend(place.listed(keyword));
        }
        next += 1;
    }
    places
}

fn choose_form(name: &str, places: &[Place<'_>]) -> FileForm {
    for place in places {
        if place.declared().any(|property| property == FILE_KEY) {
            return FileForm::FileObject;
        }
        if place.schema["contentEncoding"] == "base64" {
            return FileForm::Base64;
        }
        match place.schema["format"].as_str() {
            Some("byte" | "base64" | "binary") => return FileForm::Base64,
            Some("uri" | "url" | "data-url") => return FileForm::DataUrl,
            Some("path" | "file-path") => return FileForm::Path,
            _ => {}
        }
    }

    let name = name.to_ascii_lowercase();
    let name = name.trim_end_matches('s');
    if name.ends_with("path") {
        FileForm::Path
    } else if name.ends_with("url") || name.ends_with("uri") {
        FileForm::DataUrl
    } else {
        FileForm::Base64
    }
}
