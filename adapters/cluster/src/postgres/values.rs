//! The parameters of a statement, with their types.
//!
//! A statement is sent together with its parameters, so the server cannot first be asked which
//! types it expects.

use serde::de::DeserializeOwned;
use stipule_engine::Timestamp;
use stipule_engine::store::StoreError;
use stipule_source::json;
use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

/// The parameters of one statement, in order.
pub(super) type Values<'a> = [&'a dyn Value];

/// One parameter.
pub(super) trait Value: Sync {
    /// Returns the parameter with its SQL type.
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

impl<T: Typed + ToSql + Sync> Value for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

/// A Rust type that always stands for the same SQL type.
pub(super) trait Typed {
    /// The type of one of these.
    const TYPE: Type;
    /// The type of an array of these.
    const ARRAY: Type;
}

impl Typed for str {
    const TYPE: Type = Type::TEXT;
    const ARRAY: Type = Type::TEXT_ARRAY;
}

impl Typed for String {
    const TYPE: Type = Type::TEXT;
    const ARRAY: Type = Type::TEXT_ARRAY;
}

impl Typed for [u8] {
    const TYPE: Type = Type::BYTEA;
    const ARRAY: Type = Type::BYTEA_ARRAY;
}

impl Typed for i64 {
    const TYPE: Type = Type::INT8;
    const ARRAY: Type = Type::INT8_ARRAY;
}

impl Typed for f64 {
    const TYPE: Type = Type::FLOAT8;
    const ARRAY: Type = Type::FLOAT8_ARRAY;
}

impl Typed for bool {
    const TYPE: Type = Type::BOOL;
    const ARRAY: Type = Type::BOOL_ARRAY;
}

impl<T: Typed + ?Sized> Typed for &T {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: Typed> Typed for Option<T> {
    const TYPE: Type = T::TYPE;
    const ARRAY: Type = T::ARRAY;
}

impl<T: Typed> Typed for Vec<T> {
    const TYPE: Type = T::ARRAY;
    const ARRAY: Type = T::ARRAY;
}

/// Returns a time as it is stored. One that is too late for a column becomes the last that fits.
pub(super) fn millis(time: Timestamp) -> i64 {
    time.0.try_into().unwrap_or(i64::MAX)
}

/// Returns the time that a column holds.
pub(super) fn timestamp(millis: i64) -> Timestamp {
    Timestamp(millis.cast_unsigned())
}

/// Reads a column that holds JSON or null.
pub(super) fn optional_json<T: DeserializeOwned>(
    row: &Row,
    column: &str,
) -> Result<Option<T>, StoreError> {
    match row.get::<_, Option<&str>>(column) {
        Some(text) => Ok(Some(json::parse_trusted(text)?)),
        None => Ok(None),
    }
}

/// Returns one field of each row, as an array for `unnest`.
pub(super) fn column<'r, R, T>(rows: &'r [R], field: impl Fn(&'r R) -> T) -> Vec<T> {
    rows.iter().map(field).collect()
}
