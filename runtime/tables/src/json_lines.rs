//! Reads JSON Lines.

use std::io::{BufRead, BufReader, Read};

use serde_json::Value;
use stipule_source::{decoded, json};

use crate::error::{Result, invalid};
use crate::records::{Record, Unit};

/// Reads one JSON value from each line of a file.
pub struct JsonLines<'a> {
    reader: Box<dyn BufRead + 'a>,
    max_line_bytes: u64,
    line_number: u64,
}

impl<'a> JsonLines<'a> {
    /// Starts to read. A line of more than `max_line_bytes` is an error for the whole file.
    pub fn new(reader: impl Read + 'a, max_line_bytes: u64) -> Self {
        Self {
            reader: Box::new(BufReader::new(decoded(reader))),
            max_line_bytes,
            line_number: 0,
        }
    }

    /// Returns the next line that is not blank.
    pub fn next_record(&mut self) -> Result<Option<Record>> {
        let mut line = Vec::new();
        while self.read_line(&mut line)? {
            if let Some(value) = parse_line(&line).transpose() {
                return Ok(Some(Record {
                    unit: Unit::Line,
                    number: self.line_number,
                    value,
                }));
            }
        }
        Ok(None)
    }

    /// Reads the next line into `line`. Returns false at the end of the file.
    fn read_line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        line.clear();
        self.line_number += 1;

        let mut limited = Read::take(&mut self.reader, self.max_line_bytes + 1);
        let length = limited.read_until(b'\n', line)?;
        if length as u64 > self.max_line_bytes {
            return Err(invalid(format!(
                "line {} is longer than {} MiB",
                self.line_number,
                self.max_line_bytes >> 20
            )));
        }
        Ok(length > 0)
    }
}

/// Returns the value on a line, or nothing for a blank line.
fn parse_line(line: &[u8]) -> Result<Option<Value>, String> {
    let Ok(text) = str::from_utf8(line) else {
        return Err("it is not UTF-8 text".to_owned());
    };

    // Files that were joined with `cat` have a byte order mark wherever one of them began.
    let text = text.trim_start_matches('\u{feff}').trim_end();
    if text.is_empty() {
        return Ok(None);
    }

    match json::parse_input(text) {
        Ok(value) => Ok(Some(value)),
        Err(error) => Err(format!(
            "it {}: {} at column {}",
            error.summary(),
            error.cause,
            error.column
        )),
    }
}
