//! A run's log as server-sent events. It is read from the store, so it does not matter which
//! process drives the run.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};
use stipule_project::engine::event::{Event, Fact};
use stipule_project::engine::{Failure, Path, RunId, Timestamp};
use stipule_project::{Project, Right};

use super::call::Call;
use super::openapi::Reply;
use crate::refusal::Refusal;
use crate::service::Service;

const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(400);

#[derive(Serialize, JsonSchema)]
struct RunEvent<'a> {
    /// From 1. It is also the event's `id`.
    number: u64,
    at: Timestamp,
    /// Empty for the run itself.
    step: &'a Path,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Failure>,
}

impl<'a> RunEvent<'a> {
    fn of(number: u64, Event { at, path, fact }: &'a Event) -> Self {
        let kind = match fact {
            Fact::Admitted(_) | Fact::Started(_) | Fact::LoopStarted { .. } => "started",
            Fact::Resumed { .. } => "resumed",
            Fact::Paused | Fact::WaitOpened(_) => "waiting",
            Fact::EventAwaited { .. } | Fact::TimerSet { .. } => "waiting",
            Fact::WaitAnswered(_) | Fact::EventTaken { .. } => "answered",
            Fact::EventReceived(_) => "event_received",
            Fact::Cancelled { .. } => "cancelled",
            Fact::Assigned(_) => "assigned",
            Fact::Stopped => "interrupted",
            Fact::Forked(_) => "forked",
            Fact::Skipped | Fact::HeldBack(_) => "skipped",
            Fact::Kept { .. } => "kept",
            Fact::Prompted(_) => "prompted",
            Fact::TurnRequested(_) => "model_asked",
            Fact::TurnAnswered { .. } => "model_answered",
            Fact::RequestsLost(_) => "model_unanswered",
            Fact::ToolsOffered(_) => "tools_offered",
            Fact::ResultsShortened(_) => "results_shortened",
            Fact::RepairAsked(_) => "repairing",
            Fact::CallProposed(_) => "call_proposed",
            Fact::CallAllowed { .. } => "call_allowed",
            Fact::CallSent => "call_sent",
            Fact::CallEnded(_) => "call_ended",
            Fact::RetryScheduled { .. } => "retrying",
            Fact::Succeeded(_) | Fact::LoopEnded { failure: None } => "succeeded",
            Fact::Failed { .. } | Fact::LoopEnded { failure: Some(_) } => "failed",
        };
        let (output, error) = match fact {
            Fact::Succeeded(output) => (Some(output), None),
            Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
                (None, Some(failure))
            }
            Fact::LoopEnded { failure } => (None, failure.as_ref()),
            _ => (None, None),
        };
        Self {
            number,
            at: *at,
            step: path,
            kind,
            output,
            error,
        }
    }
}

pub(super) struct Events(Response);

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Reply for Events {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let data = json!({"type": "string", "contentMediaType": "application/json", "contentSchema": schemas.subschema_for::<RunEvent<'_>>()});
        json!({
            "200": {
                "description": "Every event so far, and then each new one until the run ends.",
                "content": {"text/event-stream": {"schema": {"type": "object", "properties": {"data": data}}}},
            },
            "204": {"description": "The run has ended, and has no event after `Last-Event-ID`."},
        })
    }
}

struct Reader {
    service: Arc<Service>,
    /// With the token, which may be revoked while the stream is open.
    headers: HeaderMap,
    project: Project,
    run: RunId,
    commits: u32,
    events: u64,
    already_had: u64,
    has_ended: bool,
}

impl Reader {
    async fn read(&mut self) -> stipule_project::Result<Vec<sse::Event>> {
        // In this order, so that the last commit is not missed.
        self.has_ended = self.project.standing(&self.run).await?.has_ended();
        let commits = self.project.commits(&self.run, self.commits).await?;
        self.commits += commits.len() as u32;
        let mut news = Vec::new();
        for event in commits.iter().flatten() {
            self.events += 1;
            if self.events > self.already_had {
                news.extend(
                    sse::Event::default()
                        .json_data(RunEvent::of(self.events, event))
                        .map(|it| it.id(self.events.to_string())),
                );
            }
        }
        Ok(news)
    }

    /// A stream that breaks off is taken up again by its client.
    async fn next(mut self) -> Option<(Vec<sse::Event>, Self)> {
        let mut pause = SHORTEST_PAUSE;
        while !self.has_ended {
            tokio::time::sleep(pause).await;
            let news = self.read().await.ok()?;
            self.service
                .served()
                .tokens
                .bearer(&self.headers)?
                .needs(&[Right::Read])
                .ok()?;
            if !news.is_empty() {
                return Some((news, self));
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
        None
    }
}

pub(super) async fn follow(call: Call) -> Result<Events, Refusal> {
    let (project, run) = call.run().await?;
    let already_had = call
        .parts
        .headers
        .get("last-event-id")
        .map_or(Some(0), |id| id.to_str().ok()?.parse().ok());
    let already_had = already_had.ok_or_else(|| {
        Refusal::new(
            StatusCode::BAD_REQUEST,
            "`Last-Event-ID` is not an event's number",
        )
    })?;
    let (service, headers) = (Arc::clone(&call.service), call.parts.headers);
    let mut reader = Reader {
        service,
        headers,
        project,
        run,
        commits: 0,
        events: 0,
        already_had,
        has_ended: false,
    };
    let past = reader.read().await.map_err(Refusal::missing)?;
    // Only this status keeps a browser's `EventSource` from coming back for ever.
    if past.is_empty() && reader.has_ended {
        return Ok(Events(StatusCode::NO_CONTENT.into_response()));
    }
    let later = stream::unfold(reader, Reader::next)
        .take_until(call.service.closing.clone().cancelled_owned());
    let events = stream::iter(past)
        .chain(later.flat_map(stream::iter))
        .map(Ok::<_, Infallible>);
    Ok(Events(
        Sse::new(events)
            .keep_alive(KeepAlive::default())
            .into_response(),
    ))
}
