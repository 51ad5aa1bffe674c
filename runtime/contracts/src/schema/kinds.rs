//! Sets of JSON types.

use std::fmt;

use serde_json::Value;

use super::Place;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

const NAMES: [(&str, Kinds); 7] = [
    ("string", Kinds::STRING),
    ("integer", Kinds::INTEGER),
    ("number", Kinds::NUMBER),
    ("boolean", Kinds::BOOLEAN),
    ("array", Kinds::LIST),
    ("object", Kinds::OBJECT),
    ("null", Kinds::NULL),
];

impl Kinds {
    pub const NONE: Self = Self(0);
    pub const NULL: Self = Self(1);
    pub const BOOLEAN: Self = Self(2);
    pub const INTEGER: Self = Self(4);
    pub const FRACTION: Self = Self(8);
    pub const STRING: Self = Self(16);
    pub const LIST: Self = Self(32);
    pub const OBJECT: Self = Self(64);
    pub const NUMBER: Self = Self::INTEGER.or(Self::FRACTION);
    pub const ANY: Self = Self(127);

    /// As in JSON Schema, `1.0` is an integer.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) if number.as_f64().is_some_and(|float| float.fract() != 0.0) => {
                Self::FRACTION
            }
            Value::Number(_) => Self::INTEGER,
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::LIST,
            Value::Object(_) => Self::OBJECT,
        }
    }

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn overlaps(self, other: Self) -> bool {
        self.and(other) != Self::NONE
    }

    /// What a subschema's `type` allows.
    pub fn allowed_by(schema: &Value) -> Self {
        let named = |name: &Value| {
            NAMES
                .iter()
                .find(|(known, _)| name == known)
                .map_or(Self::NONE, |(_, kinds)| *kinds)
        };
        match &schema["type"] {
            _ if *schema == false => Self::NONE,
            Value::Null => Self::ANY,
            Value::Array(names) => names.iter().map(named).fold(Self::NONE, Self::or),
            name => named(name),
        }
    }

    /// Returns what the `type` of every one of these subschemas allows.
    pub fn allowed_by_all(places: &[Place<'_>]) -> Self {
        places
            .iter()
            .map(|place| Self::allowed_by(place.schema))
            .fold(Self::ANY, Self::and)
    }

    /// The names that a `type` needs in order to allow all of these.
    pub fn names(self) -> Vec<&'static str> {
        let needed = |kinds: Self| {
            if self.contains(Self::FRACTION) {
                kinds != Self::INTEGER
            } else {
                kinds != Self::NUMBER
            }
        };
        NAMES
            .iter()
            .filter(|(_, kinds)| self.overlaps(*kinds) && needed(*kinds))
            .map(|(name, _)| *name)
            .collect()
    }

    pub fn contains(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn admits(self, value: &Value) -> bool {
        self.contains(Self::of(value))
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = if self.contains(Self::FRACTION) {
            (Self::FRACTION, "a number")
        } else {
            (Self::INTEGER, "an integer")
        };
        let all = [
            (Self::STRING, "a string"),
            number,
            (Self::BOOLEAN, "a boolean"),
            (Self::LIST, "a list"),
            (Self::OBJECT, "an object"),
            (Self::NULL, "null"),
        ];
        let names: Vec<_> = all
            .into_iter()
            .filter(|(kind, _)| self.contains(*kind))
            .map(|(_, name)| name)
            .collect();
        f.write_str(&names.join(" or "))
    }
}
