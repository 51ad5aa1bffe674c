//! Scans JSON text once for what `serde_json` would refuse, round, or overflow its stack on.

use std::borrow::Cow;
use std::ops::Range;

use super::{LongInteger, MAX_DEPTH};

const SHORT_ESCAPE_LENGTH: usize = r"\n".len();
const ESCAPE_LENGTH: usize = r"\uD83D".len();
const LEADING_SURROGATES: Range<u32> = 0xD800..0xDC00;
const TRAILING_SURROGATES: Range<u32> = 0xDC00..0xE000;

/// A JSON text, and what the scan has found in it.
pub(super) struct Scan<'a> {
    text: &'a str,
    /// The offset of the first bracket that is nested too deeply.
    pub too_deep_at: Option<usize>,
    /// What needs repair, in the order of the text.
    findings: Vec<Finding<'a>>,
}

/// A part of the text that needs repair.
enum Finding<'a> {
    LoneSurrogate {
        offset: usize,
    },
    LongInteger {
        range: Range<usize>,
        integer: LongInteger<'a>,
    },
}

impl<'a> Scan<'a> {
    /// Scans a text, which need not be valid JSON.
    pub(super) fn of(text: &'a str) -> Self {
        let mut scan = Self {
            text,
            too_deep_at: None,
            findings: Vec::new(),
        };
        let mut depth = 0_usize;
        let mut offset = 0;

        while let Some(byte) = text.as_bytes().get(offset) {
            offset = match byte {
                b'"' => scan.string(offset + 1),
                b'-' | b'0'..=b'9' => scan.number(offset),
                b'[' | b'{' => {
                    depth += 1;
                    if depth > MAX_DEPTH {
                        scan.too_deep_at.get_or_insert(offset);
                    }
                    offset + 1
                }
                b']' | b'}' => {
                    depth = depth.saturating_sub(1);
                    offset + 1
                }
                _ => offset + 1,
            };
        }
        scan
    }

    /// Scans the inside of a string, and returns the offset after it.
    fn string(&mut self, mut offset: usize) -> usize {
        while let Some(byte) = self.text.as_bytes().get(offset) {
            match byte {
                b'"' => return offset + 1,
                b'\\' => offset += self.escape(offset),
                _ => offset += 1,
            }
        }
        offset
    }

    /// Scans an escape, or a pair of them that makes one character, and returns its length.
    fn escape(&mut self, offset: usize) -> usize {
        let Some(unit) = self.code_unit(offset) else {
            return SHORT_ESCAPE_LENGTH;
        };

        if LEADING_SURROGATES.contains(&unit) {
            let next = self.code_unit(offset + ESCAPE_LENGTH);
            if next.is_some_and(|next| TRAILING_SURROGATES.contains(&next)) {
                return 2 * ESCAPE_LENGTH;
            }
        }

        if LEADING_SURROGATES.contains(&unit) || TRAILING_SURROGATES.contains(&unit) {
            self.findings.push(Finding::LoneSurrogate { offset });
        }
        ESCAPE_LENGTH
    }

    /// Returns the UTF-16 code unit of the `\u` escape at `offset`, if there is one.
    fn code_unit(&self, offset: usize) -> Option<u32> {
        let escape = self.text.get(offset..offset + ESCAPE_LENGTH)?;
        let digits = escape.strip_prefix(r"\u")?;
        u32::from_str_radix(digits, 16).ok()
    }

    /// Scans a number, and returns the offset after it.
    fn number(&mut self, start: usize) -> usize {
        let is_in_number = |byte: &u8| byte.is_ascii_digit() || b"+-.eE".contains(byte);
        let end = start + self.text[start..].bytes().take_while(is_in_number).count();

        // A number in the place of a key is a syntax error, which quotes would hide.
        if let Some(integer) = LongInteger::read(&self.text[start..end])
            && !self.text[end..].trim_start().starts_with(':')
        {
            self.findings.push(Finding::LongInteger {
                range: start..end,
                integer,
            });
        }
        end
    }

    /// Returns the offset and the digits of the first integer that no number can hold.
    pub(super) fn first_oversized_integer(&self) -> Option<(usize, &'a str)> {
        for finding in &self.findings {
            if let Finding::LongInteger { range, integer } = finding
                && let LongInteger::Oversized(digits) = integer
            {
                return Some((range.start, *digits));
            }
        }
        None
    }

    /// Returns the text with U+FFFD for each lone surrogate. Every offset stays as it was.
    pub(super) fn with_whole_characters(&self) -> Cow<'a, str> {
        let mut text = Cow::Borrowed(self.text);
        for finding in &self.findings {
            if let Finding::LoneSurrogate { offset } = *finding {
                text.to_mut()
                    .replace_range(offset..offset + ESCAPE_LENGTH, r"\uFFFD");
            }
        }
        text
    }

    /// Returns the text with whole characters, and with each long integer in a form that keeps its
    /// digits.
    pub(super) fn repaired(&self) -> Cow<'a, str> {
        if self.findings.is_empty() {
            return self.text.into();
        }

        let text = self.with_whole_characters();
        let mut repaired = String::with_capacity(text.len());
        let mut copied = 0;
        for finding in &self.findings {
            let Finding::LongInteger { range, integer } = finding else {
                continue;
            };
            repaired.push_str(&text[copied..range.start]);
            repaired.push_str(&integer.to_value().to_string());
            copied = range.end;
        }
        repaired.push_str(&text[copied..]);
        repaired.into()
    }
}
