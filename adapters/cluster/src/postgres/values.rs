//! The parameters of a statement, with their types.
//!
//! A statement is sent together with its parameters, so the server cannot first be asked which
//! types it expects.

use tokio_postgres::types::{ToSql, Type};

pub(super) type Values<'a> = [&'a dyn Value];

pub(super) trait Value: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

impl<T: Typed + ToSql + Sync> Value for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        (self, T::TYPE)
    }
}

pub(super) trait Typed {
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
