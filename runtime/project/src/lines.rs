//! Reading JSON Lines, and telling of the bad ones.

use std::io::{BufRead, BufReader, Read};

use serde_json::Value;
use stipule_contracts::{decoded, json};

use crate::{Error, Result};

const MOST_REPORTED: usize = 10;

pub(crate) struct Lines<'a, R> {
    reader: R,
    name: &'a str,
    most_bytes: u64,
    number: u64,
    /// Otherwise reading ends once there is enough to report.
    keeps_going: bool,
    pub faults: Vec<String>,
}

pub(crate) fn lines(
    reader: impl Read,
    name: &str,
    most_bytes: u64,
    keeps_going: bool,
) -> Lines<'_, impl BufRead> {
    Lines {
        reader: BufReader::new(decoded(reader)),
        name,
        most_bytes,
        number: 0,
        keeps_going,
        faults: Vec::new(),
    }
}

impl<R: BufRead> Lines<'_, R> {
    /// The next line that is JSON.
    pub(crate) fn next(&mut self) -> Result<Option<Value>> {
        let (name, mut line) = (self.name, Vec::new());
        while self.keeps_going || self.faults.len() <= MOST_REPORTED {
            line.clear();
            self.number += 1;
            let read = self
                .reader
                .by_ref()
                .take(self.most_bytes + 1)
                .read_until(b'\n', &mut line);
            match read.map_err(|error| Error::usage(format!("cannot read {name}: {error}")))? as u64
            {
                0 => break,
                length if length > self.most_bytes => {
                    return Err(Error::usage(format!(
                        "{name}: line {} is longer than {} MiB",
                        self.number,
                        self.most_bytes >> 20
                    )));
                }
                _ => {}
            }
            // Files that were joined with `cat` have a byte order mark wherever one began.
            match str::from_utf8(&line).map(|text| text.trim_start_matches('\u{feff}').trim_end()) {
                Ok("") => {}
                Ok(text) => match json::parse_input(text) {
                    Ok(value) => return Ok(Some(value)),
                    Err(error) => self.refuse(format!(
                        "it {}: {} at column {}",
                        error.verdict(),
                        error.cause,
                        error.column
                    )),
                },
                Err(_) => self.refuse("it is not UTF-8 text"),
            }
        }
        Ok(None)
    }

    /// Of the line that was read last.
    pub(crate) fn refuse(&mut self, why: impl std::fmt::Display) {
        let is_told = self.keeps_going || self.faults.len() < MOST_REPORTED;
        self.faults.push(if is_told {
            format!("  line {}: {why}", self.number)
        } else {
            "  and more".to_owned()
        });
    }

    /// `outcome` says what has come of there being bad lines.
    pub(crate) fn require_good(&self, outcome: &str) -> Result<()> {
        match self.keeps_going || self.faults.is_empty() {
            true => Ok(()),
            false => Err(Error::usage(format!(
                "{outcome}, because {} has bad lines:\n{}",
                self.name,
                self.faults.join("\n")
            ))),
        }
    }
}
