//! Finds the pieces of a text that could be JSON objects or lists.

use std::ops::Range;

/// Returns the outermost bracketed pieces of a text. One that is never closed runs to the end, so
/// that nothing inside an answer that broke off is taken for the whole.
pub(super) fn bracketed_ranges(text: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut start = 0;
    let mut depth = 0_usize;
    let mut is_in_string = false;
    let mut is_escaped = false;

    for (index, byte) in text.bytes().enumerate() {
        if is_escaped {
            is_escaped = false;
            continue;
        }
        if is_in_string {
            is_escaped = byte == b'\\';
            is_in_string = byte != b'"';
            continue;
        }

        match byte {
            // Outside brackets, a quotation mark is only punctuation.
            b'"' if depth > 0 => is_in_string = true,
            b'{' | b'[' => {
                if depth == 0 {
                    start = index;
                }
                depth += 1;
            }
            b'}' | b']' if depth > 0 => {
                depth -= 1;
                if depth == 0 {
                    ranges.push(start..index + 1);
                }
            }
            _ => {}
        }
    }

    if depth > 0 {
        ranges.push(start..text.len());
    }
    ranges
}
