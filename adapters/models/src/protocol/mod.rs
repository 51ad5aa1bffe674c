//! Translates to and from the providers' wire formats. Each is pure: JSON in, JSON out.

mod chat_completions;
mod common;
mod content;
pub(crate) mod fields;
mod finish_reason;
mod gemini;
mod messages;
mod responses;
mod usage;

use serde_json::Value;
use stipule_engine::gateway::{GatewayError, Reply, Request};

pub(crate) use self::common::{GENERATED_ID_PREFIX, native_turn};
pub(crate) use self::messages::{ANTHROPIC_VERSION_HEADER, anthropic_version};
use crate::settings::{Api, RemoteSettings};

/// One provider's wire format.
pub(crate) trait Protocol: Sync {
    /// Returns the path segments that follow `base_url` in a request for a turn.
    fn operation_path(&self, settings: &RemoteSettings) -> Vec<String>;

    /// Returns the body of a request for a turn.
    fn request_body(&self, request: &Request, settings: &RemoteSettings) -> Value;

    /// Adds a stream's event to `response`, which ends up as the body that a plain request would
    /// have got. Returns the answer's new text.
    fn fold_event(&self, response: &mut Value, event: Value) -> String;

    /// Returns whether the events that have been folded so far include the end of the answer.
    fn is_finished(&self, response: &Value) -> bool;

    /// Turns the body of a response into a reply.
    fn parse_reply(
        &self,
        response: &Value,
        settings: &RemoteSettings,
    ) -> Result<Reply, GatewayError>;

    /// Puts the parts of a turn that came before a pause in front of those in `response`.
    fn prepend_paused(&self, _response: &mut Value, _earlier: &[Value]) {}
}

/// Returns the protocol that an API speaks.
pub(crate) fn for_api(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Responses => &responses::Responses,
        Api::ChatCompletions => &chat_completions::ChatCompletions,
        Api::Messages => &messages::Messages,
        Api::Gemini => &gemini::Gemini,
    }
}
