//! Names for content.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest as _, Sha256};

/// Stored digests depend on the encoding below. To change it, add a second version.
const ENCODING: &[u8] = b"stipule-digest-1";

/// The SHA-256 of a value, whatever the order of its keys.
#[derive(Clone, PartialEq, Eq, Hash, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Digest(String);

impl Digest {
    pub fn of(value: &Value) -> Self {
        let mut hasher = Sha256::new_with_prefix(ENCODING);
        encode(value, &mut hasher);
        Self(hex::encode(hasher.finalize()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Enough of it for a person to tell two apart.
    pub fn short(&self) -> &str {
        self.0.get(..12).unwrap_or(&self.0)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

fn encode(value: &Value, hasher: &mut Sha256) {
    match value {
        Value::Null => hasher.update(b"n"),
        Value::Bool(true) => hasher.update(b"t"),
        Value::Bool(false) => hasher.update(b"f"),
        Value::Number(number) => match number.as_i128() {
            Some(integer) => tagged(b'i', &integer.to_be_bytes(), hasher),
            None => tagged(
                b'd',
                &number.as_f64().unwrap_or_default().to_be_bytes(),
                hasher,
            ),
        },
        Value::String(text) => encode_text(text, hasher),
        Value::Array(items) => {
            tagged(b'l', &(items.len() as u64).to_be_bytes(), hasher);
            items.iter().for_each(|item| encode(item, hasher));
        }
        Value::Object(map) => {
            tagged(b'm', &(map.len() as u64).to_be_bytes(), hasher);
            let mut entries: Vec<_> = map.iter().collect();
            entries.sort_unstable_by_key(|(key, _)| *key);
            for (key, value) in entries {
                encode_text(key, hasher);
                encode(value, hasher);
            }
        }
    }
}

fn encode_text(text: &str, hasher: &mut Sha256) {
    tagged(b's', &(text.len() as u64).to_be_bytes(), hasher);
    hasher.update(text);
}

fn tagged(tag: u8, bytes: &[u8], hasher: &mut Sha256) {
    hasher.update([tag]);
    hasher.update(bytes);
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
