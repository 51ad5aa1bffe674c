//! The providers that differ, their prices and their keys.

mod clouds;
mod dialects;
mod endings;
mod keys;
mod prices;
mod wire_habits;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::gateways::wire::Wire;

const CLAUDE: Wire = Wire {
    provider: "anthropic",
    streams: false,
};

fn error(status: u16, error: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": error}))
}

fn bad_request(message: &str) -> ResponseTemplate {
    error(
        400,
        json!({"type": "invalid_request_error", "message": message}),
    )
}

fn answer_with_usage(usage: Value) -> ResponseTemplate {
    let choice = json!({"message": {"content": crate::gateways::OK}, "finish_reason": "stop"});
    ResponseTemplate::new(200).set_body_json(json!({"choices": [choice], "usage": usage}))
}
