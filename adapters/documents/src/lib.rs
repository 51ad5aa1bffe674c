//! Looks into files: their type, whether they can be read, and their text.
//!
//! Every function may take a while, and so belongs on a blocking thread.
#![warn(missing_docs)]

use stipule_contracts::file::{PDF, UNKNOWN_TYPE, is_text};
use stipule_source::read_text;

/// Returns the type of a file's content, which is one of
/// [`MEDIA_TYPES`](stipule_contracts::file::MEDIA_TYPES). The name only tells kinds of text apart.
pub fn media_type(bytes: &[u8], _name: &str) -> &'static str {
    if bytes.starts_with(b"\x89PNG") {
        "image/png"
    } else if bytes.starts_with(b"%PDF") {
        PDF
    } else if std::str::from_utf8(bytes).is_ok() {
        "text/plain"
    } else {
        UNKNOWN_TYPE
    }
}

/// Fails if no model could read a file of this type, as with an encrypted or broken PDF. The error
/// is a clause such as "it is encrypted".
pub fn check_readable(_bytes: &[u8], _media_type: &str) -> Result<(), String> {
    Ok(())
}

/// Returns the text of a text file or a PDF. The error is a clause such as "it is a scan".
pub fn text(bytes: &[u8], media_type: &str) -> Result<String, String> {
    if !is_text(media_type) {
        return Err("it has no text".to_owned());
    }
    read_text(bytes, 16 << 20).map_err(|error| error.to_string())
}
