//! Content digests, which name a JSON value by its hash.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Number, Value};
use sha2::{Digest as _, Sha256};

/// Stored digests depend on the encoding below. To change it, add a second version.
const ENCODING: &[u8] = b"stipule-digest-1";
const SHORT_LENGTH: usize = 12;

/// The SHA-256 of a value, whatever the order of its keys.
#[derive(Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Digest(String);

impl Digest {
    /// Computes the digest of a value.
    pub fn of(value: &Value) -> Self {
        let mut hasher = Sha256::new_with_prefix(ENCODING);
        encode(value, &mut hasher);
        Self(hex::encode(hasher.finalize()))
    }

    /// Computes the digest of a file's bytes, which is their plain SHA-256.
    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self(hex::encode(Sha256::digest(bytes)))
    }

    /// Returns the digest as 64 hex digits.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the first digits, which are enough for a person to tell two digests apart.
    pub fn short(&self) -> &str {
        self.0.get(..SHORT_LENGTH).unwrap_or(&self.0)
    }
}

impl std::borrow::Borrow<str> for Digest {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Hashes a value as a tag byte and its content. Whatever has no fixed size starts with its length,
/// so that no two values have the same encoding.
fn encode(value: &Value, hasher: &mut Sha256) {
    match value {
        Value::Null => hasher.update(b"n"),
        Value::Bool(true) => hasher.update(b"t"),
        Value::Bool(false) => hasher.update(b"f"),
        Value::Number(number) => encode_number(number, hasher),
        Value::String(text) => encode_text(text, hasher),
        Value::Array(items) => {
            encode_header(b'l', items.len(), hasher);
            for item in items {
                encode(item, hasher);
            }
        }
        Value::Object(map) => {
            encode_header(b'm', map.len(), hasher);
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            for (key, value) in entries {
                encode_text(key, hasher);
                encode(value, hasher);
            }
        }
    }
}

fn encode_number(number: &Number, hasher: &mut Sha256) {
    if let Some(integer) = number.as_i128() {
        hasher.update(b"i");
        hasher.update(integer.to_be_bytes());
    } else {
        hasher.update(b"d");
        hasher.update(number.as_f64().unwrap_or_default().to_be_bytes());
    }
}

fn encode_text(text: &str, hasher: &mut Sha256) {
    encode_header(b's', text.len(), hasher);
    hasher.update(text);
}

fn encode_header(tag: u8, length: usize, hasher: &mut Sha256) {
    hasher.update([tag]);
    hasher.update((length as u64).to_be_bytes());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_encoding_is_fixed() {
        let digest = Digest::of(&json!({"b": [1, 2.5, null], "a": "é", "c": true}));
        assert_eq!(
            digest.as_str(),
            "4328997d573afeb007270f9f941bbcc775bf01077967a385d70750b8c4817c76"
        );
    }

    #[test]
    fn key_order_is_ignored_but_structure_is_not() {
        assert_eq!(
            Digest::of(&json!({"a": 1, "b": 2})),
            Digest::of(&json!({"b": 2, "a": 1}))
        );
        assert_ne!(
            Digest::of(&json!(["ab", "c"])),
            Digest::of(&json!(["a", "bc"]))
        );
        assert_ne!(Digest::of(&json!([[1], 2])), Digest::of(&json!([[1, 2]])));
    }
}
