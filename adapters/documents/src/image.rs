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
