//! Sets of JSON types.

use std::fmt;

use serde_json::Value;

use super::Place;

/// A set of JSON types, in which integers and other numbers are separate members.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kinds(u8);

/// What each name under the `type` keyword allows.
const TYPE_NAMES: [(&str, Kinds); 7] = [
    ("string", Kinds::STRING),
    ("integer", Kinds::INTEGER),
    ("number", Kinds::NUMBER),
    ("boolean", Kinds::BOOLEAN),
    ("array", Kinds::LIST),
    ("object", Kinds::OBJECT),
    ("null", Kinds::NULL),
];

impl Kinds {
    /// The empty set.
    pub const NONE: Self = Self(0);
    /// Null.
    pub const NULL: Self = Self(1 << 0);
    /// `true` and `false`.
    pub const BOOLEAN: Self = Self(1 << 1);
    /// The whole numbers.
    pub const INTEGER: Self = Self(1 << 2);
    /// The numbers that are not whole.
    pub const FRACTION: Self = Self(1 << 3);
    /// Strings.
    pub const STRING: Self = Self(1 << 4);
    /// Lists, which JSON calls arrays.
    pub const LIST: Self = Self(1 << 5);
    /// Objects.
    pub const OBJECT: Self = Self(1 << 6);
    /// All numbers.
    pub const NUMBER: Self = Self::INTEGER.or(Self::FRACTION);
    /// All values.
    pub const ANY: Self = Self((1 << 7) - 1);

    /// Returns the kind of a value. As in JSON Schema, `1.0` is an integer.
    pub fn of(value: &Value) -> Self {
        match value {
            Value::Null => Self::NULL,
            Value::Bool(_) => Self::BOOLEAN,
            Value::Number(number) => match number.as_f64() {
                Some(float) if float.fract() != 0.0 => Self::FRACTION,
                _ => Self::INTEGER,
            },
            Value::String(_) => Self::STRING,
            Value::Array(_) => Self::LIST,
            Value::Object(_) => Self::OBJECT,
        }
    }

    /// Returns the union of two sets.
    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Returns the intersection of two sets.
    pub const fn and(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    /// Returns the kinds in this set that are not in `other`.
    pub const fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    /// Returns whether two sets have a kind in common.
    pub fn overlaps(self, other: Self) -> bool {
        self.and(other) != Self::NONE
    }

    /// Returns whether this set has every kind in `other`.
    pub fn contains(self, other: Self) -> bool {
        self.and(other) == other
    }

    /// Returns whether a value is of one of these kinds.
    pub fn admits(self, value: &Value) -> bool {
        self.contains(Self::of(value))
    }

    /// Returns what a subschema's `type` allows.
    pub fn allowed_by(schema: &Value) -> Self {
        if *schema == false {
            return Self::NONE;
        }
        match &schema["type"] {
            Value::Null => Self::ANY,
            Value::Array(names) => names.iter().map(Self::named).fold(Self::NONE, Self::or),
            name => Self::named(name),
        }
    }

    /// Returns what the `type` of every one of these subschemas allows.
    pub fn allowed_by_all(places: &[Place<'_>]) -> Self {
        places
            .iter()
            .map(|place| Self::allowed_by(place.schema))
            .fold(Self::ANY, Self::and)
    }

    fn named(name: &Value) -> Self {
        for (known, kinds) in TYPE_NAMES {
            if name == known {
                return kinds;
            }
        }
        Self::NONE
    }

    /// Returns the names that a `type` needs in order to allow all of these kinds.
    pub fn names(self) -> Vec<&'static str> {
        // `number` includes `integer`, so only one of the two is needed.
        let unneeded = if self.contains(Self::FRACTION) {
            Self::INTEGER
        } else {
            Self::NUMBER
        };

        let mut names = Vec::new();
        for (name, kinds) in TYPE_NAMES {
            if self.overlaps(kinds) && kinds != unneeded {
                names.push(name);
            }
        }
        names
    }
}

impl fmt::Display for Kinds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let numeric = if self.contains(Self::FRACTION) {
            (Self::FRACTION, "a number")
        } else {
            (Self::INTEGER, "an integer")
        };
        let descriptions = [
            (Self::STRING, "a string"),
            numeric,
            (Self::BOOLEAN, "a boolean"),
            (Self::LIST, "a list"),
            (Self::OBJECT, "an object"),
            (Self::NULL, "null"),
        ];

        let mut present = Vec::new();
        for (kind, description) in descriptions {
            if self.contains(kind) {
                present.push(description);
            }
        }
        f.write_str(&present.join(" or "))
    }
}
