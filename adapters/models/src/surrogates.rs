//! Rejoins the characters that a stream has cut in two.
//!
//! JSON writes an emoji as two escapes, a high and a low surrogate, and a server whose strings are
//! UTF-16 may end one delta between them. Parsed apart, each would become U+FFFD, so they are put
//! together while the events are still text.

use std::ops::RangeInclusive;

/// The length of `\ud83d`.
const ESCAPE_LENGTH: usize = 6;
const HIGH_SURROGATES: RangeInclusive<u16> = 0xD800..=0xDBFF;
const LOW_SURROGATES: RangeInclusive<u16> = 0xDC00..=0xDFFF;

/// Moves a low surrogate that starts a string in one event to the end of the string in the event
/// before it.
#[derive(Default)]
pub(crate) struct SurrogateJoiner {
    pending: Option<PendingEvent>,
}

/// An event with a string that ends in a high surrogate.
struct PendingEvent {
    text: String,
    /// The offset of that string's closing quote.
    string_end: usize,
}

impl SurrogateJoiner {
    /// Takes the next event, and returns those that are ready to be parsed, in order.
    pub(crate) fn push(&mut self, mut event: String) -> Vec<String> {
        let mut ready = Vec::new();

        if let Some(mut pending) = self.pending.take() {
            if let Some(start) = leading_low_surrogate(&event) {
                let low_surrogate = event.drain(start..start + ESCAPE_LENGTH);
                pending
                    .text
                    .insert_str(pending.string_end, low_surrogate.as_str());
            }
            ready.push(pending.text);
        }

        match trailing_high_surrogate(&event) {
            Some(string_end) => {
                self.pending = Some(PendingEvent {
                    text: event,
                    string_end,
                })
            }
            None => ready.push(event),
        }
        ready
    }

    /// Returns the event that was still waiting when the stream ended.
    pub(crate) fn finish(self) -> Option<String> {
        self.pending.map(|pending| pending.text)
    }
}

/// Returns whether the only faults of a text are lone surrogates, which some encoders write
/// although UTF-8 forbids them.
pub(crate) fn is_utf8_but_for_surrogates(mut bytes: &[u8]) -> bool {
    while let Err(error) = std::str::from_utf8(bytes) {
        let [0xED, 0xA0..=0xBF, 0x80..=0xBF, rest @ ..] = &bytes[error.valid_up_to()..] else {
            return false;
        };
        bytes = rest;
    }
    true
}

/// Returns the end of the first string that ends in a high surrogate.
fn trailing_high_surrogate(event: &str) -> Option<usize> {
    let mut ends = find_escapes(event, HIGH_SURROGATES).map(|start| start + ESCAPE_LENGTH);
    ends.find(|&end| event[end..].starts_with('"'))
}

/// Returns the start of the first string that starts with a low surrogate.
fn leading_low_surrogate(event: &str) -> Option<usize> {
    find_escapes(event, LOW_SURROGATES).find(|&start| event[..start].ends_with('"'))
}

/// Returns the offset of each escape whose value is in `range`.
fn find_escapes(event: &str, range: RangeInclusive<u16>) -> impl Iterator<Item = usize> {
    let starts = event.match_indices("\\u").map(|(start, _)| start);
    starts
        .filter(move |&start| code_unit_at(event, start).is_some_and(|unit| range.contains(&unit)))
}

/// Returns the value of the `\u` escape at `start`, if it is one.
fn code_unit_at(event: &str, start: usize) -> Option<u16> {
    // After an odd number of backslashes, this one is itself escaped.
    let before = &event[..start];
    let backslashes = before.len() - before.trim_end_matches('\\').len();
    if !backslashes.is_multiple_of(2) {
        return None;
    }

    let digits = event.get(start + 2..start + ESCAPE_LENGTH)?;
    u16::from_str_radix(digits, 16).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_is_whole_wherever_its_code_units_are_cut() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..500 {
            let pieces = ["a", "😀", "𝄞", "\\", "\"", "\\ud83d", "é"];
            let text: String = (0..random.usize(1..12))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let units: Vec<u16> = text.encode_utf16().collect();

            let mut joiner = SurrogateJoiner::default();
            let mut events = Vec::new();
            for delta in units.chunks(random.usize(1..4)) {
                let escaped: String = delta.iter().map(|&unit| escape(unit)).collect();
                events.extend(joiner.push(format!("\"{escaped}\"")));
            }
            events.extend(joiner.finish());

            let read: String = events
                .iter()
                .map(|event| serde_json::from_str::<String>(event).unwrap())
                .collect();
            assert_eq!(read, text);
        }
    }

    fn escape(unit: u16) -> String {
        match u8::try_from(unit) {
            Ok(byte @ (b'\\' | b'"')) => format!("\\{}", char::from(byte)),
            Ok(byte) => char::from(byte).to_string(),
            Err(_) => format!("\\u{unit:04x}"),
        }
    }
}
