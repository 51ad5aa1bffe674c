//! Lays text out as tables, labelled lines and paragraphs.

use serde_json::Value;
use stipule_contracts::file::FileRef;

use super::files::as_text;
use super::style::{DIM, styled};
use super::text::brief_text;

const LABEL_WIDTH: usize = 9;
const COLUMN_GAP: usize = 2;
const MAX_FIELDS: usize = 12;

/// The cells of one row of a table.
pub(super) type Row = Vec<String>;

/// Lines up the columns of some rows. The rows may differ in length.
pub(super) fn table(rows: &[Row]) -> String {
    let widths = column_widths(rows);

    let mut lines = Vec::new();
    for row in rows {
        let mut line = String::new();
        for (cell, width) in row.iter().zip(&widths) {
            line += cell;
            line += &" ".repeat(width - visible_width(cell) + COLUMN_GAP);
        }
        lines.push(line.trim_end().to_owned());
    }
    lines.join("\n")
}

fn column_widths(rows: &[Row]) -> Vec<usize> {
    let column_count = rows.iter().map(Vec::len).max().unwrap_or(0);

    let mut widths = vec![0; column_count];
    for row in rows {
        for (column, cell) in row.iter().enumerate() {
            widths[column] = widths[column].max(visible_width(cell));
        }
    }
    widths
}

/// Counts the characters of a cell, without its escape codes.
fn visible_width(cell: &str) -> usize {
    let unstyled = anstream::adapter::strip_str(cell).to_string();
    unstyled.chars().count()
}

/// Starts a new line with an indented label, and puts the lines of `text` beside it.
pub(super) fn labelled(label: &str, text: &str) -> String {
    let label = styled(DIM, format!("{label:LABEL_WIDTH$}"));
    let line_break = format!("\n  {}", " ".repeat(LABEL_WIDTH));
    format!("\n  {label}{}", text.replace('\n', &line_break))
}

/// Renders an object with a line for each property, and any other value on one line.
pub(super) fn fields(value: &Value) -> String {
    let properties = match value {
        Value::Object(properties) if !properties.is_empty() && FileRef::of(value).is_none() => {
            properties
        }
        _ => return brief_text(&as_text(value)),
    };

    let mut lines = Vec::new();
    for (name, value) in properties.iter().take(MAX_FIELDS) {
        let value = brief_text(&as_text(value));
        lines.push(format!("{}: {value}", brief_text(name)));
    }
    if properties.len() > MAX_FIELDS {
        lines.push(format!("and {} more", properties.len() - MAX_FIELDS));
    }
    lines.join("\n")
}

/// Joins the parts that are not empty, with a blank line between each two.
pub(super) fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
    parts.join("\n\n")
}
