//! Why a request was not carried out, as a status and a document.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;
use stipule_project::Error;
use stipule_project::contracts::Diagnostic;

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    /// Always false.
    ok: bool,
    error: Reason,
    /// Mistakes in the project's files, as `stipule check` gives them.
    #[schemars(with = "Vec<serde_json::Value>")]
    diagnostics: Vec<Diagnostic>,
}

#[derive(Debug, Serialize, JsonSchema)]
struct Reason {
    message: String,
    help: Option<String>,
}

impl Refusal {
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

    pub(crate) fn help(mut self, help: &str) -> Self {
        self.error.help = Some(help.to_owned());
        self
    }

    /// Returns the reason and its help, for a caller that reads text.
    pub(crate) fn to_text(&self) -> String {
        match &self.error.help {
            Some(help) => format!("{}\nhelp: {help}", self.error.message),
            None => self.error.message.clone(),
        }
    }

    /// `mistake` is the status for a mistake in what was asked for.
    pub(crate) fn of(error: Error, mistake: StatusCode) -> Self {
        let status = match error {
            Error::Usage { message, help } => {
                return Self {
                    error: Reason { message, help },
                    ..Self::new(mistake, "")
                };
            }
            Error::Files(diagnostics) => {
                let first = diagnostics
                    .iter()
                    .find(|it| it.is_error())
                    .map(Diagnostic::summary)
                    .unwrap_or_default();
                let status = if mistake == StatusCode::NOT_FOUND {
                    StatusCode::CONFLICT
                } else {
                    mistake
                };
                return Self {
                    diagnostics,
                    ..Self::new(status, first)
                };
            }
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::Failed(_) => StatusCode::CONFLICT,
            Error::Store(_) | Error::Dispatch(_) | Error::Interrupted { .. } => {
                StatusCode::SERVICE_UNAVAILABLE
            }
        };
        Self::new(status, error.to_string())
    }

    pub(crate) fn missing(error: Error) -> Self {
        Self::of(error, StatusCode::NOT_FOUND)
    }

    pub(crate) fn unfit(error: Error) -> Self {
        Self::of(error, StatusCode::UNPROCESSABLE_ENTITY)
    }

    /// It could be done, but not as things stand.
    pub(crate) fn conflict(error: Error) -> Self {
        Self::of(error, StatusCode::CONFLICT)
    }

    pub(crate) fn unknown_caller() -> Self {
        Self::new(StatusCode::UNAUTHORIZED, "this needs a valid token")
            .help("send it as `Authorization: Bearer TOKEN`")
    }

    pub(crate) fn too_large(most: usize) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is larger than {most} bytes"),
        )
        .help("the server's `--max-body` sets that limit")
    }

    pub(crate) fn busy(most: usize) -> Self {
        Self::new(
            StatusCode::TOO_MANY_REQUESTS,
            format!("too many runs are under way: the server takes {most} at once"),
        )
        .help("nothing was stored, so ask again in a moment; the server's `--max-runs` sets that limit")
    }

    pub(crate) fn closing() -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            "the server is shutting down, and nothing was stored",
        )
    }

    pub(crate) fn crashed() -> Self {
        Self::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the work for this request has crashed; see the server's log",
        )
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        let (name, value) = match self.status {
            StatusCode::UNAUTHORIZED => (header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                (header::RETRY_AFTER, "1")
            }
            _ => return response,
        };
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
        response
    }
}
