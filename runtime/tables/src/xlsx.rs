//! Reads the sheets of an Excel workbook cell by cell, within limits.

use std::collections::HashSet;
use std::fmt::Display;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::mem;
use std::panic::{self, AssertUnwindSafe};

use calamine::{DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Style, Xlsx};
use quick_xml::events::Event;
use stipule_source::csv::{MAX_COLUMNS, MAX_ROW_BYTES};
use tempfile::SpooledTempFile;
use zip::ZipArchive;

use crate::error::{Result, TableError, invalid};
use crate::sheet::{Cell, Row, Sheet, Visitor};

pub(crate) const MAX_FILE_BYTES: u64 = 100 << 20;
/// The limit on all parts of the archive together, and on the text in the cells of one sheet.
const MAX_UNPACKED_BYTES: u64 = 512 << 20;
/// The limit on the parts other than sheets and pictures together, since they are held in memory.
const MAX_HELD_BYTES: u64 = 128 << 20;
const MAX_SHEETS: usize = 1000;
/// The most rows that Excel has.
const MAX_ROWS: u64 = 1 << 20;
/// Excel has at most 65,490 cell formats, each of which takes a few tags.
const MAX_STYLE_TAGS: usize = 300_000;
const MAX_STYLE_TAG_BYTES: usize = 1024;
/// Excel keeps this many digits of a number.
const EXCEL_DIGITS: usize = 15;
const SECONDS_PER_DAY: f64 = 86_400.0;
/// The day after 9999-12-31, as Excel counts days.
const END_OF_DAYS: f64 = 2_958_466.0;

/// A workbook, of which one sheet is selected.
pub(crate) struct Workbook {
    xlsx: Xlsx<BufReader<SpooledTempFile>>,
    selected: String,
    /// The cells of the selected sheet that have a formula and no value.
    uncalculated: HashSet<(u32, u32)>,
}

impl Workbook {
    pub(crate) fn open(mut file: SpooledTempFile) -> Result<Self> {
        if file.seek(SeekFrom::End(0))? > MAX_FILE_BYTES {
            let limit = MAX_FILE_BYTES >> 20;
            return Err(invalid(format!(
                "it is larger than {limit} MiB; save it as CSV"
            )));
        }
        guarded(|| check_archive(&mut file))?;

        file.rewind()?;
        let xlsx = guarded(|| Xlsx::new(BufReader::new(file)).map_err(damaged))?;
        if xlsx.sheets_metadata().len() > MAX_SHEETS {
            return Err(invalid(format!("it has more than {MAX_SHEETS} sheets")));
        }
        Ok(Self {
            xlsx,
            selected: String::new(),
            uncalculated: HashSet::new(),
        })
    }

    /// Returns the names of all sheets, also the hidden ones.
    pub(crate) fn all_sheets(&self) -> Vec<String> {
        self.xlsx.sheet_names()
    }

    /// Returns the names of the sheets that have cells and are not hidden.
    pub(crate) fn visible_sheets(&self) -> Vec<String> {
        let mut names = Vec::new();
        for sheet in self.xlsx.sheets_metadata() {
            if sheet.typ == SheetType::WorkSheet && sheet.visible == SheetVisible::Visible {
                names.push(sheet.name.clone());
            }
        }
        names
    }

    pub(crate) fn select(&mut self, sheet: &str) {
        sheet.clone_into(&mut self.selected);
        self.uncalculated.clear();
    }

    /// Finds the formulas that a program has written and nothing has calculated. They would
    /// otherwise pass for empty cells.
    pub(crate) fn find_uncalculated_formulas(&mut self) -> Result<()> {
        guarded(|| {
            let cells = self.xlsx.worksheet_cells_reader(&self.selected);
            let mut cells = cells.map_err(damaged)?;
            while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
                if cell.formula.is_some() && cell.value == DataRef::Empty {
                    self.uncalculated.insert(cell.pos);
                }
            }
            Ok(())
        })
    }

    fn scan_cells(&mut self, visit: Visitor<'_>) -> Result<()> {
        let cells = self.xlsx.worksheet_cells_reader(&self.selected);
        let mut cells = cells.map_err(damaged)?;
        let mut rows = RowBuilder::default();

        while let Some((cell, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
            let position = cell.get_position();
            let converted = if self.uncalculated.contains(&position) {
                let problem = "its formula has no value yet; open the workbook and save it again";
                Some(Cell::Broken(problem.to_owned()))
            } else {
                convert(cell.get_value(), cells.styles().get(style))
            };

            if let Some(cell) = converted
                && let Some(row) = rows.add(position, cell)?
                && visit(row).is_break()
            {
                return Ok(());
            }
        }
        if let Some(row) = rows.take_row() {
            _ = visit(row);
        }
        Ok(())
    }
}

impl Sheet for Workbook {
    fn scan(&mut self, visit: Visitor<'_>) -> Result<()> {
        guarded(|| self.scan_cells(visit))
    }
}

/// Gathers cells into rows.
#[derive(Default)]
struct RowBuilder {
    number: u64,
    cells: Vec<(usize, Cell)>,
    row_bytes: usize,
    sheet_bytes: u64,
}

impl RowBuilder {
    /// Adds a cell. If it starts a row, returns the row before.
    fn add(&mut self, (row, column): (u32, u32), cell: Cell) -> Result<Option<Row>> {
        let number = u64::from(row) + 1;
        let column = column as usize;
        if number > MAX_ROWS || column >= MAX_COLUMNS {
            return Err(damaged("a cell is outside the sheet"));
        }
        if let Some((last_column, _)) = self.cells.last()
            && (number, column) <= (self.number, *last_column)
        {
            return Err(damaged(format!(
                "the cells of row {number} are out of order"
            )));
        }

        let mut finished = None;
        if number != self.number {
            finished = self.take_row();
            self.number = number;
        }

        // Any number of cells can share one long text, so the size of the file does not bound this.
        let bytes = cell.text().len();
        self.row_bytes += bytes;
        self.sheet_bytes += bytes as u64;
        if self.row_bytes > MAX_ROW_BYTES {
            let limit = MAX_ROW_BYTES >> 20;
            return Err(invalid(format!("row {number} is longer than {limit} MiB")));
        }
        if self.sheet_bytes > MAX_UNPACKED_BYTES {
            return Err(too_large(MAX_UNPACKED_BYTES));
        }
        self.cells.push((column, cell));
        Ok(finished)
    }

    fn take_row(&mut self) -> Option<Row> {
        if self.cells.is_empty() {
            return None;
        }
        self.row_bytes = 0;
        Some(Row {
            number: self.number,
            cells: mem::take(&mut self.cells),
            width: None,
        })
    }
}

fn convert(value: &DataRef<'_>, style: Option<&Style>) -> Option<Cell> {
    let text = match value {
        DataRef::Empty => return None,
        DataRef::Bool(value) => return Some(Cell::Boolean(*value)),
        DataRef::Int(value) => return Some(number_cell(*value as f64, style)),
        DataRef::Float(value) => return Some(number_cell(*value, style)),
        DataRef::DateTime(value) => return Some(date_cell(value)),
        DataRef::Error(error) => return Some(Cell::Broken(format!("it has the error `{error}`"))),
        DataRef::SharedString(text) => text.trim(),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            text.trim()
        }
    };
    if text.is_empty() {
        return None;
    }
    Some(Cell::Text(text.to_owned()))
}

fn number_cell(value: f64, style: Option<&Style>) -> Cell {
    // A formula's result has noise in the digits that Excel never shows.
    let mut value = value;
    if value.fract() != 0.0 {
        let rounded = format!("{value:.*e}", EXCEL_DIGITS - 1);
        value = rounded.parse().unwrap_or(value);
    }
    if !value.is_finite() {
        return Cell::Broken("it is not a finite number".to_owned());
    }

    // A format such as `00000` is how a sheet keeps the zeros of a postal code.
    let format = style.and_then(|style| style.number_format.as_ref());
    let width = match format {
        Some(format) if format.format_code.bytes().all(|byte| byte == b'0') => {
            format.format_code.len()
        }
        _ => 0,
    };
    let text = format!("{value:0width$}");
    Cell::Number { value, text }
}

/// Returns a date, a time or a duration as ISO 8601 spells it, which no column can misread.
fn date_cell(value: &ExcelDateTime) -> Cell {
    let days = value.as_f64();
    if !(0.0..END_OF_DAYS).contains(&days) {
        return Cell::Broken("its date is out of range".to_owned());
    }
    if value.is_duration() || days < 1.0 {
        let total = (days * SECONDS_PER_DAY).round() as u64;
        let hours = total / 3600;
        let minutes = total / 60 % 60;
        return Cell::Text(format!("{hours:02}:{minutes:02}:{:02}", total % 60));
    }

    let (year, month, day, hour, minute, second, millisecond) = value.to_ymd_hms_milli();
    let mut text = format!("{year:04}-{month:02}-{day:02}");
    if days.fract() != 0.0 {
        text += &format!("T{hour:02}:{minute:02}:{second:02}");
    }
    if millisecond != 0 {
        text += &format!(".{millisecond:03}");
    }
    Cell::Text(text)
}

/// Unpacks every part once and throws it away, since the sizes that an archive states can lie.
fn check_archive(file: &mut SpooledTempFile) -> Result<()> {
    let mut archive = ZipArchive::new(BufReader::new(file)).map_err(damaged)?;
    let mut total_bytes = 0;
    let mut held_bytes = 0;

    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
        let is_held = [
            "sharedstrings.xml",
            "styles.xml",
            "workbook.xml",
            "theme1.xml",
            ".rels",
        ]
        .iter()
        .any(|ending| name.ends_with(ending));

        let mut room = MAX_UNPACKED_BYTES - total_bytes;
        let mut limit = MAX_UNPACKED_BYTES;
        if is_held && MAX_HELD_BYTES - held_bytes < room {
            room = MAX_HELD_BYTES - held_bytes;
            limit = MAX_HELD_BYTES;
        }
        if part.size() > room {
            return Err(too_large(limit));
        }
        let bytes = io::copy(&mut part.take(room + 1), &mut io::sink()).map_err(damaged)?;
        if bytes > room {
            return Err(too_large(limit));
        }

        total_bytes += bytes;
        if is_held {
            held_bytes += bytes;
        }
        if name.ends_with("styles.xml") {
            check_styles(archive.by_index(index).map_err(damaged)?)?;
        }
    }
    Ok(())
}

/// Bounds the cell formats. Each gets its own copy of a font's name and a number format, so a
/// small part could fill all memory.
fn check_styles(part: impl Read) -> Result<()> {
    let mut xml = quick_xml::Reader::from_reader(BufReader::new(part));
    xml.config_mut().check_end_names = false;
    let mut buffer = Vec::new();
    let mut tags = 0;
    loop {
        buffer.clear();
        match xml.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Eof => return Ok(()),
            Event::Start(_) | Event::Empty(_) => tags += 1,
            _ => continue,
        }

        // The first tag is long, because it declares the namespaces.
        if tags > MAX_STYLE_TAGS || (tags > 1 && buffer.len() > MAX_STYLE_TAG_BYTES) {
            return Err(invalid(
                "its cell formats are too many or too long; save it as CSV",
            ));
        }
    }
}

/// Turns a panic of the parser, which a damaged file can cause, into an error.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    match panic::catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result,
        Err(_) => Err(damaged("its content is malformed")),
    }
}

fn damaged(cause: impl Display) -> TableError {
    invalid(format!(
        "it is damaged, or is not an xlsx workbook ({cause})"
    ))
}

fn too_large(limit: u64) -> TableError {
    let limit = limit >> 20;
    invalid(format!(
        "it unpacks to more than {limit} MiB; save it as CSV"
    ))
}
