//! Renders files, and the values that have files in them.

use std::path::Path;

use serde_json::Value;
use stipule_contracts::file::FileRef;
use stipule_source::json;

use super::layout::table;
use super::text::{brief_text, escape_controls};

/// Renders a file as `scan.png (image/png, 1.2 MB)`.
pub(super) fn describe(file: &FileRef) -> String {
    format!("{} ({}, {})", file.name, file.media_type, size(file.bytes))
}

/// Renders a value as JSON, but each file in it as [`describe`] does.
pub(super) fn as_json(value: &Value) -> String {
    if let Some(file) = FileRef::of(value) {
        return describe(&file);
    }

    match value {
        Value::Array(items) => {
            let items: Vec<_> = items.iter().map(as_json).collect();
            format!("[{}]", items.join(","))
        }
        Value::Object(properties) => {
            let mut entries = Vec::new();
            for (name, property) in properties {
                let name = Value::from(name.as_str());
                entries.push(format!("{name}:{}", as_json(property)));
            }
            format!("{{{}}}", entries.join(","))
        }
        _ => value.to_string(),
    }
}

/// Does the same as [`as_json`], but leaves a string unquoted.
pub(super) fn as_text(value: &Value) -> String {
    match value {
        Value::Array(_) | Value::Object(_) => as_json(value),
        _ => json::to_text(value).into_owned(),
    }
}

/// Renders the files of a run, one on each line.
pub(crate) fn list(files: &[FileRef]) -> String {
    if files.is_empty() {
        return "No files.".to_owned();
    }

    let mut rows = Vec::new();
    for file in files {
        rows.push(vec![
            brief_text(&file.name),
            file.media_type.clone(),
            size(file.bytes),
            file.digest.short().to_owned(),
        ]);
    }
    table(&rows)
}

/// Says where a file has been saved.
pub(crate) fn saved(file: &FileRef, path: &Path) -> String {
    escape_controls(&format!("Saved {} as {}.", describe(file), path.display()))
}

fn size(bytes: u64) -> String {
    match bytes {
        0..1000 => format!("{bytes} B"),
        1000..999_950 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}
