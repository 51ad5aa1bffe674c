//! Reads a JSON list one item at a time, so that memory does not grow with the list.

use std::io::BufRead;
use std::ops::ControlFlow;

use serde_json::Value;
use stipule_source::json;

use crate::error::{Result, invalid};
use crate::records::{Record, Unit};

/// Calls `visit` with each item of a text that starts with `[`, until it breaks.
pub(crate) fn read(
    text: impl BufRead,
    max_item_bytes: u64,
    mut visit: impl FnMut(Record) -> ControlFlow<()>,
) -> Result<()> {
    let mut bytes = text.bytes();
    for byte in bytes.by_ref() {
        if byte? == b'[' {
            break;
        }
    }

    let mut nesting = Nesting::default();
    let mut item = Vec::new();
    let mut number = 1;
    loop {
        let Some(byte) = bytes.next().transpose()? else {
            return Err(invalid(format!(
                "it ends in item {number}, and its list is never closed"
            )));
        };
        if !nesting.ends_item(byte) {
            item.push(byte);
            if item.len() as u64 > max_item_bytes {
                let limit = max_item_bytes >> 20;
                return Err(invalid(format!("item {number} is longer than {limit} MiB")));
            }
            continue;
        }

        let is_last = byte == b']';
        if is_last && item.trim_ascii().is_empty() {
            break;
        }
        let record = Record {
            unit: Unit::Item,
            number,
            value: parse_item(&item),
        };
        if visit(record).is_break() {
            return Ok(());
        }
        if is_last {
            break;
        }
        item.clear();
        number += 1;
    }

    for byte in bytes {
        if !byte?.is_ascii_whitespace() {
            return Err(invalid("it goes on after the end of its list"));
        }
    }
    Ok(())
}

/// How deep in an item the text is.
#[derive(Default)]
struct Nesting {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    /// Follows one byte, and returns whether it is the `,` or `]` after an item.
    fn ends_item(&mut self, byte: u8) -> bool {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return false;
        }
        match byte {
            b',' | b']' if self.depth == 0 => return true,
            b'"' => self.is_in_string = true,
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        false
    }
}

fn parse_item(item: &[u8]) -> Result<Value, String> {
    let Ok(text) = str::from_utf8(item) else {
        return Err("it is not UTF-8 text".to_owned());
    };
    json::parse_input(text).map_err(|error| format!("it {}: {}", error.summary(), error.cause))
}
