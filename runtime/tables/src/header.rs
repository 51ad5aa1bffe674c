//! Finds the header of a table, which may have a title and other rows above it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use stipule_source::json;

use crate::error::Result;
use crate::field::Field;
use crate::layout::Layout;
use crate::numbers;
use crate::sheet::{Row, Sheet};

/// The header is among this many rows that are not empty.
const MAX_HEADER_ROW: usize = 50;
/// No more of a cell is kept as a name, since most rows that are tried hold data.
const MAX_NAME_CHARS: usize = 300;

/// A row, read as a header.
pub(crate) struct Header {
    pub number: u64,
    pub columns: Vec<Heading>,
    /// How many cells the row has in CSV, with the empty ones.
    pub width: Option<usize>,
    /// How many rows that are not empty stand above it.
    pub rows_above: usize,
    pub has_rows_below: bool,
}

/// One cell of a header.
pub(crate) struct Heading {
    pub column: usize,
    pub name: String,
    /// The field that the column fills, or what is wrong with its name.
    pub field: Result<Option<Field>, String>,
}

impl Header {
    /// Returns the row that names the most fields. Returns nothing if the sheet is empty.
    pub(crate) fn find(sheet: &mut dyn Sheet, layout: Layout<'_>) -> Result<Option<Self>> {
        let mut best: Option<Self> = None;
        let mut first_row = None;
        let mut single_cells = 0;
        let mut count = 0;
        let scanned = sheet.scan(&mut |row| {
            let header = Self::of(&row, count, layout);
            match &mut best {
                Some(best) if !header.is_better_than(best) => best.has_rows_below = true,
                _ => best = Some(header),
            }
            if row.cells.len() == 1 {
                single_cells += 1;
            }
            first_row.get_or_insert(row);
            count += 1;
            if count < MAX_HEADER_ROW {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });

        // A mistake below the header is reported when the rows are read.
        if best.as_ref().is_some_and(|header| header.matches() > 0) {
            return Ok(best);
        }
        scanned?;

        // In a table of one column, a cell with a comma does not make the header a title.
        if 2 * single_cells > count
            && let Some(row) = first_row
        {
            let mut header = Self::of(&row, 0, layout);
            header.has_rows_below = count > 1;
            return Ok(Some(header));
        }
        Ok(best)
    }

    fn of(row: &Row, rows_above: usize, layout: Layout<'_>) -> Self {
        let mut names = Vec::new();
        for (_, cell) in &row.cells {
            names.push(json::shorten(cell.text().trim(), MAX_NAME_CHARS));
        }

        let fields = layout.fields(&names);
        let mut columns = Vec::new();
        for ((name, field), (column, _)) in names.into_iter().zip(fields).zip(&row.cells) {
            let column = *column;
            columns.push(Heading {
                column,
                name,
                field,
            });
        }
        Self {
            number: row.number,
            columns,
            width: row.width,
            rows_above,
            has_rows_below: false,
        }
    }

    /// Returns whether this row is likelier to be the header than one above it.
    fn is_better_than(&self, above: &Self) -> bool {
        if self.matches() != above.matches() {
            return self.matches() > above.matches();
        }

        let is_number = |heading: &Heading| numbers::read(&heading.name).is_some();
        if self.matches() == 0 && self.columns.iter().any(is_number) {
            return false;
        }

        // A title is one cell on the left, and may happen to be the name of a field.
        let is_title = match above.columns.as_slice() {
            [only] => self
                .columns
                .iter()
                .all(|heading| heading.column >= only.column),
            _ => false,
        };
        let is_much_wider = self.matches() == 0 && self.columns.len() > 2 * above.columns.len();
        (is_title && self.columns.len() > 1) || is_much_wider
    }

    fn fields(&self) -> impl Iterator<Item = &Field> {
        self.columns
            .iter()
            .filter_map(|heading| heading.field.as_ref().ok()?.as_ref())
    }

    /// Returns how many declared fields the row names.
    pub(crate) fn matches(&self) -> usize {
        let declared = self.fields().filter(|field| field.is_declared);
        declared
            .map(|field| &field.path)
            .collect::<BTreeSet<_>>()
            .len()
    }

    /// Returns whether this header could stand in for `best`, which names at least as many fields.
    pub(crate) fn rivals(&self, best: &Self) -> bool {
        if best.matches() == 0 {
            return self.columns.len() > 1 || best.columns.len() == 1;
        }
        let has = |wanted: &Field| self.fields().any(|field| field.path == wanted.path);
        self.matches() > 0 && best.fields().filter(|field| field.is_required).all(has)
    }
}
