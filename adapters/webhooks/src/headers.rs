//! Reads a request's headers, and chooses those that a trigger may see.

use reqwest::header::HeaderMap;
use serde_json::{Map, Value};
use stipule_support::Redactor;

use crate::refusal::Refusal;

/// A header whose name has one of these in it may hold a credential, of the sender or of a proxy.
const CREDENTIAL_MARKS: [&str; 16] = [
    "access-client",
    "assertion",
    "auth",
    "bypass",
    "cert",
    "cookie",
    "credential",
    "hmac",
    "jwt",
    "key",
    "oidc",
    "passw",
    "secret",
    "session",
    "signature",
    "token",
];
/// Despite their names, these hold a delivery's id and the name of Bitbucket's event.
const HARMLESS_NAMES: [&str; 2] = [IDEMPOTENCY_KEY, "x-event-key"];
pub(crate) const IDEMPOTENCY_KEY: &str = "idempotency-key";

/// Returns the text of a header, unless it is absent or empty.
pub(crate) fn optional<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    let text = str::from_utf8(headers.get(name)?.as_bytes()).ok()?.trim();
    if text.is_empty() { None } else { Some(text) }
}

/// Returns the text of a header that the scheme needs.
pub(crate) fn required<'a>(headers: &'a HeaderMap, name: &str) -> Result<&'a str, Refusal> {
    optional(headers, name).ok_or_else(|| Refusal::MissingHeader(name.to_owned()))
}

/// Returns the headers that hold no credential, by their names in lower case. The values of a
/// repeated header are joined with commas.
pub(crate) fn without_credentials(
    headers: &HeaderMap,
    token_header: Option<&str>,
    secrets: &Redactor,
) -> Map<String, Value> {
    let mut kept = Map::new();
    for name in headers.keys() {
        if may_hold_credential(name.as_str()) || token_header == Some(name.as_str()) {
            continue;
        }

        let mut values = Vec::new();
        for value in headers.get_all(name) {
            values.push(String::from_utf8_lossy(value.as_bytes()));
        }
        let text = secrets.redact(&values.join(", "));
        kept.insert(name.as_str().to_owned(), text.into());
    }
    kept
}

/// Returns whether the header with this name, in lower case, is kept from every trigger.
pub fn may_hold_credential(name: &str) -> bool {
    if HARMLESS_NAMES.contains(&name) {
        return false;
    }
    name.ends_with("-sig") || CREDENTIAL_MARKS.iter().any(|mark| name.contains(mark))
}
