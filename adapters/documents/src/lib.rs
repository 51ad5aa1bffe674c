//! Looks into files: their type, whether they can be read, and their text.
//!
//! Every function may take a while, and so belongs on a blocking thread. Each error is a clause
//! about the file, such as "it is encrypted".
#![warn(missing_docs)]

mod detect;
mod image;
mod pdf;

use stipule_contracts::file::{PDF, is_image, is_text};
use stipule_source::read_text;

pub use self::detect::media_type;
pub use self::image::{ImageSize, image_size};
pub use self::pdf::{isolate_pdf_parsing, page_count};

/// The size of the longest text that is read from a file.
const MAX_TEXT_BYTES: usize = 16 << 20;

/// Fails if no model could read a file of this type, as with an encrypted or broken PDF.
pub fn check_readable(bytes: &[u8], media_type: &str) -> Result<(), String> {
    if media_type == PDF {
        page_count(bytes)?;
    } else if is_image(media_type) {
        image_size(bytes, media_type)?;
    }
    Ok(())
}

/// Returns the text of a text file or a PDF. A scan has none, which is an error.
pub fn text(bytes: &[u8], media_type: &str) -> Result<String, String> {
    if media_type == PDF {
        return pdf::text(bytes);
    }
    if !is_text(media_type) {
        return Err("it has no text".to_owned());
    }
    read_text(bytes, MAX_TEXT_BYTES as u64).map_err(|error| error.to_string())
}

/// Returns where `needle` last occurs in `bytes`.
fn find_last(bytes: &[u8], needle: &[u8]) -> Option<usize> {
    bytes
        .windows(needle.len())
        .rposition(|window| window == needle)
}
