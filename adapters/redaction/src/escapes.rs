//! Undoing one layer of escapes, and tracing a place in the result back to the text as it was
//! written.
//!
//! An encoder may escape any of a secret's characters and leave the others, so its spellings cannot
//! be listed. The text is decoded instead. It is any text at all, so what is not a well-formed
//! escape stays as it is.

use std::ops::Range;

/// The longest HTML entity is `&CounterClockwiseContourIntegral;`.
const LONGEST_ENTITY: usize = 33;
/// Encoders break base64 into lines of 60, 64 or 76 characters.
const SHORTEST_BASE64_LINE: usize = 60;

#[derive(Clone, Copy)]
pub(crate) enum Escaping {
    /// As in JSON, and in the string literals of most languages.
    Backslash,
    Percent,
    Html,
    Base64Lines,
}

/// Where one escape is written, and where its meaning is in the decoded text.
struct Escape {
    written: Range<usize>,
    decoded: Range<usize>,
}

impl Escaping {
    pub(crate) const ALL: [Self; 4] = [
        Self::Backslash,
        Self::Percent,
        Self::Html,
        Self::Base64Lines,
    ];

    /// Returns the text without this kind of escape, or nothing if it has none.
    pub(crate) fn decode(self, text: &[u8]) -> Option<Vec<u8>> {
        if !text.contains(&self.marker()) {
            return None;
        }

        let mut has_escapes = false;
        let decoded = self.scan(text, |_| has_escapes = true);
        has_escapes.then_some(decoded)
    }

    /// Turns ranges of the decoded text into ranges of `text`. They must be in order, and must not
    /// overlap.
    pub(crate) fn trace_back(self, text: &[u8], ranges: &[Range<usize>]) -> Vec<Range<usize>> {
        // Each range is traced by its first and its last byte.
        let mut bytes = ranges
            .iter()
            .flat_map(|range| [range.start, range.end - 1])
            .peekable();
        let mut places = Vec::with_capacity(2 * ranges.len());
        let mut shift = 0;

        self.scan(text, |escape| {
            while let Some(byte) = bytes.next_if(|byte| *byte < escape.decoded.end) {
                if byte < escape.decoded.start {
                    places.push(byte + shift..byte + shift + 1);
                } else {
                    places.push(escape.written.clone());
                }
            }
            shift = escape.written.end - escape.decoded.end;
        });
        places.extend(bytes.map(|byte| byte + shift..byte + shift + 1));

        places
            .chunks_exact(2)
            .map(|ends| ends[0].start..ends[1].end)
            .collect()
    }

    fn scan(self, text: &[u8], mut visit: impl FnMut(Escape)) -> Vec<u8> {
        let mut decoded = Vec::with_capacity(text.len());
        let mut at = 0;

        while at < text.len() {
            let start = decoded.len();
            if let Some(length) = self.read(text, at, &mut decoded) {
                visit(Escape {
                    written: at..at + length,
                    decoded: start..decoded.len(),
                });
                at += length;
            } else {
                decoded.push(text[at]);
                at += 1;
            }
        }
        decoded
    }

    /// Returns a byte that each escape of this kind has.
    fn marker(self) -> u8 {
        match self {
            Self::Backslash => b'\\',
            Self::Percent => b'%',
            Self::Html => b'&',
            Self::Base64Lines => b'\n',
        }
    }

    /// If an escape starts at `at`, appends its meaning, which is never longer than it, and returns
    /// its length.
    fn read(self, text: &[u8], at: usize, decoded: &mut Vec<u8>) -> Option<usize> {
        match (self, &text[at..]) {
            (Self::Backslash, [b'\\', b'u', ..]) => {
                let (character, length) = unicode_escape(&text[at..])?;
                decoded.extend(character.encode_utf8(&mut [0; 4]).as_bytes());
                Some(length)
            }
            (Self::Backslash, [b'\\', b'x', digits @ ..]) => {
                decoded.push(u8::try_from(hexadecimal(digits.get(..2)?)?).ok()?);
                Some(4)
            }
            (Self::Backslash, [b'\\', letter, ..]) => {
                decoded.push(short_escape(*letter)?);
                Some(2)
            }
            (Self::Percent, [b'%', digits @ ..]) => {
                decoded.push(u8::try_from(hexadecimal(digits.get(..2)?)?).ok()?);
                Some(3)
            }
            (Self::Html, rest @ [b'&', ..]) => entity(rest, decoded),
            (Self::Base64Lines, [b'\n', ..]) => ends_with_base64_line(&text[..at]).then_some(1),
            (Self::Base64Lines, [b'\r', b'\n', ..]) => {
                ends_with_base64_line(&text[..at]).then_some(2)
            }
            _ => None,
        }
    }
}

fn hexadecimal(digits: &[u8]) -> Option<u16> {
    if !digits.iter().all(u8::is_ascii_hexdigit) {
        return None;
    }
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn short_escape(letter: u8) -> Option<u8> {
    match letter {
        b'b' => Some(0x08),
        b'f' => Some(0x0c),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        b'"' | b'\'' | b'/' | b'\\' => Some(letter),
        _ => None,
    }
}

/// Reads `\uXXXX`, or two of them that are a surrogate pair.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let units = text
        .chunks_exact(6)
        .take(2)
        .map_while(|unit| hexadecimal(unit.strip_prefix(b"\\u")?));
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

fn entity(text: &[u8], decoded: &mut Vec<u8>) -> Option<usize> {
    let name = text[1..]
        .iter()
        .take(LONGEST_ENTITY)
        .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'#');
    let length = name.count() + 2;
    let written = str::from_utf8(text.get(..length)?).ok()?;
    if !written.ends_with(';') {
        return None;
    }

    let meaning = html_escape::decode_html_entities(written);
    if meaning.len() >= written.len() {
        return None;
    }
    decoded.extend(meaning.as_bytes());
    Some(length)
}

fn ends_with_base64_line(text: &[u8]) -> bool {
    let line = text.iter().rev().take(SHORTEST_BASE64_LINE);
    line.take_while(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte))
        .count()
        == SHORTEST_BASE64_LINE
}
