//! Reads the header of an image. No pixel is decoded.

use imagesize::ImageError;

use crate::find_last;

/// The sides of an image, in pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ImageSize {
    /// The number of columns.
    pub width: u64,
    /// The number of rows.
    pub height: u64,
}

/// Returns the sides of a PNG, JPEG, GIF or WebP image, and fails if the image is broken.
///
/// Returns `None` for another format, and for a header that is odd but that a decoder may accept.
pub fn image_size(bytes: &[u8], media_type: &str) -> Result<Option<ImageSize>, String> {
    let cut_off = || "it is a broken image: the file is cut off".to_owned();
    if media_type == "image/png" && find_last(bytes, b"IEND").is_none() {
        return Err(cut_off());
    }
    if media_type == "image/jpeg" && is_cut_off_jpeg(bytes) {
        return Err(cut_off());
    }

    let size = match imagesize::blob_size(bytes) {
        Ok(size) => size,
        Err(ImageError::IoError(_)) => return Err(cut_off()),
        Err(ImageError::NotSupported | ImageError::CorruptedImage) => return Ok(None),
    };
    if size.width == 0 || size.height == 0 {
        return Err("it is a broken image: it has no pixels".to_owned());
    }
    Ok(Some(ImageSize {
        width: size.width as u64,
        height: size.height as u64,
    }))
}

/// Returns whether a JPEG has no end marker after its pixels. The segments before those are skipped
/// by their lengths, since one may hold a thumbnail with an end marker of its own.
fn is_cut_off_jpeg(bytes: &[u8]) -> bool {
    const START_OF_SCAN: u8 = 0xDA;
    const END_OF_IMAGE: &[u8] = b"\xFF\xD9";

    let mut position = 2;
    while let Some(&[0xFF, marker, high, low]) = bytes.get(position..position + 4) {
        if marker == START_OF_SCAN {
            return find_last(&bytes[position..], END_OF_IMAGE).is_none();
        }
        // Some writers pad between segments, and the header's reader judges such a file.
        if marker == 0xFF {
            return false;
        }
        position += 2 + usize::from(u16::from_be_bytes([high, low]));
    }
    position + 4 > bytes.len()
}
