//! Reading a request into the types that its handler asks for.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, HttpBody};
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stipule_contracts::SkillRef;
use stipule_engine::RunId;
use stipule_service::{RunSelector, Services};
use stipule_source::json;
use stipule_workspace::{ErrorKind, Right, parse_reference};
use tokio::time::{Instant, timeout, timeout_at};

use super::body_limit::BodyLimit;
use crate::access::tokens::Identity;
use crate::error::ApiError;
use crate::state::{Served, ServerState};

const MAX_CAUSE_BYTES: usize = 300;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
/// A body gets a second more for this much that has arrived, so that a slow link can send a file.
const MIN_BYTES_PER_SECOND: usize = 64 << 10;
const DISCARD_TIMEOUT: Duration = Duration::from_secs(5);

/// A request from a known caller, with its query read as `Q` and its body as `B`.
pub(crate) struct ApiRequest<Q = Nothing, B = Nothing> {
    pub state: Arc<ServerState>,
    /// What was being served when the request came in.
    pub served: Arc<Served>,
    pub identity: Arc<Identity>,
    /// The `{id}` in its path, or empty text if the path has none.
    pub id: String,
    /// The `{digest}` in its path, or empty text if the path has none.
    pub digest: String,
    pub query: Q,
    pub body: B,
    pub parts: Parts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

/// A body that is taken as it is.
pub(super) struct RawBody(pub Vec<u8>);

/// A type that a body is read as.
pub(super) trait FromBody: Sized {
    fn from_body(bytes: Vec<u8>) -> Result<Self, ApiError>;
}

impl<T: DeserializeOwned> FromBody for T {
    fn from_body(bytes: Vec<u8>) -> Result<Self, ApiError> {
        parse_body(&bytes)
    }
}

impl FromBody for RawBody {
    fn from_body(bytes: Vec<u8>) -> Result<Self, ApiError> {
        Ok(Self(bytes))
    }
}

impl<Q: DeserializeOwned, B> ApiRequest<Q, B> {
    /// Reads a request whose caller must have one of `rights`.
    pub(super) async fn read(
        state: Arc<ServerState>,
        route: &str,
        rights: &[Right],
        request: Request,
    ) -> Result<Self, ApiError>
    where
        B: FromBody,
    {
        let (mut parts, body) = request.into_parts();
        let identity = parts.extensions.remove::<Arc<Identity>>();
        let identity = identity.ok_or_else(ApiError::unauthorized)?;
        if let Err(error) = identity.require_any(rights) {
            discard_body(body);
            return Err(error);
        }
        let bytes = read_body(body, BodyLimit::of_route(route, &state.options)).await?;

        let path = Option::<Path<HashMap<String, String>>>::from_request_parts(&mut parts, &());
        let mut names = match path.await {
            Ok(Some(Path(names))) => names,
            Ok(None) => HashMap::new(),
            Err(rejection) => return Err(ApiError::bad_request(rejection.body_text())),
        };
        let Query(query) = Query::try_from_uri(&parts.uri).map_err(|rejection| {
            ApiError::bad_request(format!(
                "the query string is invalid: {}",
                cause_of(&rejection)
            ))
        })?;

        Ok(Self {
            served: state.served(),
            state,
            identity,
            id: names.remove("id").unwrap_or_default(),
            digest: names.remove("digest").unwrap_or_default(),
            query,
            body: B::from_body(bytes)?,
            parts,
        })
    }
}

impl<Q, B> ApiRequest<Q, B> {
    /// Returns the services of the project that is being served.
    pub(super) fn services(&self) -> &Services {
        &self.served.snapshot.services
    }

    /// Returns the run that the path names.
    pub(super) async fn run_id(&self) -> Result<RunId, ApiError> {
        let selector = RunSelector::Exact(self.id.clone());
        Ok(self.services().history().find(&selector).await?)
    }

    /// Returns the skill that the path names.
    pub(super) fn skill(&self) -> Result<SkillRef, ApiError> {
        parse_path_reference(&self.id)
    }
}

/// Parses a reference that a path gives. A malformed one is a path at which there is nothing.
pub(super) fn parse_path_reference(text: &str) -> Result<SkillRef, ApiError> {
    parse_reference(text).map_err(|error| error.with_kind(ErrorKind::NotFound).into())
}

/// Reads a body and throws it away, in the background.
///
/// Many clients read no answer until they have sent everything, and would otherwise see only a
/// broken connection.
pub(crate) fn discard_body(body: Body) {
    let mut chunks = body.into_data_stream();
    let drain = async move { while let Some(Ok(_)) = chunks.next().await {} };
    tokio::spawn(timeout(DISCARD_TIMEOUT, drain));
}

/// Reads a whole body, unless it is too large or too slow.
pub(crate) async fn read_body(body: Body, limit: BodyLimit) -> Result<Vec<u8>, ApiError> {
    let started = Instant::now();
    let announced = body.size_hint().lower() as usize;
    let mut bytes = Vec::with_capacity(announced.min(limit.max_bytes()));
    let mut chunks = body.into_data_stream();

    loop {
        let earned = Duration::from_secs((bytes.len() / MIN_BYTES_PER_SECOND) as u64);
        let allowed = BODY_TIMEOUT + earned;
        let Ok(next) = timeout_at(started + allowed, chunks.next()).await else {
            let message = format!("the body did not arrive within {allowed:?}");
            return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, message));
        };
        let Some(chunk) = next else { break };

        let chunk = chunk
            .map_err(|error| ApiError::bad_request(format!("the body was cut off: {error}")))?;
        bytes.extend_from_slice(&chunk);
        if bytes.len() > limit.max_bytes() {
            discard_body(Body::from_stream(chunks));
            return Err(limit.exceeded());
        }
    }

    limit.check_content(&bytes)?;
    Ok(bytes)
}

/// Parses a JSON object. An empty body counts as an empty object.
fn parse_body<B: DeserializeOwned>(bytes: &[u8]) -> Result<B, ApiError> {
    let without_bom = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    let bytes = match without_bom.trim_ascii_start() {
        [] => b"{}",
        object @ [b'{', ..] => object,
        _ => return Err(ApiError::bad_request("the body is not a JSON object")),
    };

    let Ok(text) = str::from_utf8(bytes) else {
        return Err(ApiError::bad_request(
            "the body is not JSON: it is not UTF-8 text",
        ));
    };
    let text = json::repair_input(text).map_err(|error| {
        let message = format!("the body {}: {error}", error.summary());
        ApiError::new(StatusCode::UNPROCESSABLE_ENTITY, message)
    })?;

    match Json::from_bytes(text.as_bytes()) {
        Ok(Json(body)) => Ok(body),
        Err(rejection) => {
            let status = rejection.status();
            let problem = if status == StatusCode::BAD_REQUEST {
                "is not JSON"
            } else {
                "does not match the request's schema"
            };
            Err(ApiError::new(
                status,
                format!("the body {problem}: {}", cause_of(&rejection)),
            ))
        }
    }
}

/// Returns the end of a rejection's cause. Its start is the path to the mistake, of any length.
fn cause_of(rejection: &dyn std::error::Error) -> String {
    let cause = rejection.source().unwrap_or(rejection).to_string();
    let start = cause.ceil_char_boundary(cause.len().saturating_sub(MAX_CAUSE_BYTES));
    cause[start..].to_owned()
}
