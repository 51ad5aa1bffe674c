//! Preparing a server's messages for the MCP library's parser, which is stricter than ours.

use rmcp::model::ServerJsonRpcMessage;
use stipule_contracts::json;

use crate::Charset;
use crate::text::replace_surrogates;

/// Replaces lone surrogates, and keeps long integers exact.
pub(super) fn repaired(mut message: Vec<u8>) -> String {
    replace_surrogates(&mut message);
    json::repair(&Charset::utf8().decode_lossy(&message)).into_owned()
}

/// Says what is wrong with a text that is meant as an answer, but that the library would skip.
///
/// Other text is no concern, since many servers log to their standard output.
pub(super) fn unreadable_answer(text: &str) -> Option<String> {
    let is_answer = text.trim_start().starts_with('{')
        && text.contains("\"jsonrpc\"")
        && text.contains("\"id\"")
        && (text.contains("\"result\"") || text.contains("\"error\""));
    if !is_answer || serde_json::from_str::<ServerJsonRpcMessage>(text).is_ok() {
        return None;
    }

    match json::parse(text) {
        // This is a request, a notification, or a log record that quotes a message.
        Ok(message) if message.get("jsonrpc").is_none() || message.get("method").is_some() => None,
        Ok(_) => Some("its answer is not a JSON-RPC response".to_owned()),
        Err(error) if text.contains("NaN") || text.contains("Infinity") => Some(format!(
            "its answer is not JSON ({error}); JSON has no `NaN` or `Infinity`, so the tool must send null or text"
        )),
        Err(error) => Some(format!("its answer is not JSON ({error})")),
    }
}
