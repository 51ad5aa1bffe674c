//! Writes the body of a request, and encodes its files only as they are sent.
//!
//! A protocol puts a short placeholder where a file's base64 belongs. So a request holds no copy of
//! a file, however many steps send it at once.

use std::collections::HashMap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_engine::gateway::GatewayError;

/// It is a multiple of three, so that only a file's last chunk has padding.
const CHUNK_BYTES: usize = 48 << 10;

/// This stands on both sides of a digest. It is random and never sent, so no input can have it.
static MARK: LazyLock<String> = LazyLock::new(|| {
    let random = getrandom::u64().unwrap_or_default();
    format!("<file-{random:016x}>")
});

/// Returns the text that stands for a file's base64 in the JSON of a request.
pub(crate) fn base64_placeholder(file: &FileRef) -> String {
    format!("{mark}{}{mark}", file.digest.as_str(), mark = *MARK)
}

/// Returns a file's data URL, with the placeholder for its base64.
pub(crate) fn data_url(file: &FileRef) -> String {
    let data = base64_placeholder(file);
    format!("data:{};base64,{data}", file.media_type)
}

/// The JSON of a request, ready to be sent any number of times.
pub(crate) struct RequestBody {
    chunks: Vec<Chunk>,
}

#[derive(Clone)]
enum Chunk {
    Json(String),
    /// This part of a file is sent as base64.
    File(Arc<Vec<u8>>, Range<usize>),
}

impl RequestBody {
    /// Serializes a body. `files` has the bytes that its placeholders stand for.
    pub(crate) fn new(
        json: &Value,
        files: &HashMap<Digest, Arc<Vec<u8>>>,
    ) -> Result<Self, GatewayError> {
        let text = serde_json::to_string(json)
            .map_err(|error| GatewayError::mistaken(error.to_string()))?;
        if files.is_empty() {
            let chunks = vec![Chunk::Json(text)];
            return Ok(Self { chunks });
        }

        let mut chunks = Vec::new();
        for (index, part) in text.split(MARK.as_str()).enumerate() {
            let is_digest = index % 2 == 1;
            if !is_digest {
                chunks.push(Chunk::Json(part.to_owned()));
                continue;
            }

            let Some(bytes) = files.get(part) else {
                let message = "was not called, because the request lacks the bytes of a file";
                return Err(GatewayError::mistaken(message));
            };
            for start in (0..bytes.len()).step_by(CHUNK_BYTES) {
                let end = bytes.len().min(start + CHUNK_BYTES);
                chunks.push(Chunk::File(Arc::clone(bytes), start..end));
            }
        }
        Ok(Self { chunks })
    }

    /// Returns the number of bytes that are sent.
    pub(crate) fn size(&self) -> u64 {
        self.chunks.iter().map(Chunk::size).sum()
    }

    /// Makes this the body of a request.
    pub(crate) fn add_to(&self, builder: RequestBuilder) -> RequestBuilder {
        let builder = builder.header(CONTENT_TYPE, "application/json");
        if let [Chunk::Json(text)] = self.chunks.as_slice() {
            return builder.body(text.clone());
        }

        // Without a length the body would be chunked, which some servers refuse.
        let chunks = stream::iter(self.chunks.clone()).map(Chunk::encode);
        builder
            .header(CONTENT_LENGTH, self.size())
            .body(reqwest::Body::wrap_stream(chunks))
    }
}

impl Chunk {
    fn size(&self) -> u64 {
        match self {
            Self::Json(text) => text.len() as u64,
            Self::File(_, range) => base64_size(range.len() as u64),
        }
    }

    fn encode(self) -> Result<String, Infallible> {
        match self {
            Self::Json(text) => Ok(text),
            Self::File(bytes, range) => Ok(STANDARD.encode(&bytes[range])),
        }
    }
}

/// Returns how long this many bytes are as base64.
pub(super) fn base64_size(bytes: u64) -> u64 {
    bytes.div_ceil(3) * 4
}
