//! The rows and cells of a table, whether they come from CSV or from a workbook.

use std::borrow::Cow;
use std::io::{BufReader, Seek};
use std::ops::ControlFlow;

use stipule_source::csv;
use tempfile::SpooledTempFile;

use crate::error::Result;

/// A cell that is not empty. CSV has only text.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Cell {
    Text(String),
    /// A number, and how it is written where text is wanted.
    Number {
        value: f64,
        text: String,
    },
    Boolean(bool),
    /// A cell without a value, such as `#DIV/0!`, with a sentence that says so.
    Broken(String),
}

impl Cell {
    pub(crate) fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) | Self::Number { text, .. } => text.into(),
            Self::Boolean(value) => value.to_string().into(),
            Self::Broken(_) => "".into(),
        }
    }
}

/// A row with at least one cell.
#[derive(Clone, Debug)]
pub(crate) struct Row {
    /// The number that a spreadsheet shows.
    pub number: u64,
    /// The cells that are not empty, each with its column from 0. A far cell thus costs nothing.
    pub cells: Vec<(usize, Cell)>,
    /// How many cells a row of CSV has, with the empty ones.
    pub width: Option<usize>,
}

/// What is called with each row, until it breaks.
pub(crate) type Visitor<'a> = &'a mut dyn FnMut(Row) -> ControlFlow<()>;

/// Rows that can be read any number of times.
pub(crate) trait Sheet {
    /// Reads the rows from the top.
    fn scan(&mut self, visit: Visitor<'_>) -> Result<()>;
}

/// A copy of CSV text.
pub(crate) struct CsvSheet {
    pub text: SpooledTempFile,
    pub separator: u8,
}

impl Sheet for CsvSheet {
    fn scan(&mut self, visit: Visitor<'_>) -> Result<()> {
        self.text.rewind()?;
        for row in csv::Rows::new(BufReader::new(&mut self.text), self.separator)? {
            let row = row?;
            let mut cells = Vec::new();
            for (column, text) in row.cells.iter().enumerate() {
                let text = plain_text(text);
                if !text.trim().is_empty() {
                    cells.push((column, Cell::Text(text.to_owned())));
                }
            }

            let row = Row {
                number: row.number,
                cells,
                width: Some(row.cells.len()),
            };
            if !row.cells.is_empty() && visit(row).is_break() {
                break;
            }
        }
        Ok(())
    }
}

/// Removes what exporters add to a cell so that a spreadsheet keeps it as text.
fn plain_text(cell: &str) -> &str {
    // Files that were joined with `cat` have a byte order mark wherever one of them began.
    let cell = cell.trim_start_matches('\u{feff}');
    if let Some(quoted) = cell.strip_prefix("=\"")
        && let Some(text) = quoted.strip_suffix('"')
        && !text.contains('"')
    {
        return text;
    }
    csv::unguarded(cell)
}

/// Returns the letters by which a spreadsheet calls a column, such as `AB` for 27.
pub(crate) fn column_letters(column: usize) -> String {
    let letter = char::from(b'A' + (column % 26) as u8);
    match column / 26 {
        0 => letter.to_string(),
        before => format!("{}{letter}", column_letters(before - 1)),
    }
}
