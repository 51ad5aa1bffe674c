//! The response to a request that was not carried out.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use stipule_source::Diagnostic;
use stipule_workspace::{Error, Remedy};

/// Why a request failed.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Refusal")]
pub(crate) struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    /// Always false.
    ok: bool,
    error: Reason,
    /// Errors in the project's files, as `stipule check` reports them.
    #[schemars(with = "Vec<serde_json::Value>")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Reason {
    message: String,
    help: Option<String>,
}

impl ApiError {
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self {
            status,
            ok: false,
            error: Reason {
                message: message.into(),
                help: None,
            },
            diagnostics: Vec::new(),
        }
    }

    pub(crate) fn with_help(mut self, help: impl Into<String>) -> Self {
        self.error.help = Some(help.into());
        self
    }

    /// Returns the message and its help, for a caller that reads text.
    pub(crate) fn to_text(&self) -> String {
        match &self.error.help {
            Some(help) => format!("{}\nhelp: {help}", self.error.message),
            None => self.error.message.clone(),
        }
    }

    pub(crate) fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn forbidden(message: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, message)
    }

    pub(crate) fn unauthorized() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "this request needs a valid token")
            .with_help("send it as `Authorization: Bearer TOKEN`")
    }

    pub(crate) fn too_large(max_bytes: usize) -> Self {
        let message = format!("the body is larger than {max_bytes} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, message)
            .with_help("the server's `--max-body` sets that limit")
    }

    pub(crate) fn busy(max_runs: usize) -> Self {
        let message =
            format!("too many runs are in progress: the server allows at most {max_runs} at once");
        Self::new(StatusCode::TOO_MANY_REQUESTS, message).with_help(
            "nothing was stored, so retry in a moment; the server's `--max-runs` sets the limit",
        )
    }

    pub(crate) fn closing() -> Self {
        let message = "the server is shutting down, and nothing was stored";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub(crate) fn crashed() -> Self {
        let message = "the server crashed while handling this request; see the server's log";
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        let error = name_fields(error);
        let kind = error.kind();
        tracing::debug!(kind = kind.code(), "a request has failed");

        let diagnostics = error.diagnostics().to_vec();
        let message = match diagnostics.iter().find(|found| found.is_error()) {
            Some(first) => first.summary(),
            None => error.message().to_owned(),
        };
        Self {
            status: StatusCode::from_u16(kind.http_status())
                .unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
            ok: false,
            error: Reason {
                message,
                help: error.help().map(str::to_owned),
            },
            diagnostics,
        }
    }
}

/// Words an error's remedy with the fields of the API, where it has a field for it.
fn name_fields(error: Error) -> Error {
    match error.remedy() {
        Some(Remedy::Force) => {
            error.with_clause("set `force` to send traffic to this version again")
        }
        Some(Remedy::SkipShadowStage) => error.with_clause("remove `shadow` from `stages`"),
        _ => error,
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        let headers = response.headers_mut();
        match self.status {
            StatusCode::UNAUTHORIZED => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
            }
            _ => {}
        }
        response
    }
}
