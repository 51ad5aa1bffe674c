//! Rewrites `type: file` as the JSON Schema of a file's value, so that the validator and the
//! checker need to know nothing more of files.

use serde_json::{Value, json};
use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic};

use super::bundle::SourceMap;
use super::{Place, Schema};
use crate::file::{FILE_KEY, MEDIA_TYPES};

/// Other names that people give to a media type.
const ALIASES: &[(&str, &str)] = &[
    ("image/jpg", "image/jpeg"),
    ("image/heif", "image/heic"),
    ("text/xml", "application/xml"),
    ("audio/x-wav", "audio/wav"),
];

/// Rewrites every subschema in use whose `type` is or includes `file`.
pub(super) fn rewrite_all(document: &mut Value, source_map: &SourceMap) -> Read<()> {
    let mut pointers = Vec::new();
    for place in Place::all_in_use(document) {
        let names = &place.schema["type"];
        let is_file = |name: &Value| name == "file";
        if is_file(names)
            || names
                .as_array()
                .is_some_and(|names| names.iter().any(is_file))
        {
            pointers.push(place.pointer().to_owned());
        }
    }

    for pointer in pointers {
        if let Some(schema) = document.pointer_mut(&pointer) {
            rewrite(schema, &pointer, source_map)?;
        }
    }
    Ok(())
}

fn rewrite(schema: &mut Value, pointer: &str, source_map: &SourceMap) -> Read<()> {
    let Some(keywords) = schema.as_object_mut() else {
        return Ok(());
    };
    for keyword in ["properties", "required", "additionalProperties"] {
        if keywords.contains_key(keyword) {
            let message = format!("a file cannot have `{keyword}`, since its properties are fixed");
            let span = source_map.span(&format!("{pointer}/{keyword}"));
            return Err(Diagnostic::error(Code::InvalidSchema, message, span));
        }
    }

    let mut media_type = json!({"type": "string"});
    if let Some(accept) = keywords.shift_remove("accept") {
        let accepted = accepted_types(&accept, &format!("{pointer}/accept"), source_map)?;
        media_type["enum"] = json!(accepted);
    }

    match &mut schema["type"] {
        Value::Array(names) => {
            names.retain(|name| name != "file" && name != "object");
            names.insert(0, "object".into());
        }
        name => *name = "object".into(),
    }
    schema["required"] = json!([FILE_KEY, "name", "media_type", "bytes"]);
    schema["properties"] = json!({
        FILE_KEY: {"type": "string"},
        "name": {"type": "string"},
        "media_type": media_type,
        "bytes": {"type": "integer", "minimum": 0},
    });
    Ok(())
}

/// Returns the media types that `accept` stands for, in their usual order.
fn accepted_types(
    accept: &Value,
    pointer: &str,
    source_map: &SourceMap,
) -> Read<Vec<&'static str>> {
    let invalid =
        |message: String| Diagnostic::error(Code::InvalidSchema, message, source_map.span(pointer));
    let entries = match accept {
        Value::Array(entries) => entries.as_slice(),
        entry => std::slice::from_ref(entry),
    };

    let mut patterns = Vec::new();
    for entry in entries {
        let Some(text) = entry.as_str() else {
            return Err(invalid(
                "`accept` takes media types, such as `image/*`".to_owned(),
            ));
        };
        // HTML's `accept` has commas between its types.
        for pattern in text.split(',') {
            let pattern = pattern.trim().to_lowercase();
            if !MEDIA_TYPES.iter().any(|name| matches(&pattern, name)) {
                let error = invalid(format!(
                    "`{pattern}` is not a media type that a file can have"
                ));
                return Err(error.help(advice(&pattern)));
            }
            patterns.push(pattern);
        }
    }
    if patterns.is_empty() {
        return Err(invalid(
            "`accept` is empty, so no file would be accepted".to_owned(),
        ));
    }

    let mut accepted = MEDIA_TYPES.to_vec();
    accepted.retain(|name| patterns.iter().any(|pattern| matches(pattern, name)));
    Ok(accepted)
}

fn matches(pattern: &str, media_type: &str) -> bool {
    if pattern == "*/*" || ALIASES.contains(&(pattern, media_type)) {
        return true;
    }
    match pattern.strip_suffix('*') {
        Some(family) => family.ends_with('/') && media_type.starts_with(family),
        None => pattern == media_type,
    }
}

/// People often write an extension, such as `pdf` or `.png`.
fn advice(pattern: &str) -> String {
    let ending = match pattern.trim_start_matches(['*', '.']) {
        "jpg" => "/jpeg".to_owned(),
        "xlsx" => ".sheet".to_owned(),
        "docx" => ".document".to_owned(),
        "txt" => "/plain".to_owned(),
        extension => format!("/{extension}"),
    };
    match MEDIA_TYPES.iter().find(|name| name.ends_with(&ending)) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => format!(
            "write a family such as `image/*`, or one of {}",
            MEDIA_TYPES.join(", ")
        ),
    }
}

/// Returns a schema in which each file is only `{"$file": NAME}`, which is how a model writes one.
/// Returns `None` if the schema has no file.
pub fn with_files_by_name(document: &Value) -> Option<Value> {
    let mut by_name = None;
    for place in Place::root(document).descendants() {
        if !place.is_file() || place.schema["properties"]["media_type"].is_null() {
            continue;
        }

        let mut description = "The name of a file that you were given".to_owned();
        let accepted = place.accepted_media_types();
        if accepted.len() < MEDIA_TYPES.len() {
            description += &format!(", of the type {}", accepted.join(" or "));
        }

        let copy = by_name.get_or_insert_with(|| document.clone());
        if let Some(file) = copy.pointer_mut(place.pointer()) {
            file["required"] = json!([FILE_KEY]);
            file["properties"] = json!({FILE_KEY: {"type": "string", "description": description}});
        }
    }
    by_name
}

impl Schema {
    /// Returns whether a value of this schema can have a file.
    pub fn has_files(&self) -> bool {
        self.files_by_name().is_some()
    }

    /// Returns the schema that a model's answer must fit. See [`with_files_by_name`].
    pub fn for_model(&self) -> &Self {
        self.files_by_name().unwrap_or(self)
    }

    fn files_by_name(&self) -> Option<&Self> {
        let compile = || Self::new(with_files_by_name(self.document())?).ok();
        self.0.files_by_name.get_or_init(compile).as_ref()
    }
}

impl Place<'_> {
    /// Returns whether this subschema was written as `type: file`.
    pub fn is_file(&self) -> bool {
        self.required().any(|name| name == FILE_KEY)
    }

    /// Returns the media types that a file's subschema accepts.
    pub fn accepted_media_types(&self) -> Vec<&str> {
        match &self.schema["properties"]["media_type"]["enum"] {
            Value::Array(names) => names.iter().filter_map(Value::as_str).collect(),
            _ => MEDIA_TYPES.to_vec(),
        }
    }
}
