//! Finds the table in CSV or in a workbook, and reads its rows as records.

use std::cmp::Reverse;
use std::io::{Read, Seek};
use std::ops::ControlFlow;

use serde_json::{Map, Value};
use stipule_contracts::schema::Kinds;
use stipule_source::{csv, suggest};
use tempfile::SpooledTempFile;

use crate::cells::{Conventions, quoted};
use crate::error::{Result, TableError, invalid};
use crate::field::Field;
use crate::header::Header;
use crate::layout::Layout;
use crate::records::{Record, Unit};
use crate::sheet::{Cell, CsvSheet, Row, Sheet, column_letters};
use crate::xlsx::Workbook;

const SAMPLE_BYTES: u64 = 64 << 10;
/// A table of one column is read with this control character, so that a comma stays in its cell.
const NO_SEPARATOR: u8 = 0x1f;

/// A sheet whose header has been found.
pub(crate) struct Table {
    sheet: Box<dyn Sheet>,
    reader: RowReader,
    /// Whether the file is of a kind whose numbers usually have a decimal point.
    has_plain_numbers: bool,
}

/// Makes a value of a row.
struct RowReader {
    header: Header,
    /// The columns that fill a field, from left to right.
    columns: Vec<Column>,
}

struct Column {
    index: usize,
    name: String,
    field: Field,
    conventions: Conventions,
}

impl Table {
    /// Finds the separator under which a header names the most fields.
    pub(crate) fn in_csv(mut text: SpooledTempFile, layout: Layout<'_>) -> Result<Self> {
        let mut sample = Vec::new();
        text.by_ref().take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        text.rewind()?;
        let mut separator = csv::find_separator(&sample);
        let mut sheet = CsvSheet { text, separator };
        let mut best = Header::find(&mut sheet, layout)?;

        let score = |header: &Header| (header.matches(), header.width);
        for other in csv::SEPARATORS {
            sheet.separator = other;
            if let Ok(Some(header)) = Header::find(&mut sheet, layout)
                && header.matches() > 0
                && best
                    .as_ref()
                    .is_none_or(|best| score(&header) > score(best))
            {
                separator = other;
                best = Some(header);
            }
        }

        let header = best.ok_or_else(|| invalid("all its cells are empty"))?;
        let is_one_column = header.width == Some(1);
        sheet.separator = if is_one_column {
            NO_SEPARATOR
        } else {
            separator
        };
        Ok(Self {
            sheet: Box::new(sheet),
            reader: RowReader::new(header, layout)?,
            has_plain_numbers: separator != b';',
        })
    }

    /// Finds the table on the sheet with this `name`, or else on the only sheet that has one.
    pub(crate) fn in_workbook(
        mut workbook: Workbook,
        name: Option<&str>,
        layout: Layout<'_>,
    ) -> Result<Self> {
        let names = match name {
            Some(name) => vec![find_sheet(&workbook, name)?],
            None => workbook.visible_sheets(),
        };

        let mut tables = Vec::new();
        for name in names {
            workbook.select(&name);
            if let Some(header) = Header::find(&mut workbook, layout)? {
                tables.push((name, header));
            }
        }
        tables.sort_by_key(|(_, header)| {
            let has_data = header.has_rows_below && header.matches() > 0;
            let width = header.columns.len();
            Reverse((has_data, header.matches(), header.has_rows_below, width))
        });

        let mut tables = tables.into_iter();
        let (name, header) = tables
            .next()
            .ok_or_else(|| invalid("all its cells are empty"))?;
        let reader = RowReader::new(header, layout)?;

        let mut fitting = vec![name.clone()];
        for (other_name, other) in tables {
            if other.has_rows_below && other.rivals(&reader.header) {
                fitting.push(other_name);
            }
        }
        if fitting.len() > 1 {
            return Err(TableError::SeveralSheets(fitting));
        }

        workbook.select(&name);
        workbook.find_uncalculated_formulas()?;
        Ok(Self {
            sheet: Box::new(workbook),
            reader,
            has_plain_numbers: false,
        })
    }

    /// Calls `visit` with each row below the header. Returns notes on what was left out.
    pub(crate) fn read(
        mut self,
        mut visit: impl FnMut(Record) -> ControlFlow<()>,
    ) -> Result<Vec<String>> {
        self.learn_conventions()?;

        let reader = &self.reader;
        self.sheet.scan(&mut |row| {
            if !reader.is_data(&row) {
                return ControlFlow::Continue(());
            }
            visit(Record {
                unit: Unit::Row,
                number: row.number,
                value: reader.read(&row),
            })
        })?;
        Ok(reader.notes())
    }

    fn learn_conventions(&mut self) -> Result<()> {
        let reader = &mut self.reader;
        let depends = |column: &Column| column.field.cell_type.depends_on_column();
        if reader.columns.iter().any(depends) {
            self.sheet.scan(&mut |row| {
                reader.observe(&row);
                ControlFlow::Continue(())
            })?;
        }

        let has_commas = |column: &Column| column.conventions.numbers.has_second;
        let has_plain_numbers = self.has_plain_numbers && !reader.columns.iter().any(has_commas);
        for column in &mut reader.columns {
            column.conventions.has_plain_numbers = has_plain_numbers;
        }
        Ok(())
    }
}

fn find_sheet(workbook: &Workbook, name: &str) -> Result<String> {
    let sheets = workbook.all_sheets();

    // Excel allows no two names that differ only in case.
    let wanted = name.trim().to_lowercase();
    match sheets
        .iter()
        .find(|sheet| sheet.trim().to_lowercase() == wanted)
    {
        Some(sheet) => Ok(sheet.clone()),
        None => {
            let advice = suggest::advice(name, &sheets).unwrap_or_default();
            Err(invalid(format!("it has no sheet `{name}`; {advice}")))
        }
    }
}

impl RowReader {
    fn new(header: Header, layout: Layout<'_>) -> Result<Self> {
        let mut columns = Vec::new();
        for heading in &header.columns {
            match &heading.field {
                Ok(Some(field)) => columns.push(Column {
                    index: heading.column,
                    name: heading.name.clone(),
                    field: field.clone(),
                    conventions: Conventions::default(),
                }),
                Ok(None) => {}
                Err(problem) => return Err(invalid(format!("row {}: {problem}", header.number))),
            }
        }

        let known = layout.known_columns();
        if header.matches() == 0 && !known.is_empty() {
            let found = header.columns.iter().map(|heading| &heading.name);
            return Err(invalid(format!(
                "it has no header that names a field. The fields are {}, and row {} has {}",
                suggest::listed(known),
                header.number,
                suggest::listed(found)
            )));
        }
        if header.matches() == 0 && !header.has_rows_below {
            return Err(invalid(
                "it is not JSON, and not a table with rows below a header",
            ));
        }
        Ok(Self { header, columns })
    }

    /// Returns false for the header, for what is above or beside the table, and for a repeat of the
    /// header on a later page.
    fn is_data(&self, row: &Row) -> bool {
        let headings = &self.header.columns;
        let mut pairs = headings.iter().zip(&row.cells);
        let is_repeat = headings.len() > 1
            && headings.len() == row.cells.len()
            && pairs.all(|(heading, (_, cell))| heading.name == cell.text().trim());

        // A stray note beside the table is in no column of it. In CSV, it may be a shifted cell.
        let is_in_table = row.width.is_some()
            || self
                .header
                .columns
                .iter()
                .any(|heading| cell_at(row, heading.column).is_some());
        row.number > self.header.number && !is_repeat && is_in_table
    }

    fn observe(&mut self, row: &Row) {
        if !self.is_data(row) || self.check_width(row).is_err() {
            return;
        }
        for column in &mut self.columns {
            let cell_type = &column.field.cell_type;
            if cell_type.depends_on_column()
                && let Some(cell) = cell_at(row, column.index)
            {
                cell_type.observe(cell, &mut column.conventions);
            }
        }
    }

    fn read(&self, row: &Row) -> Result<Value, String> {
        self.check_width(row)?;

        let mut record = Map::new();
        for column in &self.columns {
            let Some(cell) = cell_at(row, column.index) else {
                continue;
            };
            let value = column.field.cell_type.read(cell, column.conventions);
            let value = value.map_err(|problem| format!("column {}: {problem}", column.label()))?;
            if !insert(&mut record, &column.field.path, value) {
                return Err(self.conflict(column));
            }
        }

        // A field that must be there and may be null has no other way to be empty.
        for Column { field, .. } in &self.columns {
            if field.is_required && field.cell_type.kinds.overlaps(Kinds::NULL) {
                insert_null(&mut record, &field.path);
            }
        }
        Ok(Value::Object(record))
    }

    /// Fails for a row of CSV that is wider than the header, since its cells have shifted.
    fn check_width(&self, row: &Row) -> Result<(), String> {
        if let Some(width) = self.header.width
            && let Some((last, _)) = row.cells.last()
            && *last >= width
        {
            return Err(format!(
                "it has {} cells and the header has {width}; put quotes around a cell that has the \
                 separator in it",
                last + 1
            ));
        }

        // A header may end in empty cells, which would hide that a row has shifted.
        if self.header.width.is_some()
            && let Some(heading) = self.header.columns.last()
            && cell_at(row, heading.column + 1).is_some()
            && let Some(number) = split_number(row)
        {
            return Err(format!(
                "it has a cell without a header, so `{number}` may be one number that has been \
                 split; put quotes around that number, or give the last column a header"
            ));
        }
        Ok(())
    }

    fn conflict(&self, column: &Column) -> String {
        let path = &column.field.path;
        let overlaps = |other: &&Column| {
            other.field.path.starts_with(path) || path.starts_with(&other.field.path)
        };
        let other = self.columns.iter().find(overlaps).unwrap_or(column);
        format!(
            "the columns {} and {} give different values for `{}`; rename or remove one",
            other.label(),
            column.label(),
            path.join(".")
        )
    }

    fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        if self.header.rows_above > 0 {
            let number = self.header.number;
            notes.push(format!(
                "the header is row {number}, and the rows above it are left out"
            ));
        }

        let mut extra = Vec::new();
        for heading in &self.header.columns {
            if matches!(heading.field, Ok(None)) {
                extra.push(&heading.name);
            }
        }
        if !extra.is_empty() {
            let names = suggest::listed(extra);
            notes.push(format!(
                "these columns name no field, and are left out: {names}"
            ));
        }
        notes
    }
}

impl Column {
    /// Returns how messages call the column, as in "C (`total`)".
    fn label(&self) -> String {
        format!("{} ({})", column_letters(self.index), quoted(&self.name))
    }
}

fn cell_at(row: &Row, column: usize) -> Option<&Cell> {
    let position = row.cells.binary_search_by_key(&column, |(index, _)| *index);
    Some(&row.cells[position.ok()?].1)
}

/// Puts a value at a path. Returns false if another value is there already.
fn insert(object: &mut Map<String, Value>, path: &[String], value: Value) -> bool {
    match path {
        [] => false,
        [name] => match object.get(name) {
            Some(known) => *known == value,
            None => object.insert(name.clone(), value).is_none(),
        },
        [name, rest @ ..] => match object.entry(name).or_insert_with(|| Map::new().into()) {
            Value::Object(inner) => insert(inner, rest, value),
            _ => false,
        },
    }
}

/// Puts null at a path that has no value, provided that the object for it exists.
fn insert_null(object: &mut Map<String, Value>, path: &[String]) {
    match path {
        [] => {}
        [name] => _ = object.entry(name).or_insert(Value::Null),
        [name, rest @ ..] => {
            if let Some(Value::Object(inner)) = object.get_mut(name) {
                insert_null(inner, rest);
            }
        }
    }
}

/// Returns two neighbouring cells that would be one number with a comma between them.
fn split_number(row: &Row) -> Option<String> {
    for ((_, left), (_, right)) in row.cells.iter().zip(row.cells.iter().skip(1)) {
        let joined = format!("{},{}", left.text(), right.text());
        if !left.text().is_empty() && crate::numbers::read(&joined).is_some() {
            return Some(joined);
        }
    }
    None
}
