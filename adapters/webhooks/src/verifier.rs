//! Checks that a request comes from a holder of the webhook's secret.

mod signatures;
#[cfg(test)]
mod tests;

use std::time::{SystemTime, UNIX_EPOCH};

use reqwest::header::HeaderMap;
use serde_json::Value;
use stipule_support::Redactor;

use self::signatures::Signed;
use crate::delivery::{self, Delivery, Received};
use crate::key::{Key, decode_base64};
use crate::refusal::Refusal;
use crate::scheme::Scheme;
use crate::{body, headers};

/// How far a signed time may be from this machine's clock, in either direction.
const TOLERANCE_SECONDS: u64 = 300;
/// A shorter secret could be an ordinary word of a body, which redacting would damage.
const MIN_REDACTED_SECRET_BYTES: usize = 16;
const AUTHORIZATION: &str = "authorization";

/// Verifies and reads the requests of one webhook.
pub struct Verifier {
    scheme: Scheme,
    keys: Vec<Key>,
    token_header: Option<String>,
}

impl Verifier {
    /// Makes a verifier that accepts each of `keys`, so that a key can be replaced without a gap.
    pub fn new(scheme: Scheme, keys: Vec<Key>) -> Self {
        Self {
            scheme,
            keys,
            token_header: None,
        }
    }

    /// Reads the token from this header, and not from `Authorization`.
    pub fn with_token_header(mut self, name: &str) -> Self {
        self.token_header = Some(name.to_ascii_lowercase());
        self
    }

    /// Verifies a request on the exact bytes of its body, and only then parses that body.
    pub fn receive(
        &self,
        headers: &HeaderMap,
        raw_body: &[u8],
        now: SystemTime,
    ) -> Result<Received, Refusal> {
        let signed = Signed::read(self.scheme, headers)?;
        match &signed {
            Some(signed) => self.check_signature(signed, raw_body, now)?,
            None => self.check_token(headers)?,
        }

        let body = body::parse(self.scheme, headers, raw_body)?;
        if let Some(handshake) = delivery::as_handshake(self.scheme, headers, &body) {
            return Ok(handshake);
        }

        // Without an id, a request is known by all that is signed.
        let mut id = delivery::stated_id(self.scheme, headers, &body);
        if id.is_none()
            && let Some(signed) = &signed
        {
            id = Some(delivery::digest_id(&signed.prefix, raw_body));
        }

        let secrets = self.redactor();
        let token_header = self.token_header.as_deref();
        Ok(Received::Delivery(Delivery {
            id,
            body: secrets.redact_value(self.without_slack_token(body)),
            headers: headers::without_credentials(headers, token_header, &secrets),
        }))
    }

    fn check_signature(
        &self,
        signed: &Signed,
        body: &[u8],
        now: SystemTime,
    ) -> Result<(), Refusal> {
        let has_signed = |key: &Key| key.has_signed(&signed.prefix, body, &signed.signatures);
        if !self.keys.iter().any(has_signed) {
            return Err(Refusal::WrongSignature);
        }

        match signed.time {
            Some(time) => check_time(time, now),
            None => Ok(()),
        }
    }

    fn check_token(&self, headers: &HeaderMap) -> Result<(), Refusal> {
        let name = self.token_header.as_deref().unwrap_or(AUTHORIZATION);
        let value = headers::required(headers, name)?;
        let token = if name == AUTHORIZATION {
            token_of_authorization(value)
        } else {
            value.as_bytes().to_vec()
        };

        if self.keys.iter().any(|key| key.is_token(&token)) {
            Ok(())
        } else {
            Err(Refusal::WrongToken)
        }
    }

    /// Slack puts its older credential, the verification token, into every body.
    fn without_slack_token(&self, mut body: Value) -> Value {
        if self.scheme == Scheme::Slack
            && let Some(fields) = body.as_object_mut()
        {
            fields.shift_remove("token");
        }
        body
    }

    /// Some senders repeat their token in the body, or in a header of their own.
    fn redactor(&self) -> Redactor {
        let redactor = Redactor::default();
        for key in &self.keys {
            if key.secret().len() >= MIN_REDACTED_SECRET_BYTES {
                redactor.add(key.secret());
            }
        }
        redactor
    }
}

fn check_time(time: u64, now: SystemTime) -> Result<(), Refusal> {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let seconds = now.abs_diff(time);
    let limit = TOLERANCE_SECONDS;

    if seconds <= limit {
        Ok(())
    } else if time < now {
        Err(Refusal::TooOld { seconds, limit })
    } else {
        Err(Refusal::TooNew { seconds, limit })
    }
}

/// Returns a bearer token, the password of basic authentication, or else the whole value.
fn token_of_authorization(value: &str) -> Vec<u8> {
    let (method, credentials) = value.split_once(' ').unwrap_or_default();
    let credentials = credentials.trim();

    if method.eq_ignore_ascii_case("bearer") {
        return credentials.as_bytes().to_vec();
    }
    if method.eq_ignore_ascii_case("basic")
        && let Some(pair) = decode_base64(credentials)
        && let Some(colon) = pair.iter().position(|&byte| byte == b':')
    {
        return pair[colon + 1..].to_vec();
    }
    value.as_bytes().to_vec()
}
