//! Taking an external event, and waking the runs that wait for it.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use schemars::{JsonSchema, SchemaGenerator};
use serde::Deserialize;
use serde_json::{Value, json};
use stipule_service::{NewEvent, SentEvent};
use stipule_workspace::Error;

use super::openapi::{Reply, describe_response};
use super::request::{ApiRequest, Nothing};
use crate::error::ApiError;
use crate::upkeep::wake_runs;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "NewEvent")]
pub(super) struct EventBody {
    /// The name that a `wait` step gives as its `event`.
    event: String,
    /// What the event is about, such as the id of a ticket. A number and its text are one key.
    #[schemars(extend("type" = ["string", "number"]))]
    key: Value,
    /// The output of each step that takes the event.
    #[serde(default)]
    data: Value,
    /// Sending the same name, key and id again has no effect. A number and its text are one id.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    id: Option<Value>,
}

/// An event that is stored. The runs that it has woken go on in the background.
pub(super) struct EventResponse(SentEvent);

impl IntoResponse for EventResponse {
    fn into_response(self) -> Response {
        (StatusCode::ACCEPTED, Json(self.0)).into_response()
    }
}

impl Reply for EventResponse {
    fn describe(schemas: &mut SchemaGenerator) -> Value {
        let stored = "The event is stored, and the woken runs continue in the background.";
        json!({"202": describe_response::<SentEvent>(stored, schemas)})
    }
}

pub(super) async fn send(
    request: ApiRequest<Nothing, EventBody>,
) -> Result<EventResponse, ApiError> {
    let events = request.services().events().await?;
    let caller = request.identity.caller();
    let body = request.body;
    let event = NewEvent {
        name: body.event,
        key: body.key,
        id: body.id.map(id_text).transpose()?,
        data: body.data,
    };

    let state = Arc::clone(&request.state);
    let send_and_wake = async move {
        let sent = events.send(event, &caller).await?;
        state.metrics.record_event(&sent);
        wake_runs(&state, &sent.woken);
        Ok(sent)
    };
    let sent = request.state.tasks.run_detached(send_and_wake).await?;
    Ok(EventResponse(sent))
}

fn id_text(id: Value) -> Result<String, Error> {
    match id {
        Value::String(text) => Ok(text),
        Value::Number(number) => Ok(number.to_string()),
        _ => Err(Error::invalid_input(
            "the event's id must be a string or a number",
        )),
    }
}
