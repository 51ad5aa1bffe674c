//! Turns a secret into the key that a scheme signs with.

use aws_lc_rs::{constant_time, hmac};
use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use secrecy::{ExposeSecret, SecretString};

use crate::scheme::Scheme;

const STANDARD_PREFIX: &str = "whsec_";

/// A secret that signs or verifies requests.
pub struct Key {
    secret: SecretString,
    hmac: hmac::Key,
}

/// Why a secret cannot be used. The messages never quote it.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KeyError {
    /// Anybody could sign with an empty key.
    #[error("it is empty")]
    Empty,
    /// Standard Webhooks decodes its secrets.
    #[error("a Standard Webhooks secret is `whsec_` followed by base64")]
    NotBase64,
}

impl Key {
    /// Reads a secret in the form that the senders of `scheme` show it in.
    pub fn new(scheme: Scheme, secret: &str) -> Result<Self, KeyError> {
        let bytes = if scheme == Scheme::Standard {
            let encoded = secret.strip_prefix(STANDARD_PREFIX).unwrap_or(secret);
            decode_base64(encoded).ok_or(KeyError::NotBase64)?
        } else {
            secret.as_bytes().to_vec()
        };
        if bytes.is_empty() {
            return Err(KeyError::Empty);
        }

        Ok(Self {
            secret: secret.into(),
            hmac: hmac::Key::new(hmac::HMAC_SHA256, &bytes),
        })
    }

    /// Returns the HMAC-SHA256 of `prefix` followed by `body`.
    pub(crate) fn sign(&self, prefix: &str, body: &[u8]) -> hmac::Tag {
        let mut context = hmac::Context::with_key(&self.hmac);
        context.update(prefix.as_bytes());
        context.update(body);
        context.sign()
    }

    /// Returns whether this key made one of `signatures`. Each is compared in constant time.
    pub(crate) fn has_signed(&self, prefix: &str, body: &[u8], signatures: &[Vec<u8>]) -> bool {
        let expected = self.sign(prefix, body);
        signatures.iter().any(|signature| {
            constant_time::verify_slices_are_equal(expected.as_ref(), signature).is_ok()
        })
    }

    /// Returns whether `token` is the secret itself.
    pub(crate) fn is_token(&self, token: &[u8]) -> bool {
        // Comparing the HMACs of the two keeps the secret's length from showing in the time taken.
        let expected = hmac::sign(&self.hmac, self.secret().as_bytes());
        hmac::verify(&self.hmac, token, expected.as_ref()).is_ok()
    }

    pub(crate) fn secret(&self) -> &str {
        self.secret.expose_secret()
    }
}

/// Decodes base64, with or without its padding.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()
}
