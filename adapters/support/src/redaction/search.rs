//! Finds every spelling of a set of secrets in a text.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::sync::OnceLock;

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD_NO_PAD, URL_SAFE_NO_PAD};

use super::REDACTED;
use super::escapes::Escaping;

/// Hiding anything shorter would garble results, and protect nothing.
const MIN_SECRET_LENGTH: usize = 4;
/// Anything shorter would turn up by chance in a large base64 text.
const MIN_BASE64_LENGTH: usize = 6;
/// How many encodings may lie on top of each other, such as a URL in a JSON text.
const MAX_LAYERS: usize = 2;
/// How many bytes the usual escapes make of one byte, in that many layers.
const MAX_GROWTH: usize = 16;

/// The texts to look for.
#[derive(Clone, Default)]
pub(crate) struct Needles {
    texts: BTreeSet<String>,
    /// How many temporary secrets hold each of the texts that are not there for good.
    holders: BTreeMap<String, usize>,
    max_length: usize,
    /// The automaton is built on first use, and is `None` if that has failed.
    automaton: OnceLock<Option<AhoCorasick>>,
}

impl Needles {
    /// Adds needles for good.
    pub(crate) fn extend(&mut self, more: Vec<String>) {
        for needle in more {
            self.max_length = self.max_length.max(needle.len());
            self.holders.remove(&needle);
            self.texts.insert(needle);
        }
        self.automaton = OnceLock::new();
    }

    /// Adds needles until [`Self::remove_temporary`] has been called for them as often.
    pub(crate) fn add_temporary(&mut self, needles: &[String]) {
        for needle in needles {
            if !self.is_permanent(needle) {
                self.max_length = self.max_length.max(needle.len());
                self.texts.insert(needle.clone());
                *self.holders.entry(needle.clone()).or_default() += 1;
            }
        }
        self.automaton = OnceLock::new();
    }

    pub(crate) fn remove_temporary(&mut self, needles: &[String]) {
        for needle in needles {
            let Some(holders) = self.holders.get_mut(needle) else {
                continue;
            };
            *holders -= 1;
            if *holders == 0 {
                self.holders.remove(needle);
                self.texts.remove(needle);
            }
        }
        self.automaton = OnceLock::new();
    }

    pub(crate) fn is_permanent(&self, needle: &str) -> bool {
        self.texts.contains(needle) && !self.holders.contains_key(needle)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }

    pub(crate) fn contains(&self, needle: &str) -> bool {
        self.texts.contains(needle)
    }

    pub(crate) fn to_vec(&self) -> Vec<String> {
        self.texts.iter().cloned().collect()
    }

    /// Returns how long a needle can become through escapes.
    pub(crate) fn max_encoded_length(&self) -> usize {
        self.max_length * MAX_GROWTH
    }

    /// Returns the places of secrets, in order and without overlaps.
    pub(crate) fn find(&self, text: &str) -> Vec<Range<usize>> {
        if self.is_empty() {
            return Vec::new();
        }

        let automaton = self.automaton.get_or_init(|| {
            // This kind is the quickest to build, and most runs search little text.
            AhoCorasick::builder()
                .kind(Some(AhoCorasickKind::NoncontiguousNFA))
                .build(&self.texts)
                .ok()
        });
        let mut found = Vec::new();
        let Some(automaton) = automaton else {
            // Only gigabytes of secrets are too many for it. What cannot be searched is hidden
            // whole.
            found.push(0..text.len());
            return found;
        };

        for range in search(automaton, text.as_bytes(), MAX_LAYERS) {
            let start = text.floor_char_boundary(range.start);
            let end = text.ceil_char_boundary(range.end);
            push_merged(&mut found, start..end);
        }
        found
    }

    /// Returns how much of a text cannot become part of a secret, whatever is appended to it.
    pub(crate) fn settled_length(&self, text: &str) -> usize {
        // An encoded secret is one word of ASCII, so the last word waits.
        let last_word = text
            .bytes()
            .rev()
            .take(self.max_encoded_length())
            .take_while(u8::is_ascii_graphic);
        let word_start = text.len() - last_word.count();

        // A secret as it is written may also have spaces and other characters.
        for start in text.len().saturating_sub(self.max_length)..word_start {
            if let Some(suffix) = text.get(start..)
                && self.has_needle_with_prefix(suffix)
            {
                return start;
            }
        }
        word_start
    }

    fn has_needle_with_prefix(&self, prefix: &str) -> bool {
        let from_prefix = (Bound::Included(prefix), Bound::Unbounded);
        let next_in_order = self.texts.range::<str, _>(from_prefix).next();
        next_in_order.is_some_and(|needle| needle.starts_with(prefix))
    }
}

/// Finds the needles in a text, and in what it decodes to through up to `layers` encodings.
fn search(automaton: &AhoCorasick, text: &[u8], layers: usize) -> Vec<Range<usize>> {
    // Of two secrets that overlap, neither may be left in part.
    let mut found = Vec::new();
    for hit in automaton.find_overlapping_iter(text) {
        push_merged(&mut found, hit.range());
    }
    if layers == 0 {
        return found;
    }

    for escaping in Escaping::ALL {
        let Some(decoded) = escaping.decode(text) else {
            continue;
        };
        let hidden = search(automaton, &decoded, layers - 1);
        if !hidden.is_empty() {
            found.extend(escaping.trace_back(text, &hidden));
        }
    }

    // The list is a few sorted runs, which this sort merges in linear time.
    found.sort_by_key(|range| range.end);
    let mut merged = Vec::new();
    for range in found {
        push_merged(&mut merged, range);
    }
    merged
}

/// Appends a range that ends no earlier than the others, and joins it with those that it overlaps.
fn push_merged(ranges: &mut Vec<Range<usize>>, mut range: Range<usize>) {
    while let Some(last) = ranges.pop_if(|last| last.end > range.start) {
        range.start = range.start.min(last.start);
    }
    ranges.push(range);
}

/// Returns the spellings of a secret to search for. Those that only add escapes are left out, since
/// the search undoes escapes.
pub(crate) fn spellings(secret: &str) -> Vec<String> {
    if secret.len() < MIN_SECRET_LENGTH || REDACTED.contains(secret) {
        return Vec::new();
    }

    // A form writes a space as `+`.
    let mut spellings = vec![secret.to_owned(), secret.replace(' ', "+")];

    // A long run of digits is rounded when it is read as a number.
    if secret.bytes().all(|byte| byte.is_ascii_digit())
        && let Ok(number) = serde_json::from_str::<serde_json::Number>(secret)
    {
        spellings.push(number.to_string());
    }

    // Base64 encodes three bytes at a time, so a secret has a spelling for each alignment.
    for engine in [STANDARD_NO_PAD, URL_SAFE_NO_PAD] {
        for offset in 0..3 {
            let mut bytes = vec![0; offset];
            bytes.extend(secret.as_bytes());
            let encoded = engine.encode(&bytes);

            // The characters at either end also depend on the bytes around the secret.
            let first = (offset * 8).div_ceil(6);
            let core = &encoded[first..bytes.len() * 8 / 6];
            if core.len() >= MIN_BASE64_LENGTH {
                spellings.push(core.to_owned());
                spellings.push(encoded[first..].to_owned());
            }
        }
    }
    spellings
}
