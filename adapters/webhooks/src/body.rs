//! Parses the body of a webhook, which is JSON or a form.

use percent_encoding::percent_decode_str;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value};
use stipule_source::json;

use crate::headers;
use crate::refusal::Refusal;
use crate::scheme::Scheme;

const FORM_TYPE: &str = "application/x-www-form-urlencoded";

/// Parses a body. An empty one is an empty object.
pub(crate) fn parse(scheme: Scheme, headers: &HeaderMap, body: &[u8]) -> Result<Value, Refusal> {
    let Ok(text) = str::from_utf8(body) else {
        return Err(malformed("the body is not UTF-8 text"));
    };
    let text = text.trim_start_matches('\u{feff}').trim_ascii();
    if text.is_empty() {
        return Ok(Value::Object(Map::new()));
    }

    // `curl -d` and Python's `urllib` call every body a form, unless they are told otherwise.
    if !is_labelled_as_form(headers) || text.starts_with(['{', '[']) {
        return parse_json("the body", text);
    }

    let form = parse_form(text)?;
    if matches!(scheme, Scheme::GitHub | Scheme::Slack)
        && let Some(Value::String(payload)) = form.get("payload")
    {
        return parse_json("the form's `payload`", payload);
    }
    Ok(Value::Object(form))
}

fn is_labelled_as_form(headers: &HeaderMap) -> bool {
    let content_type = headers::optional(headers, "content-type").unwrap_or_default();
    let media_type = content_type.split(';').next().unwrap_or_default();
    media_type.trim().eq_ignore_ascii_case(FORM_TYPE)
}

/// A sender cannot be asked to spell a value differently, so one odd value does not lose the rest.
fn parse_json(what: &str, text: &str) -> Result<Value, Refusal> {
    json::parse(text).map_err(|error| malformed(format!("{what} {}: {error}", error.summary())))
}

/// Parses a form into an object of strings. A repeated field becomes a list.
fn parse_form(text: &str) -> Result<Map<String, Value>, Refusal> {
    if !text.contains('=') {
        return Err(malformed(
            "the body is neither JSON nor a form of `NAME=VALUE` fields",
        ));
    }

    let mut form = Map::new();
    for field in text.split('&') {
        if field.is_empty() {
            continue;
        }
        let (name, value) = field.split_once('=').unwrap_or((field, ""));
        let name = decode_field(name)?;
        let value = Value::String(decode_field(value)?);

        match form.get_mut(&name) {
            Some(Value::Array(values)) => values.push(value),
            Some(first) => *first = Value::Array(vec![first.take(), value]),
            None => _ = form.insert(name, value),
        }
    }
    Ok(form)
}

/// The usual parsers of forms replace the bytes that are not UTF-8, and so lose text unnoticed.
fn decode_field(encoded: &str) -> Result<String, Refusal> {
    let with_spaces = encoded.replace('+', " ");
    match percent_decode_str(&with_spaces).decode_utf8() {
        Ok(text) => Ok(text.into_owned()),
        Err(_) => Err(malformed("a field of the form is not UTF-8 text")),
    }
}

fn malformed(message: impl Into<String>) -> Refusal {
    Refusal::MalformedBody(message.into())
}
