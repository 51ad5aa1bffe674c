//! Reads the records of CSV, TSV, xlsx, a JSON list or JSON Lines, and writes tables of results.
//!
//! [`read`] finds the format of a file, and hands over one [`Record`] at a time. A [`Layout`] says
//! which field each column of a table fills, and the field's type says how its cells are read.
//! A table is read twice, because the rest of a column decides what `1,234` or `03/04/2026` means.
//!
//! This crate knows nothing of workflows or runs.
#![warn(missing_docs)]

mod cells;
mod dates;
mod error;
mod field;
mod format;
mod header;
mod json_lines;
mod json_list;
mod layout;
mod numbers;
mod readings;
mod records;
mod results;
mod shape;
mod sheet;
mod table;
mod xlsx;

pub use error::TableError;
pub use json_lines::JsonLines;
pub use layout::Layout;
pub use records::{ReadOptions, Record, Unit, read};
pub use results::{ResultFile, ResultFormat, ResultRow};
