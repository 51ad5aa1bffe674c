//! Files as values.
//!
//! In expressions and records, a file is a small JSON object that names its bytes by their digest.
//! Such an object is only a name: a run can open a file only if it holds that file.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::DecodePaddingMode;
use base64::engine::general_purpose::{GeneralPurpose, GeneralPurposeConfig};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::Digest;

/// The key that makes a JSON object a file.
pub const FILE_KEY: &str = "$file";

/// The size of the largest file.
pub const MAX_FILE_BYTES: u64 = 100 << 20;

/// The media type of a PDF.
pub const PDF: &str = "application/pdf";
/// The media type of a file whose content is of no known kind.
pub const UNKNOWN_TYPE: &str = "application/octet-stream";

/// Every media type that a file can have. Since the list is closed, `check` can prove that what one
/// schema accepts, another does too. Stored schemas hold these names, so none may be removed.
pub const MEDIA_TYPES: &[&str] = &[
    "image/png",
    "image/jpeg",
    "image/gif",
    "image/webp",
    "image/heic",
    "image/avif",
    "image/tiff",
    "image/bmp",
    PDF,
    "text/plain",
    "text/csv",
    "text/tab-separated-values",
    "text/markdown",
    "text/html",
    "application/json",
    "application/xml",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "application/zip",
    "application/gzip",
    "audio/mpeg",
    "audio/wav",
    "audio/ogg",
    "audio/mp4",
    "video/mp4",
    "video/webm",
    UNKNOWN_TYPE,
];

/// A file, as expressions and records have it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "File")]
pub struct FileRef {
    /// The SHA-256 of the file's bytes, under which a store keeps them.
    #[serde(rename = "$file")]
    pub digest: Digest,
    /// The file's name, without a folder.
    pub name: String,
    /// The type of the file's content, such as `image/png`.
    pub media_type: String,
    /// The file's size.
    pub bytes: u64,
}

impl FileRef {
    /// Reads a value that has the shape of a file.
    pub fn of(value: &Value) -> Option<Self> {
        value.get(FILE_KEY)?;
        Self::deserialize(value).ok()
    }

    /// Returns each file in a value, at any depth.
    pub fn all_in(value: &Value) -> Vec<Self> {
        let mut files = Vec::new();
        collect_files(value, &mut files);
        files
    }

    /// Returns the file as a value.
    pub fn to_json(&self) -> Value {
        json!(self)
    }
}

fn collect_files(value: &Value, files: &mut Vec<FileRef>) {
    match value {
        Value::Array(items) => {
            for item in items {
                collect_files(item, files);
            }
        }
        Value::Object(properties) => {
            if let Some(file) = FileRef::of(value) {
                files.push(file);
                return;
            }
            for property in properties.values() {
                collect_files(property, files);
            }
        }
        _ => {}
    }
}

/// Returns each object in a value whose `$file` is a string, whatever that string is.
pub fn file_objects_mut(value: &mut Value) -> Vec<&mut Value> {
    let mut found = Vec::new();
    collect_file_objects(value, &mut found);
    found
}

fn collect_file_objects<'v>(value: &'v mut Value, found: &mut Vec<&'v mut Value>) {
    if value.get(FILE_KEY).is_some_and(Value::is_string) {
        found.push(value);
        return;
    }
    match value {
        Value::Array(items) => {
            for item in items {
                collect_file_objects(item, found);
            }
        }
        Value::Object(properties) => {
            for property in properties.values_mut() {
                collect_file_objects(property, found);
            }
        }
        _ => {}
    }
}

/// Returns whether a file of this type is text.
pub fn is_text(media_type: &str) -> bool {
    media_type.starts_with("text/") || ["application/json", "application/xml"].contains(&media_type)
}

/// Returns whether a file of this type has text to read: it is text, or a PDF.
pub fn has_text(media_type: &str) -> bool {
    is_text(media_type) || media_type == PDF
}

/// Returns whether a file of this type is an image.
pub fn is_image(media_type: &str) -> bool {
    media_type.starts_with("image/")
}

/// Returns whether the `$file` of an object holds the file's bytes.
pub fn is_data_url(text: &str) -> bool {
    text.get(..5)
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case("data:"))
}

/// Returns the bytes of a `data:…;base64,…` URL. The type that it states is not believed.
pub fn decode_data_url(url: &str) -> Result<Vec<u8>, String> {
    let Some((header, data)) = url.split_once(',') else {
        return Err("its data URL has no `,` before the data".to_owned());
    };
    if !header.to_ascii_lowercase().ends_with(";base64") {
        return Err("its data URL must have the form `data:TYPE;base64,DATA`".to_owned());
    }

    // The `base64` command breaks its lines, and some libraries leave the padding out.
    let mut digits = Cow::Borrowed(data);
    if ['\n', '\r', ' ', '\t']
        .iter()
        .any(|&space| data.contains(space))
    {
        digits = Cow::Owned(data.split_ascii_whitespace().collect());
    }
    let config =
        GeneralPurposeConfig::new().with_decode_padding_mode(DecodePaddingMode::Indifferent);
    GeneralPurpose::new(&base64::alphabet::STANDARD, config)
        .decode(digits.as_bytes())
        .map_err(|error| format!("its data URL is not valid base64: {error}"))
}
