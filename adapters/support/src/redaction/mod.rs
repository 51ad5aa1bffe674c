//! Keeps secrets out of what models, capabilities and stores give back.
//!
//! The other side of a call may echo a secret in part, or in another encoding. `parts` says which
//! parts of a secret are secrets themselves, `search` finds them through the encodings in
//! `escapes`, and `sealed` wraps a whole adapter.

mod escapes;
mod parts;
mod sealed;
mod search;

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockWriteGuard};

use serde_json::Value;
use url::Url;

use self::search::Needles;

/// The text that stands in the place of a secret.
pub const REDACTED: &str = "[redacted]";

/// A shorter API key is a placeholder for a server that needs none, such as `ollama`.
const MIN_KEY_LENGTH: usize = 8;

/// Replaces secrets with [`REDACTED`], in time that is linear in the text.
///
/// Clones share their secrets, and a secret may be added while they are in use.
#[derive(Clone, Default)]
pub struct Redactor {
    needles: Arc<RwLock<Arc<Needles>>>,
}

/// A secret that is hidden until this is dropped.
pub struct TemporarySecret {
    redactor: Redactor,
    needles: Vec<String>,
}

impl Drop for TemporarySecret {
    fn drop(&mut self) {
        let mut needles = self.redactor.write_needles();
        Arc::make_mut(&mut needles).remove_temporary(&self.needles);
    }
}

impl Redactor {
    /// Hides a secret, and each part of it that is a credential by itself.
    pub fn add(&self, secret: &str) {
        self.hide(&parts::of_secret(secret));
    }

    /// Hides a secret that will be replaced by another, such as an access token.
    #[must_use]
    pub fn add_temporary(&self, secret: &str) -> TemporarySecret {
        let spellings = search::spellings(secret);
        let mut needles = self.write_needles();
        Arc::make_mut(&mut needles).add_temporary(&spellings);
        TemporarySecret {
            redactor: self.clone(),
            needles: spellings,
        }
    }

    /// Hides an API key, unless it is only a placeholder.
    pub fn add_key(&self, key: &str) {
        if key.len() >= MIN_KEY_LENGTH {
            self.add(key);
        }
    }

    /// Hides the credentials in an address that is otherwise public.
    pub fn add_credentials_of(&self, address: &Url) {
        self.hide(&parts::of_public_address(address));
    }

    /// Hides the value of an HTTP header, if it holds a credential.
    pub fn add_header(&self, name: &str, value: &str) {
        if parts::is_credential_header(name, value) {
            self.add_key(value);
        }
    }

    /// Hides all that `other` hides now, except for plain words and short numbers.
    ///
    /// This is for a party that was never given those secrets. If it writes `admin`, it means the
    /// word.
    pub fn add_distinctive(&self, other: &Self) {
        let mut needles = other.snapshot().to_vec();
        needles.retain(|needle| !parts::is_commonplace(needle));
        self.extend(needles);
    }

    /// Returns the text with every secret replaced.
    pub fn redact(&self, text: &str) -> String {
        replace(text, &self.snapshot().find(text))
    }

    /// Redacts the strings, keys and numbers of a JSON value.
    pub fn redact_value(&self, mut value: Value) -> Value {
        let needles = self.snapshot();
        if !needles.is_empty() {
            redact_in_place(&mut value, &needles);
        }
        value
    }

    /// Removes the start of a text that is still arriving from `pending`, and returns it redacted.
    /// An end that might grow into a secret stays in `pending`.
    pub fn redact_settled(&self, pending: &mut String) -> String {
        let needles = self.snapshot();
        let mut matches = needles.find(pending);
        let mut end = needles.settled_length(pending);

        let straddling = matches
            .iter()
            .find(|range| range.start < end && end < range.end);
        if let Some(range) = straddling {
            // A secret that keeps overlapping itself must not be held back, and searched again, for
            // ever.
            end = if range.len() > needles.max_encoded_length() {
                range.end
            } else {
                range.start
            };
        }
        matches.retain(|range| range.end <= end);

        replace(pending.drain(..end).as_str(), &matches)
    }

    /// Returns the needles as they are now, so that a search holds no lock.
    fn snapshot(&self) -> Arc<Needles> {
        Arc::clone(&self.needles.read().unwrap_or_else(PoisonError::into_inner))
    }

    fn write_needles(&self) -> RwLockWriteGuard<'_, Arc<Needles>> {
        self.needles.write().unwrap_or_else(PoisonError::into_inner)
    }

    fn hide(&self, parts: &[String]) {
        let spellings = parts.iter().flat_map(|part| search::spellings(part));
        self.extend(spellings.collect());
    }

    fn extend(&self, more: Vec<String>) {
        let mut needles = self.write_needles();
        if more.iter().any(|needle| !needles.is_permanent(needle)) {
            Arc::make_mut(&mut needles).extend(more);
        }
    }
}

fn redact_in_place(value: &mut Value, needles: &Needles) {
    match value {
        Value::String(text) => {
            let found = needles.find(text);
            if !found.is_empty() {
                *text = replace(text, &found);
            }
        }
        Value::Number(number) => {
            if needles.contains(&number.to_string()) {
                *value = REDACTED.into();
            }
        }
        Value::Array(items) => {
            for item in items {
                redact_in_place(item, needles);
            }
        }
        Value::Object(map) => {
            for (key, mut item) in std::mem::take(map) {
                redact_in_place(&mut item, needles);
                map.insert(replace(&key, &needles.find(&key)), item);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// Replaces each range with [`REDACTED`]. The ranges must be in order, and must not overlap.
fn replace(text: &str, ranges: &[Range<usize>]) -> String {
    let mut redacted = String::with_capacity(text.len());
    let mut copied = 0;
    for range in ranges {
        redacted.push_str(&text[copied..range.start]);
        redacted.push_str(REDACTED);
        copied = range.end;
    }
    redacted.push_str(&text[copied..]);
    redacted
}
