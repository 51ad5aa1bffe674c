//! Reads a file of any format as records.

use std::fmt;
use std::io::{self, BufReader, Read, Seek};
use std::ops::ControlFlow;

use serde_json::Value;
use stipule_source::decoded;
use tempfile::SpooledTempFile;

use crate::error::{Result, invalid};
use crate::format::{Format, START_BYTES};
use crate::json_lines::JsonLines;
use crate::layout::Layout;
use crate::table::Table;
use crate::{json_list, xlsx};

/// A larger table is copied to disk, so that memory does not grow with it.
const MAX_COPY_BYTES_IN_MEMORY: usize = 256 << 10;

/// How a file is read.
#[derive(Clone, Copy)]
pub struct ReadOptions<'a> {
    /// The file's name, whose extension helps to tell the format.
    pub name: &'a str,
    /// What the columns of a table mean.
    pub layout: Layout<'a>,
    /// The sheet to read from a workbook. Without it, the one that fits is found.
    pub sheet: Option<&'a str>,
    /// The most bytes in one record of JSON.
    pub max_json_bytes: u64,
}

/// One row of a table, one item of a list, or one line of JSON Lines.
#[derive(Debug)]
pub struct Record {
    /// What `number` counts.
    pub unit: Unit,
    /// Where the record is, counted from 1 as an editor or a spreadsheet shows it.
    pub number: u64,
    /// The record's value, or what is wrong with this one record.
    pub value: Result<Value, String>,
}

/// What the records of a file are. It is displayed as the word for one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A line of JSON Lines.
    Line,
    /// An item of a JSON list.
    Item,
    /// A row of a table.
    Row,
}

impl fmt::Display for Unit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Line => "line",
            Self::Item => "item",
            Self::Row => "row",
        })
    }
}

/// Calls `visit` with each record of a file, until it breaks. Returns a sentence for each part of
/// a table that was left out, such as its extra columns.
pub fn read(
    mut reader: impl Read,
    options: ReadOptions<'_>,
    mut visit: impl FnMut(Record) -> ControlFlow<()>,
) -> Result<Vec<String>> {
    let mut start = Vec::new();
    reader.by_ref().take(START_BYTES).read_to_end(&mut start)?;
    let format = Format::find(&start, options.name, options.layout.record_kinds())?;
    if options.sheet.is_some() && format != Format::Xlsx {
        return Err(invalid("it has no sheets, since it is not an xlsx file"));
    }

    let reader = start.chain(reader);
    match format {
        Format::JsonLines => {
            let mut lines = JsonLines::new(reader, options.max_json_bytes);
            while let Some(record) = lines.next_record()? {
                if visit(record).is_break() {
                    break;
                }
            }
            Ok(Vec::new())
        }
        Format::JsonList => {
            let text = BufReader::new(decoded(reader));
            json_list::read(text, options.max_json_bytes, visit)?;
            Ok(Vec::new())
        }
        Format::Csv => {
            let text = copy(decoded(reader))?;
            Table::in_csv(text, options.layout)?.read(visit)
        }
        Format::Xlsx => {
            // One byte past the limit is enough to show that the file is too large.
            let workbook = xlsx::Workbook::open(copy(reader.take(xlsx::MAX_FILE_BYTES + 1))?)?;
            Table::in_workbook(workbook, options.sheet, options.layout)?.read(visit)
        }
    }
}

/// Copies a table, since it is read more than once and may come from a pipe.
fn copy(mut reader: impl Read) -> io::Result<SpooledTempFile> {
    let mut copy = SpooledTempFile::new(MAX_COPY_BYTES_IN_MEMORY);
    io::copy(&mut reader, &mut copy)?;
    copy.rewind()?;
    Ok(copy)
}
