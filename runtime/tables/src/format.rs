//! Tells the format of a file from its beginning and its name.

use std::io::Read;
use std::path::Path;

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_source::{decoded, has_extension, json};

use crate::error::{Result, invalid};

/// The format is found from this much of a file.
pub(crate) const START_BYTES: u64 = 64 << 10;
const ZIP_SIGNATURE: &[u8] = b"PK\x03\x04";
/// This starts an xls file, and also an xlsx file that has a password.
const COMPOUND_FILE_SIGNATURE: &[u8] = b"\xd0\xcf\x11\xe0";
/// JSON Lines is recognised even if the lines before its first object are broken.
const LINES_TO_TRY: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    JsonLines,
    JsonList,
    /// Text with any separator, which includes TSV.
    Csv,
    Xlsx,
}

impl Format {
    /// Finds the format of a file that begins with `start`, and whose records are of these `kinds`.
    pub(crate) fn find(start: &[u8], name: &str, kinds: Kinds) -> Result<Self> {
        if start.starts_with(ZIP_SIGNATURE) {
            return Ok(Self::Xlsx);
        }
        if start.starts_with(COMPOUND_FILE_SIGNATURE) {
            return Err(invalid(
                "it is an xls file or has a password; save it as xlsx or CSV, without a password",
            ));
        }

        let mut bytes = Vec::new();
        decoded(start).read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let text = text.trim_start();
        let path = Path::new(name);
        let is_named_lines = has_extension(path, &["jsonl", "ndjson"]);

        if text.is_empty() {
            return Ok(Self::JsonLines);
        }
        if starts_a_list(text) {
            // Where a record may itself be a list, a list on one line can be JSON Lines.
            let may_be_list = kinds.overlaps(Kinds::LIST);
            let wants_list = !kinds.overlaps(Kinds::OBJECT) && !has_extension(path, &["json"]);
            if has_values_on_lines(text) || (may_be_list && (is_named_lines || wants_list)) {
                return Ok(Self::JsonLines);
            }
            return Ok(Self::JsonList);
        }
        if is_named_lines || has_extension(path, &["json"]) || text.starts_with('{') {
            return Ok(Self::JsonLines);
        }
        if !has_extension(path, &["csv", "tsv"]) && has_json_records(text, kinds) {
            return Ok(Self::JsonLines);
        }

        // No header is this long. JSON Lines refuses an endless line, where a table would copy it.
        if start.len() as u64 == START_BYTES && !text.contains(['\r', '\n']) {
            return Ok(Self::JsonLines);
        }
        if text.contains('\0') || text.starts_with("%PDF-") {
            return Err(invalid(
                "it is not xlsx, and not text in UTF-8, Windows-1252 or UTF-16 with a byte order \
                 mark",
            ));
        }
        Ok(Self::Csv)
    }
}

/// Tells a JSON list from a title in brackets.
fn starts_a_list(text: &str) -> bool {
    let Some(items) = text.strip_prefix('[') else {
        return false;
    };
    let first_line = text.lines().next().unwrap_or_default();
    items.trim_start().starts_with(['{', '[', '"', ']']) || json::parse(first_line).is_ok()
}

/// Returns whether the first line is a whole value, and more follows it.
fn has_values_on_lines(text: &str) -> bool {
    match text.split_once('\n') {
        Some((first, rest)) => !rest.trim().is_empty() && json::parse(first).is_ok(),
        None => false,
    }
}

fn has_json_records(text: &str, kinds: Kinds) -> bool {
    for (index, line) in text.lines().take(LINES_TO_TRY).enumerate() {
        match json::parse(line) {
            Ok(Value::Object(_)) => return true,
            Ok(value) if index == 0 && kinds.admits(&value) => return true,
            _ => {}
        }
    }
    !kinds.overlaps(Kinds::OBJECT)
}
