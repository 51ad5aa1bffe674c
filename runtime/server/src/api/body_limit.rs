//! How large the body of a request may be.

use axum::http::StatusCode;

use super::{FILES_PATH, MCP_PATH, RESOLVE_PATH, RUNS_PATH};
use crate::error::ApiError;
use crate::options::Options;

/// The limit on the bodies of one route.
#[derive(Clone, Copy)]
pub(crate) enum BodyLimit {
    /// The body is JSON of at most this size.
    Json(usize),
    /// The body is JSON, whose data URLs have a limit of their own.
    JsonWithFiles { json: usize, files: usize },
    /// The body is a file of at most this size.
    File(usize),
}

impl BodyLimit {
    pub(crate) fn of_route(route: &str, options: &Options) -> Self {
        match route {
            FILES_PATH => Self::File(options.max_upload_bytes),
            RUNS_PATH | RESOLVE_PATH | MCP_PATH => Self::JsonWithFiles {
                json: options.max_body_bytes,
                files: options.max_upload_bytes,
            },
            _ => Self::Json(options.max_body_bytes),
        }
    }

    /// Returns the size past which a body is refused, whatever is in it.
    pub(crate) fn max_bytes(self) -> usize {
        match self {
            Self::Json(bytes) | Self::File(bytes) => bytes,
            // Base64 adds a third, and line breaks and escaped slashes a little more.
            Self::JsonWithFiles { json, files } => {
                json.saturating_add(files).saturating_add(files / 2)
            }
        }
    }

    /// Fails if a body has too much beside its data URLs. Parsed, that would take many times its
    /// size.
    pub(crate) fn check_content(self, body: &[u8]) -> Result<(), ApiError> {
        let Self::JsonWithFiles { json, .. } = self else {
            return Ok(());
        };
        if body.len() <= json {
            return Ok(());
        }

        let mut other_bytes = body.len();
        for text in body.split(|&byte| byte == b'"') {
            if text.starts_with(b"data:") {
                other_bytes -= text.len();
            }
        }
        if other_bytes > json {
            return Err(ApiError::too_large(json));
        }
        Ok(())
    }

    /// Returns the error for a body that is larger than [`max_bytes`](Self::max_bytes).
    pub(crate) fn exceeded(self) -> ApiError {
        let (message, help) = match self {
            Self::Json(bytes) => return ApiError::too_large(bytes),
            Self::File(bytes) => (
                format!("the file is larger than {bytes} bytes"),
                "the server's `--max-upload` sets that limit",
            ),
            Self::JsonWithFiles { json, files } => (
                format!("the body is larger than {json} bytes, with {files} bytes of files"),
                "the server's `--max-body` and `--max-upload` set those limits",
            ),
        };
        ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, message).with_help(help)
    }
}
