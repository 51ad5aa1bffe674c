//! Says what an authentic request is, and which id its redeliveries share.

use aws_lc_rs::digest;
use reqwest::header::HeaderMap;
use serde_json::{Map, Value};

use crate::headers::{self, IDEMPOTENCY_KEY};
use crate::scheme::Scheme;

/// A longer id is replaced by its digest, since the store indexes ids.
const MAX_ID_BYTES: usize = 200;

/// What an authentic request is.
#[derive(Debug, PartialEq, Eq)]
pub enum Received {
    /// The request reports something that has happened.
    Delivery(Delivery),
    /// The sender only tests whether the address answers.
    Ping,
    /// Slack tests the address, and wants this text back.
    Challenge(String),
}

/// What a sender has reported.
#[derive(Debug, PartialEq, Eq)]
pub struct Delivery {
    /// The id that its redeliveries share. Only a sender with a token may give none.
    pub id: Option<String>,
    /// The parsed body.
    pub body: Value,
    /// The headers that hold no credential, by their names in lower case.
    pub headers: Map<String, Value>,
}

/// Returns what a request is, if it only tests the address.
pub(crate) fn as_handshake(scheme: Scheme, headers: &HeaderMap, body: &Value) -> Option<Received> {
    match scheme {
        Scheme::GitHub => {
            // The header is not signed, so a ping under another event's name is still a ping.
            let is_named_ping = headers::optional(headers, "x-github-event") == Some("ping");
            let has_ping_body = body.get("zen").is_some() && body.get("hook_id").is_some();
            (is_named_ping || has_ping_body).then_some(Received::Ping)
        }
        Scheme::Slack if body["type"] == "url_verification" => {
            let challenge = body["challenge"].as_str().unwrap_or_default();
            Some(Received::Challenge(challenge.to_owned()))
        }
        Scheme::Slack if body["ssl_check"] == "1" => Some(Received::Ping),
        _ => None,
    }
}

/// Returns the id that the sender has given a delivery, if it has given one.
pub(crate) fn stated_id(scheme: Scheme, headers: &HeaderMap, body: &Value) -> Option<String> {
    let id = match scheme {
        Scheme::Standard => {
            headers::optional(headers, "webhook-id").or(headers::optional(headers, "svix-id"))
        }
        // This id is not signed. But honest deliveries can have equal bodies, so knowing them by
        // what is signed would lose one.
        Scheme::GitHub => headers::optional(headers, "x-github-delivery"),
        Scheme::Stripe => body["id"].as_str(),
        Scheme::Slack => body["event_id"].as_str(),
        Scheme::Token => {
            headers::optional(headers, IDEMPOTENCY_KEY).or(headers::optional(headers, "webhook-id"))
        }
    }?;

    if id.is_empty() {
        return None;
    }
    if id.len() > MAX_ID_BYTES || id.contains(char::is_control) {
        return Some(digest_id(id, b""));
    }
    Some(id.to_owned())
}

/// Returns an id that is the digest of `prefix` followed by `body`.
pub(crate) fn digest_id(prefix: &str, body: &[u8]) -> String {
    let mut context = digest::Context::new(&digest::SHA256);
    context.update(prefix.as_bytes());
    context.update(body);
    format!("sha256:{}", hex::encode(context.finish()))
}
