//! Reading JSON Lines, and collecting what is wrong with the bad records of any file.

use std::fmt::Display;
use std::io::Read;

use serde_json::Value;
use stipule_tables::{TableError, Unit};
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

/// What is wrong with the lines, rows or items of one file.
pub(crate) struct Problems<'a> {
    /// The file's name, for messages.
    name: &'a str,
    on_bad_lines: BadLines,
    unit: Unit,
    messages: Vec<String>,
}

impl<'a> Problems<'a> {
    pub(crate) fn new(name: &'a str, on_bad_lines: BadLines) -> Self {
        Self {
            name,
            on_bad_lines,
            unit: Unit::Line,
            messages: Vec::new(),
        }
    }

    /// Returns what the bad records are.
    pub(crate) fn unit(&self) -> Unit {
        self.unit
    }

    pub(crate) fn add(&mut self, unit: Unit, number: u64, problem: impl Display) {
        self.unit = unit;
        if self.on_bad_lines == BadLines::Skip || self.messages.len() < MAX_REPORTED_LINES {
            self.messages.push(format!("  {unit} {number}: {problem}"));
        } else {
            self.messages.push("  and more".to_owned());
        }
    }

    /// Returns whether the file is to be refused, and there is enough to report.
    pub(crate) fn has_enough(&self) -> bool {
        self.on_bad_lines == BadLines::RefuseFile && self.messages.len() > MAX_REPORTED_LINES
    }

    /// Returns what is wrong with each skipped record. If bad records refuse the file, it fails
    /// with a message that starts with `consequence`.
    pub(crate) fn finish(self, consequence: &str) -> Result<Vec<String>> {
        if self.on_bad_lines == BadLines::Skip || self.messages.is_empty() {
            return Ok(self.messages);
        }
        Err(Error::invalid_input(format!(
            "{consequence}, because {} has invalid {}s:\n{}",
            self.name,
            self.unit,
            self.messages.join("\n")
        )))
    }
}

/// Returns the error for a file that cannot be read at all.
pub(crate) fn unreadable(name: &str, cause: &TableError) -> Error {
    Error::invalid_input(format!("cannot read {name}: {cause}"))
}

/// Reads one JSON value from each line of a file.
pub(crate) struct JsonLines<'a> {
    lines: stipule_tables::JsonLines<'a>,
    line_number: u64,
    problems: Problems<'a>,
}

impl<'a> JsonLines<'a> {
    pub(crate) fn new(
        reader: impl Read + 'a,
        name: &'a str,
        max_line_bytes: u64,
        on_bad_lines: BadLines,
    ) -> Self {
        Self {
            lines: stipule_tables::JsonLines::new(reader, max_line_bytes),
            line_number: 0,
            problems: Problems::new(name, on_bad_lines),
        }
    }

    /// Returns the value of the next line that is JSON. For a file that is to be refused, it stops
    /// once there is enough to report.
    pub(crate) fn next_value(&mut self) -> Result<Option<Value>> {
        while !self.problems.has_enough() {
            let record = self.lines.next_record();
            let Some(record) = record.map_err(|cause| unreadable(self.problems.name, &cause))?
            else {
                break;
            };
            self.line_number = record.number;
            match record.value {
                Ok(value) => return Ok(Some(value)),
                Err(problem) => self.reject_line(problem),
            }
        }
        Ok(None)
    }

    /// Records what is wrong with the line that was read last.
    pub(crate) fn reject_line(&mut self, problem: impl Display) {
        self.problems.add(Unit::Line, self.line_number, problem);
    }

    /// Does what [`Problems::finish`] does.
    pub(crate) fn finish(self, consequence: &str) -> Result<Vec<String>> {
        self.problems.finish(consequence)
    }
}
