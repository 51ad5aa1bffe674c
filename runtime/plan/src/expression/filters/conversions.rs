//! The filters that convert one value: `from_json`, `text`, `b64encode` and `sha256`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_source::json;

use super::Invocation;
use crate::expression::EvalError;

pub(super) fn from_json(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let text = call.text().trim_start_matches('\u{feff}');
    call.charge(text.len())?;
    json::parse(text)
        .map_err(|error| EvalError::Value(format!("the text {}: {error}", error.summary())))
}

pub(super) fn text(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let text = call.scope.file_text(&file_of(call)?)?;
    Ok(text.into())
}

pub(super) fn b64encode(call: &Invocation<'_>) -> Result<Value, EvalError> {
    Ok(STANDARD.encode(call.text()).into())
}

/// A file gives the hash of its bytes, which its value holds already.
pub(super) fn sha256(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let digest = match call.subject {
        Value::String(text) => {
            call.charge(text.len())?;
            Digest::of_bytes(text.as_bytes())
        }
        _ => file_of(call)?.digest,
    };
    Ok(digest.as_str().into())
}

fn file_of(call: &Invocation<'_>) -> Result<FileRef, EvalError> {
    if let Some(file) = FileRef::of(call.subject)
        && is_sha256(file.digest.as_str())
    {
        return Ok(file);
    }
    let message = format!("expected a file, found {}", json::brief(call.subject));
    Err(EvalError::Type(message))
}

fn is_sha256(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}
