//! Prepares a server's messages for the MCP library's parser, which is stricter than ours.

use rmcp::model::ServerJsonRpcMessage;
use stipule_source::json;

use crate::text::{Charset, replace_surrogates};

/// Replaces lone surrogates, and keeps long integers exact.
pub(super) fn repair(mut message: Vec<u8>) -> String {
    replace_surrogates(&mut message);
    json::repair(&Charset::utf8().decode_lossy(&message)).into_owned()
}

/// Says what is wrong with a text that is meant as a response, but that the library would skip.
///
/// Any other text gives `None`, since many servers log to their standard output.
pub(super) fn describe_unreadable(text: &str) -> Option<String> {
    let looks_like_response = text.trim_start().starts_with('{')
        && text.contains("\"jsonrpc\"")
        && text.contains("\"id\"")
        && (text.contains("\"result\"") || text.contains("\"error\""));
    if !looks_like_response || serde_json::from_str::<ServerJsonRpcMessage>(text).is_ok() {
        return None;
    }

    match json::parse(text) {
        // This is a request, a notification, or a log record that quotes a message.
        Ok(message) if message.get("jsonrpc").is_none() || message.get("method").is_some() => None,
        Ok(_) => Some("its response is not JSON-RPC".to_owned()),
        Err(error) if text.contains("NaN") || text.contains("Infinity") => Some(format!(
            "its response is not JSON ({error}); JSON has no `NaN` or `Infinity`, so the tool must \
             send null or text"
        )),
        Err(error) => Some(format!("its response is not JSON ({error})")),
    }
}
