//! Finding a run that waits for an event's key, as the same number in another spelling.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_engine::event::Subject;
use stipule_engine::store::subject_digest;
use stipule_engine::{RunId, Store, Timestamp};

/// A store knows keys only by their digests, so the likely spellings are tried one by one. They
/// have up to this many zeros in front, or at the end.
const MAX_ZEROS: usize = 10;

/// A run that an event has not woken, although its key is the same number.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct NearMiss {
    /// The run that waits.
    pub run: RunId,
    /// The key, as that run spells it.
    pub key: String,
}

/// This is only advice about an event that is stored, so a failure to read counts as no run.
pub(super) async fn find(store: &dyn Store, name: &str, key: &str) -> Option<NearMiss> {
    let mut keys = HashMap::new();
    for key in other_spellings(key)? {
        let name = name.to_owned();
        let subject = Subject { name, key };
        keys.insert(subject_digest(&subject).to_string(), subject.key);
    }

    let subjects = keys.keys().cloned().collect();
    let (run, subject) = store
        .find_listener(subjects, Timestamp::now())
        .await
        .ok()??;
    let key = keys.remove(&subject)?;
    Some(NearMiss { run, key })
}

/// Returns nothing unless the key is a decimal number. It works on the digits, so none is rounded.
fn other_spellings(key: &str) -> Option<Vec<String>> {
    let sign = if key.starts_with('-') { "-" } else { "" };
    let digits = key.strip_prefix(['-', '+']).unwrap_or(key);
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let mut all_digits = whole.chars().chain(fraction.chars()).peekable();
    if all_digits.peek().is_none() || !all_digits.all(|c| c.is_ascii_digit()) {
        return None;
    }

    let whole = format!("{:0>1}", whole.trim_start_matches('0'));
    let fraction = fraction.trim_end_matches('0');
    let mut spellings = Vec::new();
    for count in 0..=MAX_ZEROS {
        let zeros = "0".repeat(count);
        for spelling in [
            format!("{sign}{zeros}{whole}.{fraction}"),
            format!("{sign}{whole}.{fraction}{zeros}"),
        ] {
            spellings.push(spelling.trim_end_matches('.').to_owned());
        }
    }
    spellings.retain(|spelling| spelling != key);
    Some(spellings)
}
