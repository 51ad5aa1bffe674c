//! Converts between bytes and text, without ever garbling either.

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use stipule_source::json;

const REPLACEMENT_CHARACTER: &[u8] = "\u{fffd}".as_bytes();
const ALL_BUT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

/// A character encoding, as a `Content-Type` or a binding's `charset` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Charset {
    encoding: &'static Encoding,
    /// Whether only ASCII may be written in it.
    is_ascii: bool,
}

impl Charset {
    pub(crate) fn utf8() -> Self {
        Self {
            encoding: UTF_8,
            is_ascii: false,
        }
    }

    /// Finds a charset by any of its names in the WHATWG Encoding Standard, or by the name that
    /// Python gives it.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_lowercase();
        let label = match name.as_str() {
            // The standard takes these for windows-1252, which garbles UTF-8. UTF-8 reads all of
            // ASCII as well.
            "us-ascii" | "ascii" | "ansi_x3.4-1968" => {
                return Some(Self {
                    encoding: UTF_8,
                    is_ascii: true,
                });
            }
            "latin-1" | "latin_1" => "latin1",
            "utf_8" | "utf-8-sig" => "utf-8",
            "utf-16-le" => "utf-16le",
            "utf-16-be" => "utf-16be",
            "cp932" => "shift_jis",
            "cp936" => "gbk",
            "cp949" | "euc_kr" => "euc-kr",
            "euc_jp" => "euc-jp",
            other => other,
        };
        let encoding = Encoding::for_label_no_replacement(label.as_bytes())?;
        Some(Self {
            encoding,
            is_ascii: false,
        })
    }

    pub(crate) fn name(self) -> &'static str {
        if self.is_ascii {
            "US-ASCII"
        } else {
            self.encoding.name()
        }
    }

    /// Returns `None` if the bytes are not text in this charset. A lone surrogate becomes U+FFFD.
    pub(crate) fn decode(self, mut bytes: Vec<u8>) -> Option<String> {
        // A byte order mark overrides the charset.
        let encoding = match Encoding::for_bom(&bytes) {
            Some((marked, _)) => marked,
            None => self.encoding,
        };
        if encoding == UTF_8 {
            replace_surrogates(&mut bytes);
        }

        let (text, used, is_malformed) = self.encoding.decode(&bytes);
        // Whole units of UTF-16 can be wrong only by being lone surrogates.
        let has_whole_units =
            (used == UTF_16LE || used == UTF_16BE) && bytes.len().is_multiple_of(2);
        if is_malformed && !has_whole_units {
            return None;
        }
        Some(text.into_owned())
    }

    /// Decodes a text that is only quoted in a message, where a wrong character does no harm.
    pub(crate) fn decode_lossy(self, bytes: &[u8]) -> String {
        let (text, _, _) = self.encoding.decode(bytes);
        text.into_owned()
    }

    /// Returns `None` if the text cannot be written in this charset.
    pub(crate) fn encode(self, text: &str) -> Option<Vec<u8>> {
        let (bytes, used, has_unmappable) = self.encoding.encode(text);
        if has_unmappable || used != self.encoding || (self.is_ascii && !text.is_ascii()) {
            return None;
        }
        Some(bytes.into_owned())
    }
}

/// Replaces the three bytes that some encoders write for a lone surrogate, although UTF-8 forbids
/// them.
pub(crate) fn replace_surrogates(bytes: &mut [u8]) {
    for start in 0..bytes.len() {
        if let [0xED, 0xA0..=0xBF, 0x80..=0xBF, ..] = bytes[start..] {
            bytes[start..start + 3].copy_from_slice(REPLACEMENT_CHARACTER);
        }
    }
}

/// Parses a text that is a JSON object or list. Any other text could just as well be meant as text.
pub(crate) fn parse_json_document(text: &str) -> Option<Value> {
    if !text.trim_start().starts_with(['{', '[']) {
        return None;
    }
    json::parse(text).ok()
}

/// Escapes everything that could have a meaning in any part of a URL.
pub(crate) fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, ALL_BUT_UNRESERVED).to_string()
}

/// Escapes the same except for `/`, since a webhook's secret is often several segments of a path.
pub(crate) fn percent_encode_path(text: &str) -> String {
    percent_encode(text).replace("%2F", "/")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_decode_exactly_or_are_refused() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let text: String = (0..8).map(|_| random.char('\0'..='\u{d7ff}')).collect();
            assert_eq!(
                Charset::utf8().decode(text.clone().into_bytes()),
                Some(text.clone())
            );

            let mut broken = text.into_bytes();
            broken.insert(random.usize(1..broken.len()), 0xFC);
            assert_eq!(Charset::utf8().decode(broken), None);
        }
    }

    #[test]
    fn a_lone_surrogate_becomes_the_replacement_character() {
        let utf8 = b"a\xED\xA0\xBDb".to_vec();
        let marked_utf16 = b"\xFF\xFEa\0\x3D\xD8b\0".to_vec();

        assert_eq!(Charset::utf8().decode(utf8).unwrap(), "a\u{fffd}b");
        assert_eq!(Charset::utf8().decode(marked_utf16).unwrap(), "a\u{fffd}b");
    }
}
