//! Sends images and PDFs to models.

mod body;
mod copies;
mod limits;
mod schema_key;

use stipule_contracts::file::{PDF, is_image};

pub(crate) use self::body::{RequestBody, base64_placeholder, data_url};
pub(crate) use self::copies::FileCopies;
pub(crate) use self::limits::{check_request_size, within_limits};
pub(crate) use self::schema_key::{rename_file_keys, restore_file_keys};
use crate::settings::Api;

/// The kinds of file that a model can read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileFeatures {
    /// Whether the model reads images.
    pub vision: bool,
    /// Whether the model reads a PDF as it is, with its pictures and scans.
    pub pdf: bool,
}

impl FileFeatures {
    /// Returns what a model behind this API reads, unless the project says otherwise. A server that
    /// speaks Chat Completions may have any model.
    pub fn default_for(api: Api) -> Self {
        let is_from_maker = api != Api::ChatCompletions;
        Self {
            vision: is_from_maker,
            pdf: is_from_maker,
        }
    }

    /// Returns whether the model reads this kind of file.
    pub(crate) fn cover(self, media_type: &str) -> bool {
        (self.vision && is_image(media_type)) || (self.pdf && media_type == PDF)
    }
}

/// Returns whether an API has a form for files of this type.
pub(crate) fn api_takes(api: Api, media_type: &str) -> bool {
    match media_type {
        PDF | "image/png" | "image/jpeg" | "image/webp" => true,
        "image/gif" => api != Api::Gemini,
        "image/heic" => api == Api::Gemini,
        _ => false,
    }
}
