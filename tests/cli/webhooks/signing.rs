//! Signs requests as the senders of each scheme do.

use std::time::{SystemTime, UNIX_EPOCH};

use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::Method;
use reqwest::blocking::RequestBuilder;

use super::SECRET;
use crate::serving::{ApiServer, Response, send};

/// A request to a webhook, before it is signed.
#[derive(Clone)]
pub(crate) struct Hook {
    /// The name of the trigger.
    pub name: &'static str,
    pub scheme: &'static str,
    pub secret: &'static str,
    /// The id, for the schemes that send one in a header.
    pub id: String,
    /// The time of the signature, in Unix seconds.
    pub time: u64,
    pub body: Vec<u8>,
}

impl Hook {
    /// Prepares a valid request to the trigger that is named after its scheme.
    pub(crate) fn new(scheme: &'static str, id: &str, body: impl AsRef<[u8]>) -> Self {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap();
        Self {
            name: scheme,
            scheme,
            secret: SECRET,
            id: id.to_owned(),
            time: now.as_secs(),
            body: body.as_ref().to_vec(),
        }
    }

    /// Signs the request and sends it.
    pub(crate) fn send(&self, server: &ApiServer) -> Response {
        send(self.request(server))
    }

    /// Signs the request.
    pub(crate) fn request(&self, server: &ApiServer) -> RequestBuilder {
        let Self { id, time, .. } = self;
        let path = format!("/hooks/{}", self.name);
        let request = server.request(Method::POST, &path).body(self.body.clone());
        let hex_of = |prefix: &str| hex::encode(sign(self.secret.as_bytes(), prefix, &self.body));

        match self.scheme {
            "standard" => {
                let signature = standard_signature(self.secret, id, *time, &self.body);
                request
                    .header("webhook-id", id)
                    .header("webhook-timestamp", *time)
                    .header("webhook-signature", signature)
            }
            "github" => request
                .header("x-github-delivery", id)
                .header("x-hub-signature-256", format!("sha256={}", hex_of(""))),
            "stripe" => {
                let signature = hex_of(&format!("{time}."));
                request.header("stripe-signature", format!("t={time},v1={signature}"))
            }
            "slack" => {
                let signature = hex_of(&format!("v0:{time}:"));
                request
                    .header("x-slack-request-timestamp", *time)
                    .header("x-slack-signature", format!("v0={signature}"))
            }
            _ => request
                .bearer_auth(self.secret)
                .header("idempotency-key", id),
        }
    }
}

/// Returns the value of `webhook-signature` for a secret that starts with `whsec_`.
pub(crate) fn standard_signature(secret: &str, id: &str, time: u64, body: &[u8]) -> String {
    let key = STANDARD.decode(&secret["whsec_".len()..]).unwrap();
    let signature = sign(&key, &format!("{id}.{time}."), body);
    format!("v1,{}", STANDARD.encode(signature))
}

fn sign(key: &[u8], prefix: &str, body: &[u8]) -> hmac::Tag {
    let key = hmac::Key::new(hmac::HMAC_SHA256, key);
    hmac::sign(&key, &[prefix.as_bytes(), body].concat())
}
