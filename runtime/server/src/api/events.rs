//! Streaming a run's log as server-sent events.
//!
//! The log is read from the store, so it does not matter which process drives the run.

use std::convert::Infallible;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{self, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::{StreamExt, stream};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Serialize;
use serde_json::{Value, json};
use stipule_engine::event::{Event, Fact};
use stipule_engine::{Failure, Path, RunId, Timestamp};
use stipule_service::{Changes, History};
use stipule_workspace::{Result, Right};
use tokio::sync::watch;

use super::openapi::Reply;
use super::request::ApiRequest;
use crate::error::ApiError;
use crate::state::Served;

#[derive(Serialize, JsonSchema)]
struct RunEvent<'a> {
    /// The event's number, from 1. It is also the event's `id`.
    number: u64,
    at: Timestamp,
    /// The step that the event is about. It is empty for the run itself.
    step: &'a Path,
    kind: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    output: Option<&'a Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a Failure>,
}

impl<'a> RunEvent<'a> {
    fn new(number: u64, event: &'a Event) -> Self {
        let output = match &event.fact {
            Fact::Succeeded(output) => Some(output),
            _ => None,
        };
        let error = match &event.fact {
            Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => Some(failure),
            Fact::LoopEnded { failure } => failure.as_ref(),
            _ => None,
        };
        Self {
            number,
            at: event.at,
            step: &event.path,
            kind: kind_of(&event.fact),
            output,
            error,
        }
    }
}

/// Returns the name by which the API knows a fact.
fn kind_of(fact: &Fact) -> &'static str {
    match fact {
        Fact::Admitted(_) | Fact::Started(_) | Fact::LoopStarted { .. } => "started",
        Fact::Resumed { .. } => "resumed",
        Fact::Paused | Fact::WaitOpened(_) | Fact::EventAwaited { .. } | Fact::TimerSet { .. } => {
            "waiting"
        }
        Fact::WaitAnswered(_) | Fact::EventTaken { .. } => "answered",
        Fact::EventReceived(_) => "event_received",
        Fact::Cancelled { .. } => "cancelled",
        Fact::Assigned(_) => "assigned",
        Fact::Stopped => "interrupted",
        Fact::Forked(_) => "forked",
        Fact::Skipped | Fact::HeldBack(_) => "skipped",
        Fact::Kept { .. } => "kept",
        Fact::ItemsCarried { .. } => "items_carried",
        Fact::Prompted(_) => "prompted",
        Fact::FilesAdded(_) => "files_added",
        Fact::SkillUsed(_) => "skill_used",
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
    }
}

pub(super) struct EventStream(Response);

impl IntoResponse for EventStream {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Reply for EventStream {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let data = json!({
            "type": "string",
            "contentMediaType": "application/json",
            "contentSchema": schemas.subschema_for::<RunEvent<'_>>(),
        });
        let event = json!({"type": "object", "properties": {"data": data}});
        json!({
            "200": {
                "description": "All events so far, followed by each new event until the run ends.",
                "content": {"text/event-stream": {"schema": event}},
            },
            "204": {"description": "The run has ended, and has no event after `Last-Event-ID`."},
        })
    }
}

pub(super) async fn follow(request: ApiRequest) -> Result<EventStream, ApiError> {
    let run = request.run_id().await?;
    let history = request.services().history();
    let mut reader = LogReader {
        last_event_id: last_event_id(&request.parts.headers)?,
        changes: history.subscribe(&run).await,
        served: request.state.watch_served(),
        headers: request.parts.headers,
        history,
        run,
        commits_read: 0,
        events_read: 0,
        has_ended: false,
    };

    // Only this status keeps a browser's `EventSource` from coming back for ever.
    let past = reader.read_new_events().await?;
    if past.is_empty() && reader.has_ended {
        return Ok(EventStream(StatusCode::NO_CONTENT.into_response()));
    }

    let closing = request.state.tasks.closing().clone().cancelled_owned();
    let later = stream::unfold(reader, LogReader::wait_for_events)
        .take_until(closing)
        .flat_map(stream::iter);
    let events = stream::iter(past).chain(later).map(Ok::<_, Infallible>);
    Ok(EventStream(
        Sse::new(events)
            .keep_alive(KeepAlive::default())
            .into_response(),
    ))
}

fn last_event_id(headers: &HeaderMap) -> Result<u64, ApiError> {
    let Some(value) = headers.get("last-event-id") else {
        return Ok(0);
    };
    let number = value.to_str().ok().and_then(|text| text.parse().ok());
    number.ok_or_else(|| ApiError::bad_request("`Last-Event-ID` is not an event number"))
}

/// Reads a run's log bit by bit, for one client.
struct LogReader {
    history: History,
    run: RunId,
    changes: Changes,
    served: watch::Receiver<Arc<Served>>,
    /// The request's headers. Their token may be revoked while the stream is open.
    headers: HeaderMap,
    /// The client has the events up to this number already.
    last_event_id: u64,
    commits_read: u32,
    events_read: u64,
    has_ended: bool,
}

impl LogReader {
    /// Returns the next events. After an error it ends the stream, and the client reconnects.
    async fn wait_for_events(mut self) -> Option<(Vec<sse::Event>, Self)> {
        while !self.has_ended {
            tokio::select! {
                () = self.changes.changed() => {}
                Ok(()) = self.served.changed() => {}
            }

            let events = self.read_new_events().await.ok()?;
            if !self.may_still_read() {
                return None;
            }
            if !events.is_empty() {
                return Some((events, self));
            }
        }
        None
    }

    async fn read_new_events(&mut self) -> Result<Vec<sse::Event>> {
        // The status is read first, so that the last commit is not missed.
        self.has_ended = self.history.status(&self.run).await?.has_ended();
        let commits = self.history.commits(&self.run, self.commits_read).await?;
        self.commits_read += commits.len() as u32;

        let mut events = Vec::new();
        for event in commits.iter().flatten() {
            self.events_read += 1;
            let number = self.events_read;
            if number > self.last_event_id
                && let Ok(encoded) = sse::Event::default().json_data(RunEvent::new(number, event))
            {
                events.push(encoded.id(number.to_string()));
            }
        }
        Ok(events)
    }

    fn may_still_read(&self) -> bool {
        let identity = self.served.borrow().tokens.identify_bearer(&self.headers);
        identity.is_some_and(|identity| identity.has(Right::Read))
    }
}
