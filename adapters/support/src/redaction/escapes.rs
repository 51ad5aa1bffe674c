//! Undoes one layer of escapes, and traces a place in the result back to the text as it was
//! written.
//!
//! An encoder may escape any of a secret's characters and leave the others, so its spellings cannot
//! be listed. The text is decoded instead. It is any text at all, so what is not a well-formed
//! escape stays as it is.

use std::ops::Range;

/// The longest HTML entity is `&CounterClockwiseContourIntegral;`.
const MAX_ENTITY_LENGTH: usize = 33;
/// Encoders break base64 into lines of 60, 64 or 76 characters.
const MIN_BASE64_LINE_LENGTH: usize = 60;

/// A way in which an encoder escapes characters.
#[derive(Clone, Copy)]
pub(crate) enum Escaping {
    /// The escapes of JSON, and of the string literals of most languages.
    Backslash,
    /// The escapes of URLs and forms, such as `%2F`.
    Percent,
    /// HTML entities, such as `&amp;`.
    Html,
    /// The line breaks within a long base64 text, which decode to nothing.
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
        if has_escapes { Some(decoded) } else { None }
    }

    /// Turns ranges of the decoded text into ranges of `text`. They must be in order, and must not
    /// overlap.
    pub(crate) fn trace_back(self, text: &[u8], ranges: &[Range<usize>]) -> Vec<Range<usize>> {
        // Each range is traced by its first and its last byte.
        let mut offsets = ranges
            .iter()
            .flat_map(|range| [range.start, range.end - 1])
            .peekable();
        // For each of those bytes, this has the part of `text` that it was decoded from.
        let mut sources = Vec::with_capacity(2 * ranges.len());
        // The escapes so far have made the decoded text shorter by this much.
        let mut shift = 0;

        self.scan(text, |escape| {
            while let Some(offset) = offsets.next_if(|offset| *offset < escape.decoded.end) {
                if offset < escape.decoded.start {
                    sources.push(offset + shift..offset + shift + 1);
                } else {
                    sources.push(escape.written.clone());
                }
            }
            shift = escape.written.end - escape.decoded.end;
        });
        for offset in offsets {
            sources.push(offset + shift..offset + shift + 1);
        }

        let (pairs, _) = sources.as_chunks::<2>();
        pairs
            .iter()
            .map(|[first, last]| first.start..last.end)
            .collect()
    }

    /// Decodes the text, and calls `visit` for each escape in it.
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
                decoded.push(leading_hex_byte(digits)?);
                Some(4)
            }
            (Self::Backslash, [b'\\', code, ..]) => {
                decoded.push(short_escape(*code)?);
                Some(2)
            }
            (Self::Percent, [b'%', digits @ ..]) => {
                decoded.push(leading_hex_byte(digits)?);
                Some(3)
            }
            (Self::Html, rest @ [b'&', ..]) => entity(rest, decoded),
            (Self::Base64Lines, [b'\n', ..]) if ends_with_base64_line(&text[..at]) => Some(1),
            (Self::Base64Lines, [b'\r', b'\n', ..]) if ends_with_base64_line(&text[..at]) => {
                Some(2)
            }
            _ => None,
        }
    }
}

fn leading_hex_byte(text: &[u8]) -> Option<u8> {
    let value = parse_hex(text.get(..2)?)?;
    u8::try_from(value).ok()
}

fn parse_hex(digits: &[u8]) -> Option<u16> {
    if !digits.iter().all(u8::is_ascii_hexdigit) {
        return None;
    }
    u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
}

fn short_escape(code: u8) -> Option<u8> {
    match code {
        b'b' => Some(0x08),
        b'f' => Some(0x0c),
        b'n' => Some(b'\n'),
        b'r' => Some(b'\r'),
        b't' => Some(b'\t'),
        b'"' | b'\'' | b'/' | b'\\' => Some(code),
        _ => None,
    }
}

/// Reads `\uXXXX`, or two of them that are a surrogate pair. Returns the character, and the length
/// of what was read.
fn unicode_escape(text: &[u8]) -> Option<(char, usize)> {
    let units = text
        .chunks_exact(6)
        .take(2)
        .map_while(|unit| parse_hex(unit.strip_prefix(b"\\u")?));
    let character = char::decode_utf16(units).next()?.ok()?;
    Some((character, 6 * character.len_utf16()))
}

/// Appends the meaning of the HTML entity that starts the text, and returns the entity's length.
fn entity(text: &[u8], decoded: &mut Vec<u8>) -> Option<usize> {
    let name = text[1..]
        .iter()
        .take(MAX_ENTITY_LENGTH)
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
    let Some(line) = text.last_chunk::<MIN_BASE64_LINE_LENGTH>() else {
        return false;
    };
    line.iter()
        .rev()
        .all(|byte| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte))
}
