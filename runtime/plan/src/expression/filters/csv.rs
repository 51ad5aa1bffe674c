//! `from_csv` and `to_csv`.

use indexmap::{IndexMap, IndexSet};
use serde_json::{Map, Value};
use stipule_source::csv::{self, Row, Rows};
use stipule_source::{json, suggest};

use super::Invocation;
use crate::expression::EvalError;
use crate::expression::eval::WORK_PER_NODE;
use crate::expression::value::{is_true, items_of};

/// How many rows are searched for the header, if its columns are known.
const MAX_TITLE_ROWS: usize = 20;
const MAX_QUOTED_CHARS: usize = 200;

/// The position of each column that is read, by its name.
type Columns = IndexMap<String, usize>;

pub(super) fn check_columns(columns: &Value) -> Result<(), EvalError> {
    column_names(columns).map(drop)
}

pub(super) fn check_delimiter(delimiter: &Value) -> Result<(), EvalError> {
    separator(delimiter).map(drop)
}

/// Returns an object for each row below the header. Every cell is text.
pub(super) fn read(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let bytes = call.text().trim_start_matches('\u{feff}').as_bytes();
    call.charge(bytes.len())?;
    let wanted = call.given("columns").map(column_names).transpose()?;
    let separator = match call.given("delimiter") {
        Some(delimiter) => separator(delimiter)?,
        None => csv::find_separator(bytes),
    };

    let rows = Rows::new(bytes, separator).map_err(unreadable)?;
    let mut rows = rows.map(|row| row.map_err(unreadable));
    let Some(first) = rows.next().transpose()? else {
        return Ok(Value::Array(Vec::new()));
    };
    let header;
    let columns;
    if let Some(wanted) = &wanted {
        header = find_header(first, &mut rows, wanted)?;
        columns = wanted_columns(&header, wanted)?;
    } else {
        header = first;
        columns = all_columns(&header)?;
    }

    // Each row repeats the names, so the result can be far larger than the text.
    let work_per_row = columns.keys().map(|name| name.len() + WORK_PER_NODE).sum();
    let mut objects = Vec::new();
    for row in rows {
        let row = row?;
        call.charge(work_per_row)?;
        refuse_stray_cells(&row, &header, wanted.is_none())?;

        let mut object = Map::new();
        for (name, &position) in &columns {
            let cell = row.cells.get(position).map_or("", String::as_str);
            object.insert(name.clone(), csv::unguarded(cell).into());
        }
        objects.push(Value::Object(object));
    }
    Ok(objects.into())
}

/// Returns the first row that has all wanted columns. Whatever is above it is a title.
fn find_header(
    first: Row,
    later: &mut impl Iterator<Item = Result<Row, EvalError>>,
    wanted: &[&str],
) -> Result<Row, EvalError> {
    let count_found = |row: &Row| {
        let found = wanted
            .iter()
            .filter(|name| !positions(row, name).is_empty());
        found.count()
    };

    // If no row has them all, the nearest one makes the best message.
    let mut best = first;
    for _ in 0..MAX_TITLE_ROWS {
        if count_found(&best) == wanted.len() {
            break;
        }
        let Some(row) = later.next().transpose()? else {
            break;
        };
        if count_found(&row) > count_found(&best) {
            best = row;
        }
    }
    Ok(best)
}

/// Returns where a header has a name. Letter case and spaces count only if they tell columns apart.
fn positions(header: &Row, name: &str) -> Vec<usize> {
    let name_letters = letters_of(name);
    let mut exact = Vec::new();
    let mut loose = Vec::new();
    for (position, cell) in header.cells.iter().enumerate() {
        let cell = csv::unguarded(cell);
        if cell == name {
            exact.push(position);
        } else if !name_letters.is_empty() && letters_of(cell) == name_letters {
            loose.push(position);
        }
    }
    if exact.is_empty() { loose } else { exact }
}

/// Returns a name in a form in which `Order Number` equals `order_number`.
fn letters_of(name: &str) -> String {
    name.to_lowercase().replace([' ', '_', '-'], "")
}

fn wanted_columns(header: &Row, wanted: &[&str]) -> Result<Columns, EvalError> {
    let mut columns = Columns::new();
    for name in wanted {
        match positions(header, name)[..] {
            [position] => _ = columns.insert((*name).to_owned(), position),
            [] => {
                let found = json::shorten(&suggest::listed(&header.cells), MAX_QUOTED_CHARS);
                return Err(unreadable(format!(
                    "it has no column `{name}`; row {} has {found}",
                    header.number
                )));
            }
            _ => return Err(repeated_column(name)),
        }
    }
    Ok(columns)
}

/// Returns the columns that have a name.
fn all_columns(header: &Row) -> Result<Columns, EvalError> {
    let mut columns = Columns::new();
    for (position, cell) in header.cells.iter().enumerate() {
        let name = csv::unguarded(cell);
        if !name.is_empty() && columns.insert(name.to_owned(), position).is_some() {
            return Err(repeated_column(name));
        }
    }
    Ok(columns)
}

/// Refuses a cell beyond the header, which means that the row's cells have shifted. If all columns
/// are read, this also refuses a cell in a column without a name, since it would be lost.
fn refuse_stray_cells(row: &Row, header: &Row, reads_all: bool) -> Result<(), EvalError> {
    for (position, cell) in row.cells.iter().enumerate() {
        let is_stray = match header.cells.get(position) {
            Some(name) => reads_all && name.is_empty(),
            None => true,
        };
        if !is_stray || cell.is_empty() {
            continue;
        }

        let mut cause = format!(
            "row {} has a cell in column {}, for which the header in row {} has no name",
            row.number,
            position + 1,
            header.number
        );
        if reads_all {
            cause += "; to skip a title or a column, write `from_csv(columns=[…])`";
        }
        return Err(unreadable(cause));
    }
    Ok(())
}

fn repeated_column(name: &str) -> EvalError {
    let name = json::shorten(name, MAX_QUOTED_CHARS);
    unreadable(format!("it has two columns that are called `{name}`"))
}

fn unreadable(cause: impl std::fmt::Display) -> EvalError {
    EvalError::Value(format!("the CSV cannot be read: {cause}"))
}

/// Writes a row for each object or list. No cell can become a formula.
pub(super) fn write(call: &Invocation<'_>) -> Result<Value, EvalError> {
    let rows = items_of(call.subject);
    let separator = call.given("delimiter").map_or(Ok(b','), separator)?;
    let columns = match call.given("columns") {
        Some(columns) => column_names(columns)?,
        None => all_keys(rows),
    };
    // Rows with different keys make a table that is far larger than they are.
    call.charge(rows.len().saturating_mul(columns.len()))?;

    let mut text = String::new();
    if !columns.is_empty() && call.given("header").is_none_or(is_true) {
        text += &csv::join_row(columns.iter().map(|name| csv::text_cell(name)), separator);
        text.push('\n');
    }
    for row in rows {
        text += &match row {
            Value::Array(cells) => csv::join_row(cells.iter().map(csv::cell), separator),
            Value::Object(_) => {
                let cells = columns.iter().map(|name| csv::cell(&row[*name]));
                csv::join_row(cells, separator)
            }
            other => {
                let found = json::brief(other);
                let message = format!("a row of `to_csv` is an object or a list, not {found}");
                return Err(EvalError::Type(message));
            }
        };
        text.push('\n');
    }
    Ok(text.into())
}

/// Returns the keys of all objects, in the order in which each first occurs.
fn all_keys(rows: &[Value]) -> Vec<&str> {
    let mut keys = IndexSet::new();
    for object in rows.iter().filter_map(Value::as_object) {
        keys.extend(object.keys().map(String::as_str));
    }
    keys.into_iter().collect()
}

fn column_names(columns: &Value) -> Result<Vec<&str>, EvalError> {
    let mut names = IndexSet::new();
    for column in items_of(columns) {
        let problem = match column.as_str() {
            None => "is not a name in quotes",
            Some(_) if names.len() == csv::MAX_COLUMNS => "is one more than a table can have",
            Some(name) if names.insert(name) => continue,
            Some(_) => "is there twice",
        };
        let message = format!("in `columns`, {} {problem}", json::brief(column));
        return Err(EvalError::Value(message));
    }
    Ok(names.into_iter().collect())
}

fn separator(delimiter: &Value) -> Result<u8, EvalError> {
    match delimiter.as_str().map(str::as_bytes) {
        Some(&[byte]) if csv::SEPARATORS.contains(&byte) => Ok(byte),
        _ => Err(EvalError::Value(format!(
            r"the `delimiter` must be ',', ';', '|' or '\t', not {}",
            json::brief(delimiter)
        ))),
    }
}
