//! Static types, which say what a value can be as far as is known before a run.
//!
//! A [`Type`] is a union of [`Variant`]s. One that is taken from a schema is that of a *writer*,
//! which sends only the properties that it declares. [`Type::fits`] decides whether a *reader's*
//! schema accepts every value of a type.

mod computed;
mod emit;
mod expand;
mod fit;
mod variant;

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use serde_json::Value;
use stipule_source::json::MAX_DEPTH;

pub use self::computed::Computed;
pub use self::variant::{Field, Keywords, List, Object, Variant};
use crate::Schema;
use crate::schema::{Kinds, Place};

/// A union with more variants than this, not counting constants and scalars, becomes unknown.
const MAX_COMPOUND_VARIANTS: usize = 256;

/// A union of variants. With none, no value can occur. It is cheap to clone.
#[derive(Clone)]
pub struct Type(Arc<Union>);

struct Union {
    /// With an origin, these are expanded on first use, which is what lets a type be recursive.
    variants: OnceLock<Vec<Variant>>,
    origin: Option<Origin>,
    /// How many levels of other types this one is built from. A type with an origin has none.
    depth: usize,
}

/// The subschemas that a type was taken from. They all hold of its values.
struct Origin {
    schema: Schema,
    pointers: Vec<String>,
    /// Whether the defaults of these subschemas have been filled in.
    has_defaults: bool,
}

impl Origin {
    fn root_of(schema: &Schema) -> Self {
        Self {
            schema: schema.clone(),
            pointers: vec![String::new()],
            has_defaults: false,
        }
    }

    fn places(&self) -> impl Iterator<Item = Place<'_>> {
        let root = self.schema.root();
        self.pointers
            .iter()
            .filter_map(move |pointer| root.at(pointer))
    }
}

/// A key that tells types apart without looking into them, so that a walk over a recursive type can
/// end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// The address of the origin's schema, or else of the type itself.
    address: usize,
    pointers: Vec<String>,
    has_defaults: bool,
}

impl Type {
    fn from_variants(variants: Vec<Variant>, depth: usize) -> Self {
        Self(Arc::new(Union {
            variants: variants.into(),
            origin: None,
            depth,
        }))
    }

    fn from_origin(origin: Origin) -> Self {
        Self(Arc::new(Union {
            variants: OnceLock::new(),
            origin: Some(origin),
            depth: 0,
        }))
    }

    /// Returns the type of what [`Schema::admit`] gives.
    pub fn of_schema(schema: &Schema) -> Self {
        Self::from_origin(Origin::root_of(schema))
    }

    /// Returns the type of what [`Schema::admit_input`] gives, in which a property with a default
    /// is known to be there.
    pub fn input_of(schema: &Schema) -> Self {
        Self::from_origin(Origin {
            has_defaults: schema.has_defaults(),
            ..Origin::root_of(schema)
        })
    }

    /// Returns the type that has no values.
    pub fn never() -> Self {
        Self::from_variants(Vec::new(), 0)
    }

    /// Returns the type of a value of which nothing is known.
    pub fn unknown() -> Self {
        Variant::Unknown.into()
    }

    /// Returns the type of an expression whose mistake has been reported already.
    pub fn invalid() -> Self {
        Variant::Invalid.into()
    }

    /// Returns the type that has just one value.
    pub fn constant(value: impl Into<Value>) -> Self {
        Variant::Constant(value.into()).into()
    }

    /// Returns the type of null.
    pub fn null() -> Self {
        Self::constant(Value::Null)
    }

    /// Returns the type of `true` and `false`.
    pub fn boolean() -> Self {
        Self::from_iter([
            Variant::Constant(Value::Bool(true)),
            Variant::Constant(Value::Bool(false)),
        ])
    }

    /// Returns the type of all strings, integers or numbers.
    pub fn scalar(kinds: Kinds) -> Self {
        Variant::Scalar(kinds, Keywords::default()).into()
    }

    /// Returns the type of an index into a list, counted from 0.
    pub fn position_in(list: &List) -> Self {
        let mut keywords = Keywords::default();
        if let (_, Some(max_length)) = list.length() {
            keywords = keywords.with("maximum", max_length.saturating_sub(1));
        }
        Variant::Scalar(Kinds::INTEGER, keywords.with("minimum", 0)).into()
    }

    /// Returns the type whose only variant is `list`.
    pub fn list(list: List) -> Self {
        Variant::List(list).into()
    }

    /// Returns the type of an object that has just these properties.
    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        let fields = fields
            .into_iter()
            .map(|(name, value_type)| (name.to_owned(), value_type));
        Variant::Object(Object::exactly(fields)).into()
    }

    /// Returns the type that has the values of all `types`.
    pub fn union(types: impl IntoIterator<Item = Self>) -> Self {
        let mut members: Vec<Self> = types.into_iter().collect();
        members.retain(|member| !member.is_never());
        members.dedup_by(|left, right| Arc::ptr_eq(&left.0, &right.0));

        // A lone member is kept as it is, so that it keeps its origin.
        if let [only] = members.as_slice() {
            return only.clone();
        }
        members.iter().flat_map(Self::variants).cloned().collect()
    }

    /// Returns the union of two types.
    pub fn or(self, other: Self) -> Self {
        Self::union([self, other])
    }

    /// Returns the variants of the union.
    pub fn variants(&self) -> &[Variant] {
        self.0.variants.get_or_init(|| match &self.0.origin {
            Some(origin) => expand::variants(origin),
            None => Vec::new(),
        })
    }

    /// Returns the kinds of value that can occur.
    pub fn kinds(&self) -> Kinds {
        self.variants()
            .iter()
            .map(Variant::kinds)
            .fold(Kinds::NONE, Kinds::or)
    }

    /// Returns whether no value can occur.
    pub fn is_never(&self) -> bool {
        self.variants().is_empty()
    }

    /// Returns whether this is the type of a mistake that has been reported already.
    pub fn is_invalid(&self) -> bool {
        matches!(self.variants(), [Variant::Invalid])
    }

    /// Returns all of the type's values, if every variant is a constant.
    pub fn constants(&self) -> Option<Vec<&Value>> {
        self.variants().iter().map(Variant::as_constant).collect()
    }

    /// Returns a key that is equal for two types that are clones, or stand for the same subschemas.
    /// It holds an address, so it is unique only for as long as this type exists.
    pub fn identity(&self) -> Identity {
        match &self.0.origin {
            Some(origin) => Identity {
                address: origin.schema.address(),
                pointers: origin.pointers.clone(),
                has_defaults: origin.has_defaults,
            },
            None => Identity {
                address: Arc::as_ptr(&self.0).addr(),
                pointers: Vec::new(),
                has_defaults: false,
            },
        }
    }
}

impl From<Variant> for Type {
    fn from(variant: Variant) -> Self {
        Self::from_iter([variant])
    }
}

/// Makes a union without duplicates. It is invalid if any variant is, and unknown if it would be
/// too wide or too deep.
impl FromIterator<Variant> for Type {
    fn from_iter<I: IntoIterator<Item = Variant>>(given: I) -> Self {
        let mut variants = Vec::new();
        let mut constants = HashSet::new();
        let mut compound_count = 0;

        for variant in given {
            let is_new = match &variant {
                Variant::Invalid => return Self::from_variants(vec![variant], 0),
                Variant::Constant(value) => constants.insert(value.clone()),
                Variant::Scalar(..) | Variant::Unknown => {
                    !variants.iter().any(|known| is_duplicate(known, &variant))
                }
                Variant::List(_) | Variant::Object(_) | Variant::Any(_) | Variant::Computed(_) => {
                    compound_count += 1;
                    true
                }
            };
            if is_new {
                variants.push(variant);
            }
        }

        let children = variants.iter().flat_map(Variant::children);
        let depth = children.map(|child| child.0.depth + 1).max().unwrap_or(0);
        if compound_count > MAX_COMPOUND_VARIANTS || depth > MAX_DEPTH {
            return Self::from_variants(vec![Variant::Unknown], 0);
        }
        Self::from_variants(variants, depth)
    }
}

/// Returns whether two variants are the same scalar, or are both unknown.
fn is_duplicate(left: &Variant, right: &Variant) -> bool {
    match (left, right) {
        (Variant::Scalar(kinds, keywords), Variant::Scalar(other_kinds, other_keywords)) => {
            kinds == other_kinds && keywords == other_keywords
        }
        (Variant::Unknown, Variant::Unknown) => true,
        _ => false,
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Type({})", self.kinds())
    }
}
