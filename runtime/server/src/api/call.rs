//! A request, read into the types that its handler asks for.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::Body;
use axum::extract::{FromRequestParts, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use futures_util::StreamExt;
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use stipule_project::contracts::json;
use stipule_project::engine::RunId;
use stipule_project::{Error, Project, Right};
use tokio::time::timeout;

use crate::access::Caller;
use crate::refusal::Refusal;
use crate::service::{Served, Service};

const LONGEST_CAUSE: usize = 300;
const PATIENCE_FOR_A_BODY: Duration = Duration::from_secs(30);
const PATIENCE_FOR_A_REFUSED_BODY: Duration = Duration::from_secs(5);

pub(crate) struct Call<Q = Nothing, B = Nothing> {
    pub service: Arc<Service>,
    pub served: Arc<Served>,
    pub caller: Arc<Caller>,
    /// The `{id}` in its path, if there is one.
    pub id: String,
    pub query: Q,
    pub body: B,
    pub parts: Parts,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Nothing {}

impl<Q: DeserializeOwned, B: DeserializeOwned> Call<Q, B> {
    pub(super) async fn read(
        service: Arc<Service>,
        rights: &[Right],
        request: Request,
    ) -> Result<Self, Refusal> {
        let (mut parts, body) = request.into_parts();
        let caller = parts
            .extensions
            .remove::<Arc<Caller>>()
            .ok_or_else(Refusal::unknown_caller)?;
        let bytes = collect(body, service.options.max_body_bytes).await?;
        caller.needs(rights)?;
        let malformed = |why: String| Refusal::new(StatusCode::BAD_REQUEST, why);
        let id = Option::<Path<String>>::from_request_parts(&mut parts, &())
            .await
            .map_err(|it| malformed(it.body_text()))?;
        let Query(query) = Query::try_from_uri(&parts.uri)
            .map_err(|it| malformed(format!("the query is amiss: {}", cause(&it))))?;
        let id = id.map(|Path(id)| id).unwrap_or_default();
        Ok(Self {
            served: service.served(),
            service,
            caller,
            id,
            query,
            body: parse(&bytes)?,
            parts,
        })
    }
}

impl<Q, B> Call<Q, B> {
    /// What it does is recorded under the caller's name.
    pub(super) fn project(&self) -> Project {
        self.served
            .snapshot
            .project
            .clone()
            .acting_for(&self.caller.principal)
    }

    pub(super) async fn run(&self) -> Result<(Project, RunId), Refusal> {
        Ok((self.project(), self.named_run(&self.id).await?))
    }

    /// Only by its whole id, since among many callers `last` could be anybody's.
    pub(super) async fn named_run(&self, id: &str) -> Result<RunId, Refusal> {
        match self.served.snapshot.project.find_run(id).await {
            Ok(run) if run.0.eq_ignore_ascii_case(id) => Ok(run),
            Ok(_) | Err(Error::Usage { .. }) => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                format!("there is no run `{id}`"),
            )),
            Err(error) => Err(Refusal::missing(error)),
        }
    }
}

async fn collect(body: Body, most: usize) -> Result<Vec<u8>, Refusal> {
    let collected = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            bytes.extend(chunk.map_err(|error| {
                Refusal::new(
                    StatusCode::BAD_REQUEST,
                    format!("the body broke off: {error}"),
                )
            })?);
            if bytes.len() > most {
                discard(Body::from_stream(chunks));
                return Err(Refusal::too_large(most));
            }
        }
        Ok(bytes)
    };
    let late = |_| {
        Err(Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            format!("the body took over {PATIENCE_FOR_A_BODY:?}"),
        ))
    };
    timeout(PATIENCE_FOR_A_BODY, collected)
        .await
        .unwrap_or_else(late)
}

/// Many clients read no answer until they have sent everything, and would see only a broken
/// connection.
pub(super) fn discard(body: Body) {
    let mut chunks = body.into_data_stream();
    tokio::spawn(timeout(PATIENCE_FOR_A_REFUSED_BODY, async move {
        while let Some(Ok(_)) = chunks.next().await {}
    }));
}

fn parse<B: DeserializeOwned>(bytes: &[u8]) -> Result<B, Refusal> {
    let bytes = match bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(bytes)
        .trim_ascii_start()
    {
        [] => b"{}",
        object @ [b'{', ..] => object,
        _ => {
            return Err(Refusal::new(
                StatusCode::BAD_REQUEST,
                "the body is not a JSON object",
            ));
        }
    };

    let text = str::from_utf8(bytes).map_err(|_| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            "the body is not JSON: it is not UTF-8 text",
        )
    })?;
    let text = json::repair_input(text).map_err(|error| {
        Refusal::new(
            StatusCode::UNPROCESSABLE_ENTITY,
            format!("the body {}: {error}", error.verdict()),
        )
    })?;

    Json::from_bytes(text.as_bytes())
        .map(|Json(body)| body)
        .map_err(|rejection| {
            let what = if rejection.status() == StatusCode::BAD_REQUEST {
                "is not JSON"
            } else {
                "does not fit"
            };
            Refusal::new(
                rejection.status(),
                format!("the body {what}: {}", cause(&rejection)),
            )
        })
}

fn cause(rejection: &dyn std::error::Error) -> String {
    let cause = rejection.source().unwrap_or(rejection).to_string();
    // It starts with the path to the fault, which may be of any length.
    cause[cause.ceil_char_boundary(cause.len().saturating_sub(LONGEST_CAUSE))..].to_owned()
}
