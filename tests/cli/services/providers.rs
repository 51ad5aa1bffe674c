//! How the providers of models differ, what they charge, and where their keys come from.

mod clouds;
mod dialects;
mod finish_reasons;
mod keys;
mod prices;
mod wire_formats;

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::gateways::wire::Wire;

const CLAUDE: Wire = Wire::whole("anthropic");
const GEMINI: Wire = Wire::whole("gemini");
const OPENAI: Wire = Wire::whole("openai");

/// Returns the same provider with streaming turned on.
fn streaming(wire: Wire) -> Wire {
    Wire::streamed(wire.provider)
}

fn ok(body: Value) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(body)
}

fn error(status: u16, error: Value) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": error}))
}

fn bad_request(message: &str) -> ResponseTemplate {
    error(
        400,
        json!({"type": "invalid_request_error", "message": message}),
    )
}
