//! Converting between columns and the engine's types.

use rusqlite::Row;
use serde::de::DeserializeOwned;
use serde_json::Value;
use stipule_engine::Timestamp;

use crate::fault::Fault;

/// Returns a time as it is stored. One that is too late for a column becomes the last that fits.
pub(crate) fn millis(time: Timestamp) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

/// Reads a column that holds a time.
pub(crate) fn timestamp(row: &Row<'_>, column: &str) -> Result<Timestamp, Fault> {
    let millis: i64 = row.get(column)?;
    Ok(Timestamp(millis.cast_unsigned()))
}

/// Reads a column that holds JSON.
pub(crate) fn json<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> Result<T, Fault> {
    let text: String = row.get(column)?;
    Ok(serde_json::from_str(&text)?)
}

/// Reads a column that holds JSON or null.
pub(crate) fn optional_json<T: DeserializeOwned>(
    row: &Row<'_>,
    column: &str,
) -> Result<Option<T>, Fault> {
    match row.get::<_, Option<String>>(column)? {
        Some(text) => Ok(Some(stipule_source::json::parse_trusted(&text)?)),
        None => Ok(None),
    }
}

/// Reads a column that holds the plain text of a value, such as a version.
pub(crate) fn parsed<T: DeserializeOwned>(row: &Row<'_>, column: &str) -> Result<T, Fault> {
    Ok(serde_json::from_value(Value::String(row.get(column)?))?)
}
