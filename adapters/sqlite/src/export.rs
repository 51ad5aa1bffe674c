//! Reading every row, for a copy into another store.

use std::fmt::Write;
use std::ops::ControlFlow;

use rusqlite::types::ValueRef;
use rusqlite::{Connection, Row};
use serde_json::{Map, Value};
use stipule_engine::store::{Rows, StoreError, all_tables};

use crate::drivers::Drivers;
use crate::fault::Fault;

const BYTES_IN_A_BATCH: usize = 4 << 20;

/// Hands all rows of one moment to `sink`, until that returns false.
pub(crate) fn export(
    db: &Connection,
    drivers: &Drivers,
    mut sink: impl FnMut(Rows) -> bool,
) -> Result<(), Fault> {
    let snapshot = db.unchecked_transaction()?;
    refuse_driven_runs(&snapshot, drivers)?;

    for table in all_tables() {
        if export_table(&snapshot, table, &mut sink)?.is_break() {
            break;
        }
    }
    Ok(())
}

fn refuse_driven_runs(db: &Connection, drivers: &Drivers) -> Result<(), Fault> {
    let mut statement = db.prepare("SELECT id, driver FROM runs WHERE driver IS NOT NULL")?;
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let run: String = row.get("id")?;
        let driver: String = row.get("driver")?;
        if drivers.is_alive(&driver)? {
            let message = format!(
                "run {run} is still running; stop the process that runs it, or the rest of the run \
                 would not be copied"
            );
            return Err(StoreError::Unavailable(message).into());
        }
    }
    Ok(())
}

fn export_table(
    db: &Connection,
    table: &'static str,
    sink: &mut impl FnMut(Rows) -> bool,
) -> Result<ControlFlow<()>, Fault> {
    let mut statement = db.prepare(&format!("SELECT * FROM {table}"))?;
    let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
    let mut rows = statement.query([])?;

    while let Some(json) = next_batch(&mut rows, &columns)? {
        if !sink(Rows { table, json }) {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

/// Returns the next few megabytes of rows as a JSON list, or nothing after the last row.
fn next_batch(rows: &mut rusqlite::Rows<'_>, columns: &[String]) -> Result<Option<String>, Fault> {
    let mut json = String::new();
    while json.len() <= BYTES_IN_A_BATCH
        && let Some(row) = rows.next()?
    {
        json.push(if json.is_empty() { '[' } else { ',' });
        json.push_str(&row_to_json(row, columns)?.to_string());
    }

    if json.is_empty() {
        return Ok(None);
    }
    json.push(']');
    Ok(Some(json))
}

fn row_to_json(row: &Row<'_>, columns: &[String]) -> rusqlite::Result<Value> {
    let mut object = Map::new();
    for (index, name) in columns.iter().enumerate() {
        object.insert(name.clone(), cell_to_json(row.get_ref(index)?)?);
    }
    Ok(Value::Object(object))
}

fn cell_to_json(cell: ValueRef<'_>) -> rusqlite::Result<Value> {
    Ok(match cell {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(_) => cell.as_str()?.into(),
        ValueRef::Blob(bytes) => {
            let mut hex = String::from("\\x");
            for byte in bytes {
                _ = write!(hex, "{byte:02x}");
            }
            hex.into()
        }
    })
}
