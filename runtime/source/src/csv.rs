//! Reads the rows of CSV as people and spreadsheets save it, and writes cells that are safe to open.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, BufRead, Chain, Read};

use csv_core::{ReadFieldResult, ReaderBuilder};
use encoding_rs::WINDOWS_1252;
use serde_json::Value;

use crate::json;

/// The separators that are looked for. Of two that fit equally well the earlier one wins, since a
/// comma is the likeliest to be part of a cell.
pub const SEPARATORS: [u8; 4] = *b"\t;,|";
/// The most bytes in the cells of one row.
pub const MAX_ROW_BYTES: usize = 64 << 20;
/// The most cells in one row, which is also the most that Excel has.
pub const MAX_COLUMNS: usize = 16_384;

const SAMPLE_BYTES: usize = 256 << 10;
const SAMPLE_ROWS: usize = 100;

/// Why CSV could not be read. Nothing can be read after such an error.
#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    /// The text ends inside quotes.
    #[error("row {0} has a quote that is never closed")]
    OpenQuote(u64),
    /// A row has more than [`MAX_ROW_BYTES`].
    #[error("row {0} is longer than {max} MiB", max = MAX_ROW_BYTES >> 20)]
    TooLong(u64),
    /// A row has more than [`MAX_COLUMNS`].
    #[error("row {0} has more than {MAX_COLUMNS} cells")]
    TooWide(u64),
    /// A row is not text in an encoding that is known.
    #[error("row {0} is not UTF-8 or Windows-1252 text; save the file as UTF-8")]
    NotText(u64),
    /// The reader failed.
    #[error("{0}")]
    Io(#[from] io::Error),
}

/// A row that has something in at least one cell.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The number that a spreadsheet shows for the row. It starts at 1, and counts empty rows.
    pub number: u64,
    /// The cells. Those that were not in quotes have no spaces at their ends.
    pub cells: Vec<String>,
}

/// Reads all rows of a text. If no `separator` is given, it is found.
pub fn parse(text: &str, separator: Option<u8>) -> Result<Vec<Row>, CsvError> {
    let bytes = text.trim_start_matches('\u{feff}').as_bytes();
    let separator = separator.unwrap_or_else(|| find_separator(bytes));
    Rows::new(bytes, separator)?.collect()
}

/// Returns the separator that a `sep=` line names, or else the one that gives the most rows of
/// equal width. `start` is the text or its beginning.
pub fn find_separator(start: &[u8]) -> u8 {
    if let Some((separator, _)) = separator_line(start) {
        return separator;
    }

    let sample = &start[..start.len().min(SAMPLE_BYTES)];
    let mut best = b',';
    let mut best_count = 0;
    for separator in SEPARATORS {
        let count = count_even_rows(sample, separator);
        if count > best_count {
            best = separator;
            best_count = count;
        }
    }
    best
}

/// Returns how many of the first rows have the most usual width, other than a width of one.
fn count_even_rows(sample: &[u8], separator: u8) -> usize {
    let Ok(rows) = Rows::new(sample, separator) else {
        return 0;
    };

    let mut counts = BTreeMap::new();
    for row in rows.take(SAMPLE_ROWS).flatten() {
        if row.cells.len() > 1 {
            *counts.entry(row.cells.len()).or_insert(0) += 1;
        }
    }
    counts.into_values().max().unwrap_or(0)
}

/// Reads Excel's first line `sep=;`, and returns the separator and the length of the line.
fn separator_line(start: &[u8]) -> Option<(u8, usize)> {
    let end = start.iter().position(|byte| b"\r\n".contains(byte))?;
    let line = &start[..end];
    let line = line.strip_prefix(b"\"").unwrap_or(line);
    let line = line.strip_suffix(b"\"").unwrap_or(line);

    let (separator, key) = line.split_last()?;
    if !key.eq_ignore_ascii_case(b"sep=") {
        return None;
    }
    let line_end = if start[end..].starts_with(b"\r\n") {
        2
    } else {
        1
    };
    Some((*separator, end + line_end))
}

/// Reads rows one at a time, and leaves out the empty ones. Rows end in LF, CRLF or CR.
pub struct Rows<R> {
    /// The text with one more line end, so that only an open quote can reach the end of it.
    input: Chain<R, &'static [u8]>,
    parser: csv_core::Reader,
    number: u64,
    /// The last byte that was read, to tell the two halves of a CRLF from an empty row.
    last_byte: u8,
    has_failed: bool,
}

impl<R: BufRead> Rows<R> {
    /// Starts to read UTF-8 or Windows-1252. A `sep=` line overrides `separator`, and is no row.
    pub fn new(mut reader: R, mut separator: u8) -> Result<Self, CsvError> {
        if let Some((named, length)) = separator_line(reader.fill_buf()?) {
            separator = named;
            reader.consume(length);
        }
        Ok(Self {
            input: reader.chain(&b"\n"[..]),
            parser: ReaderBuilder::new().delimiter(separator).build(),
            number: 0,
            last_byte: 0,
            has_failed: false,
        })
    }

    fn next_row(&mut self) -> Result<Option<Row>, CsvError> {
        while self.skip_blank_lines()? {
            self.number += 1;
            let cells = self.read_cells()?;
            if cells.iter().any(|cell| !cell.trim().is_empty()) {
                let number = self.number;
                return Ok(Some(Row { number, cells }));
            }
        }
        Ok(None)
    }

    /// Counts blank lines, which the parser would skip unseen. Returns whether a row follows.
    fn skip_blank_lines(&mut self) -> io::Result<bool> {
        loop {
            match self.skip_spaces()? {
                None => return Ok(false),
                Some(b'\n') if self.last_byte == b'\r' => self.last_byte = b'\n',
                Some(byte @ (b'\r' | b'\n')) => {
                    self.last_byte = byte;
                    self.number += 1;
                }
                Some(_) => return Ok(true),
            }
            self.input.consume(1);
        }
    }

    /// Returns the next byte that is not a space, and leaves it unread.
    fn skip_spaces(&mut self) -> io::Result<Option<u8>> {
        loop {
            let next = self.input.fill_buf()?.first().copied();
            if next != Some(b' ') {
                return Ok(next);
            }
            self.input.consume(1);
        }
    }

    fn read_cells(&mut self) -> Result<Vec<String>, CsvError> {
        let mut cells = Vec::new();
        let mut room = MAX_ROW_BYTES;
        let mut bytes = Vec::new();
        loop {
            // People type a space after a comma, and still mean the quote that follows.
            let is_quoted = self.skip_spaces()? == Some(b'"');
            let is_last = self.read_cell(&mut bytes, room)?;
            room -= bytes.len();

            let text = decode(&bytes).ok_or(CsvError::NotText(self.number))?;
            let text = if is_quoted { &text } else { text.trim() };
            cells.push(text.to_owned());
            if is_last {
                return Ok(cells);
            }
            if cells.len() == MAX_COLUMNS {
                return Err(CsvError::TooWide(self.number));
            }
        }
    }

    /// Reads one cell of at most `room` bytes into `cell`. Returns whether it ends its row.
    fn read_cell(&mut self, cell: &mut Vec<u8>, room: usize) -> Result<bool, CsvError> {
        cell.clear();
        let mut piece = [0; 512];
        loop {
            let input = self.input.fill_buf()?;
            if input.is_empty() {
                return Err(CsvError::OpenQuote(self.number));
            }
            let (result, read, written) = self.parser.read_field(input, &mut piece);
            if let Some(&byte) = input[..read].last() {
                self.last_byte = byte;
            }
            self.input.consume(read);

            cell.extend_from_slice(&piece[..written]);
            if cell.len() > room {
                return Err(CsvError::TooLong(self.number));
            }
            if let ReadFieldResult::Field { record_end } = result {
                return Ok(record_end);
            }
        }
    }
}

impl<R: BufRead> Iterator for Rows<R> {
    type Item = Result<Row, CsvError>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.has_failed {
            return None;
        }
        let row = self.next_row();
        self.has_failed = row.is_err();
        row.transpose()
    }
}

/// Decodes a cell as UTF-8, or else as Windows-1252, which is what Excel's plain "CSV" is.
fn decode(bytes: &[u8]) -> Option<Cow<'_, str>> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Some(text.into());
    }

    // Any bytes decode as Windows-1252, but no language that uses it has such a run of them.
    let is_other_script = bytes
        .windows(4)
        .any(|run| run.iter().all(|byte| !byte.is_ascii()));
    if is_other_script || bytes.contains(&0) {
        return None;
    }
    Some(WINDOWS_1252.decode_without_bom_handling(bytes).0)
}

/// Returns the text of the cell for a value: nothing for null, and JSON for a list or an object.
///
/// Text that a spreadsheet would take for a formula gets a `'` before it. A number never does.
pub fn cell(value: &Value) -> Cow<'_, str> {
    match value {
        Value::Null => "".into(),
        Value::String(text) => text_cell(text),
        other => json::to_text(other),
    }
}

/// Returns text with a `'` before it if a spreadsheet would take it for a formula.
pub fn text_cell(text: &str) -> Cow<'_, str> {
    if is_formula(text) {
        format!("'{text}").into()
    } else {
        text.into()
    }
}

/// Removes the `'` that [`text_cell`] adds, so that a table that was written reads back the same.
pub fn unguarded(cell: &str) -> &str {
    match cell.strip_prefix('\'') {
        Some(text) if is_formula(text) => text,
        _ => cell,
    }
}

fn is_formula(text: &str) -> bool {
    // Text that only looks guarded is guarded too, or reading it back would take its own `'`.
    let text = text.trim_start_matches('\'');
    if text.starts_with(['\t', '\r']) {
        return true;
    }
    let signs = ['=', '+', '-', '@', '＝', '＋', '－', '＠'];
    text.trim_start().starts_with(signs) && !is_negative_number(text)
}

fn is_negative_number(text: &str) -> bool {
    let Some(digits) = text.strip_prefix('-') else {
        return false;
    };
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    digits.split(['.', ',']).all(is_digits)
}

/// Joins cells into a row, with quotes where they are needed, and without a line end.
pub fn join_row<S: AsRef<str>>(cells: impl IntoIterator<Item = S>, separator: u8) -> String {
    let separator = char::from(separator);
    let mut row = String::new();
    for (index, cell) in cells.into_iter().enumerate() {
        if index > 0 {
            row.push(separator);
        }

        // Every separator is quoted, so that no reader which guesses finds the wrong one.
        let cell = cell.as_ref();
        if cell.contains([separator, '"', '\r', '\n', '\t', ';', ',', '|']) || cell != cell.trim() {
            row += &format!("\"{}\"", cell.replace('"', "\"\""));
        } else {
            row += cell;
        }
    }
    row
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    fn cells(text: &str) -> Vec<Vec<String>> {
        let rows = parse(text, None).unwrap();
        rows.into_iter().map(|row| row.cells).collect()
    }

    #[test]
    fn the_separator_is_found() {
        let expected = [["a", "b"], ["1,5", "x"]];
        assert_eq!(cells("a;b\n1,5;x"), expected);
        assert_eq!(cells("a\tb\r1,5\tx\r"), expected);
        assert_eq!(cells("\u{feff}sep=:\r\na:b\r\n1,5:x\r\n"), expected);
        assert_eq!(cells("a, b\n \"1,5\", x \n"), expected);
        assert_eq!(cells("id,tags\n1,a;b\n2,c;d")[2], ["2", "c;d"]);
    }

    #[test]
    fn rows_have_the_numbers_that_a_spreadsheet_shows() {
        for line_end in ["\n", "\r\n", "\r"] {
            let text = "\na,b\n\"two\nlines\",1\n\n,\n  \nc,d".replace('\n', line_end);
            let rows = parse(&text, None).unwrap();
            let numbers: Vec<_> = rows.iter().map(|row| row.number).collect();
            assert_eq!(numbers, [2, 3, 7]);
        }
    }

    #[test]
    fn an_open_quote_does_not_swallow_the_other_rows() {
        let error = parse("a,b\n1,\"x\n2,y\n", None).unwrap_err();
        assert!(matches!(error, CsvError::OpenQuote(2)));
    }

    #[test]
    fn text_never_becomes_a_formula_and_a_negative_number_stays_a_number() {
        assert_eq!(cell(&json!("=1+1")), "'=1+1");
        assert_eq!(cell(&json!(" @SUM(A1)")), "' @SUM(A1)");
        assert_eq!(cell(&json!("-1+1")), "'-1+1");
        assert_eq!(cell(&json!("-12.50")), "-12.50");
        assert_eq!(cell(&json!(-12.5)), "-12.5");
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn a_written_row_reads_back(texts in prop::collection::vec("[a1é =+'\",;\r\n\t-]{0,6}", 0..5)) {
            let mut written = vec![Cow::from("first")];
            written.extend(texts.iter().map(|text| text_cell(text)));

            let rows = parse(&join_row(&written, b';'), Some(b';')).unwrap();

            let read: Vec<_> = rows[0].cells[1..].iter().map(|cell| unguarded(cell)).collect();
            prop_assert_eq!(read, texts.iter().map(String::as_str).collect::<Vec<_>>());
        }
    }
}
