//! Reading JSON Lines, and collecting what is wrong with the bad ones.

use std::fmt::Display;
use std::io::{BufRead, BufReader, Read};

use serde_json::Value;
use stipule_source::{decoded, json};
use stipule_workspace::{Error, Result};

const MAX_REPORTED_LINES: usize = 10;

/// What a bad line does to the rest of its file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BadLines {
    /// The whole file is refused.
    #[default]
    RefuseFile,
    /// The line is reported and left out.
    Skip,
}

/// Reads one JSON value from each line of a file.
pub(crate) struct JsonLines<'a> {
    reader: Box<dyn BufRead + 'a>,
    /// The file's name, for messages.
    name: &'a str,
    max_line_bytes: u64,
    on_bad_lines: BadLines,
    line_number: u64,
    problems: Vec<String>,
}

impl<'a> JsonLines<'a> {
    pub(crate) fn new(
        reader: impl Read + 'a,
        name: &'a str,
        max_line_bytes: u64,
        on_bad_lines: BadLines,
    ) -> Self {
        Self {
            reader: Box::new(BufReader::new(decoded(reader))),
            name,
            max_line_bytes,
            on_bad_lines,
            line_number: 0,
            problems: Vec::new(),
        }
    }

    /// Returns the value of the next line that is JSON. For a file that is to be refused, it stops
    /// once there is enough to report.
    pub(crate) fn next_value(&mut self) -> Result<Option<Value>> {
        let mut line = Vec::new();
        while self.on_bad_lines == BadLines::Skip || self.problems.len() <= MAX_REPORTED_LINES {
            if !self.read_line(&mut line)? {
                break;
            }
            match parse_line(&line) {
                Ok(Some(value)) => return Ok(Some(value)),
                Ok(None) => {}
                Err(problem) => self.reject_line(problem),
            }
        }
        Ok(None)
    }

    /// Records what is wrong with the line that was read last.
    pub(crate) fn reject_line(&mut self, problem: impl Display) {
        if self.on_bad_lines == BadLines::Skip || self.problems.len() < MAX_REPORTED_LINES {
            self.problems
                .push(format!("  line {}: {problem}", self.line_number));
        } else {
            self.problems.push("  and more".to_owned());
        }
    }

    /// Returns what is wrong with each skipped line. If bad lines refuse the file, it fails with
    /// a message that starts with `consequence`.
    pub(crate) fn finish(self, consequence: &str) -> Result<Vec<String>> {
        if self.on_bad_lines == BadLines::Skip || self.problems.is_empty() {
            return Ok(self.problems);
        }
        Err(Error::invalid_input(format!(
            "{consequence}, because {} has invalid lines:\n{}",
            self.name,
            self.problems.join("\n")
        )))
    }

    /// Reads the next line into `line`. Returns false at the end of the file.
    fn read_line(&mut self, line: &mut Vec<u8>) -> Result<bool> {
        let name = self.name;
        line.clear();
        self.line_number += 1;

        let length = Read::take(&mut self.reader, self.max_line_bytes + 1)
            .read_until(b'\n', line)
            .map_err(|error| Error::invalid_input(format!("cannot read {name}: {error}")))?;
        if length as u64 > self.max_line_bytes {
            return Err(Error::invalid_input(format!(
                "{name}: line {} is longer than {} MiB",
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
