//! Encodes a body as `multipart/form-data`.
//!
//! The HTTP client's own encoder makes a stream, which could not be sent a second time.

use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_source::json;

use super::body::{BodyType, form_fields};
use crate::file_values::GivenFiles;
use crate::file_values::names::last_part;

/// A boundary may have at most 70 characters.
const BOUNDARY_DIGITS: usize = 40;

/// An encoded form.
pub(super) struct Multipart {
    /// The value of `Content-Type`, which names the boundary.
    pub content_type: String,
    pub bytes: Vec<u8>,
}

/// Encodes a map of fields. Each file becomes a part with its name and its media type.
pub(super) fn encode(
    body: &Value,
    body_type: &BodyType,
    files: &GivenFiles,
) -> Result<Multipart, String> {
    let map = match body {
        Value::Object(map) if FileRef::of(body).is_none() => map,
        _ => return Err(NEEDS_FIELDS.to_owned()),
    };

    // No content can hold its own hash. And a write that is sent again has the same bytes, which
    // a server may compare with those that it has seen under the idempotency key.
    let digest = Digest::of(body);
    let boundary = format!("stipule-{}", &digest.as_str()[..BOUNDARY_DIGITS]);

    let mut bytes = Vec::new();
    for (name, value) in form_fields(map) {
        let mut head = format!(
            "--{boundary}\r\nContent-Disposition: form-data; name=\"{}\"",
            escape(&name)
        );

        if let Some(named) = FileRef::of(value) {
            let open = files.get(&named)?;
            head += &format!(
                "; filename=\"{}\"\r\nContent-Type: {}\r\n\r\n",
                escape(last_part(&named.name)),
                open.file.media_type
            );
            bytes.extend(body_type.to_bytes(&head)?);
            bytes.extend_from_slice(&open.bytes);
        } else {
            head += "\r\n\r\n";
            bytes.extend(body_type.to_bytes(&head)?);
            bytes.extend(body_type.to_bytes(&json::to_text(value))?);
        }
        bytes.extend_from_slice(b"\r\n");
    }
    bytes.extend_from_slice(format!("--{boundary}--\r\n").as_bytes());

    Ok(Multipart {
        content_type: format!("multipart/form-data; boundary={boundary}"),
        bytes,
    })
}

/// The message for a multipart body that is not a map.
pub(super) const NEEDS_FIELDS: &str = "a `multipart/form-data` body must be a map of fields, as in \
                                       `body: {file: \"${{ args.file }}\"}`";

/// Escapes what would end a quoted name or a header, in the way that browsers do.
fn escape(name: &str) -> String {
    let mut escaped = String::new();
    for character in name.chars() {
        if character.is_ascii_control() || matches!(character, '"' | '\\') {
            escaped += &format!("%{:02X}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}
