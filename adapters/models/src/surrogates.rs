//! Characters that a stream has cut in two.
//!
//! JSON writes an emoji as two escapes, and a server whose strings are UTF-16 may end one delta
//! between them. Parsed apart, each half would become U+FFFD, so they are put together while the
//! events are still text.

use std::ops::RangeInclusive;

/// The length of `\ud83d`.
const ESCAPE: usize = 6;
const FIRST_HALVES: RangeInclusive<u16> = 0xD800..=0xDBFF;
const SECOND_HALVES: RangeInclusive<u16> = 0xDC00..=0xDFFF;

#[derive(Default)]
pub(crate) struct Rejoiner {
    /// An event with a string that ends in a first half, and the offset of that string's closing
    /// quote.
    held: Option<(String, usize)>,
}

impl Rejoiner {
    /// Takes the next event, and returns those that are ready to be parsed, in order.
    pub(crate) fn push(&mut self, mut event: String) -> Vec<String> {
        let mut ready = Vec::new();

        if let Some((mut earlier, end)) = self.held.take() {
            if let Some(start) = leading_second_half(&event) {
                earlier.insert_str(end, event.drain(start..start + ESCAPE).as_str());
            }
            ready.push(earlier);
        }

        match trailing_first_half(&event) {
            Some(end) => self.held = Some((event, end)),
            None => ready.push(event),
        }
        ready
    }

    /// Returns the event that was still waiting when the stream ended.
    pub(crate) fn finish(self) -> Option<String> {
        self.held.map(|(event, _)| event)
    }
}

/// Says whether the only faults of a text are lone surrogates, which some encoders write although
/// UTF-8 forbids them.
pub(crate) fn is_utf8_but_for_surrogates(mut bytes: &[u8]) -> bool {
    while let Err(error) = std::str::from_utf8(bytes) {
        let [0xED, 0xA0..=0xBF, 0x80..=0xBF, rest @ ..] = &bytes[error.valid_up_to()..] else {
            return false;
        };
        bytes = rest;
    }
    true
}

fn trailing_first_half(event: &str) -> Option<usize> {
    let mut ends = halves(event, FIRST_HALVES).map(|start| start + ESCAPE);
    ends.find(|&end| event[end..].starts_with('"'))
}

fn leading_second_half(event: &str) -> Option<usize> {
    halves(event, SECOND_HALVES).find(|&start| event[..start].ends_with('"'))
}

/// Returns the offset of each escape whose value is in `range`.
fn halves(event: &str, range: RangeInclusive<u16>) -> impl Iterator<Item = usize> {
    event
        .match_indices("\\u")
        .map(|(start, _)| start)
        .filter(move |&start| {
            // After an odd number of backslashes, this one is itself escaped.
            let backslashes = event[..start]
                .bytes()
                .rev()
                .take_while(|&byte| byte == b'\\')
                .count();
            let unit = event
                .get(start + 2..start + ESCAPE)
                .and_then(|digits| u16::from_str_radix(digits, 16).ok());
            backslashes.is_multiple_of(2) && unit.is_some_and(|unit| range.contains(&unit))
        })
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

            let mut rejoiner = Rejoiner::default();
            let mut events = Vec::new();
            for delta in units.chunks(random.usize(1..4)) {
                let escaped: String = delta.iter().map(|&unit| escape(unit)).collect();
                events.extend(rejoiner.push(format!("\"{escaped}\"")));
            }
            events.extend(rejoiner.finish());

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
