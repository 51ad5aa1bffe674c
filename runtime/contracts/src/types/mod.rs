//! What a value can be, as far as is known before a run.
//!
//! A type taken from a schema is that of a *writer*, which sends only the properties that it
//! declares.

mod computed;
mod emit;
mod expand;
mod fit;

use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use serde_json::Value;

pub use self::computed::Computed;
use crate::Schema;
use crate::json::MAX_DEPTH;
use crate::schema::Kinds;

/// A union with more lists and objects than this is not followed.
const MOST_SHAPES: usize = 256;

/// A union of variants. With none, no value can occur.
#[derive(Clone)]
pub struct Type(Arc<Union>);

struct Union {
    /// Worked out from the origin on first use, which is what lets a type be recursive.
    variants: OnceLock<Vec<Variant>>,
    origin: Option<Origin>,
    depth: usize,
}

/// Subschemas that all hold.
struct Origin {
    schema: Schema,
    pointers: Vec<String>,
    /// Whether the defaults of these subschemas have been filled in.
    has_defaults: bool,
}

/// Tells types apart without looking into them, so that a walk over a recursive type can end.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    address: usize,
    pointers: Vec<String>,
    has_defaults: bool,
}

#[derive(Clone)]
pub enum Variant {
    Constant(Value),
    /// Every string, integer or number that the keywords allow.
    Scalar(Kinds, Keywords),
    List(List),
    Object(Object),
    /// Every value of these kinds: a schema that leaves them open.
    Any(Kinds),
    /// Some of the values of a type, though not all: the result of arithmetic, say.
    Computed(Arc<Computed>),
    /// Nothing is known. That is never proof of a mistake, nor of a fit.
    Unknown,
    /// A mistake has been reported, and no more are to follow from it.
    Invalid,
}

/// JSON Schema keywords that all hold.
#[derive(Clone, Default, PartialEq)]
pub struct Keywords(pub Vec<(String, Value)>);

#[derive(Clone)]
pub struct List {
    pub first: Vec<Type>,
    pub rest: Type,
    pub keywords: Keywords,
}

#[derive(Clone)]
pub struct Object {
    pub fields: Arc<IndexMap<String, Field>>,
    /// That of any other property, if there can be one.
    pub rest: Option<Type>,
    pub keywords: Keywords,
}

#[derive(Clone)]
pub struct Field {
    pub of: Type,
    pub required: bool,
}

impl Keywords {
    pub fn with(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self.0.push((keyword.to_owned(), value.into()));
        self
    }

    fn numbers<'a>(&'a self, keywords: &'a [&str]) -> impl Iterator<Item = f64> + 'a {
        self.0
            .iter()
            .filter(|(keyword, _)| keywords.contains(&keyword.as_str()))
            .filter_map(|(_, value)| value.as_f64())
    }

    /// The least and the most that a pair such as `minItems` and `maxItems` allows.
    pub fn size(&self, least: &str, most: &str) -> (usize, Option<usize>) {
        (
            self.numbers(&[least]).fold(0.0, f64::max) as usize,
            self.numbers(&[most])
                .reduce(f64::min)
                .map(|most| most as usize),
        )
    }

    /// Bounds that every number is within, perhaps infinite.
    pub fn interval(&self) -> (f64, f64) {
        let low = self
            .numbers(&["minimum", "exclusiveMinimum"])
            .fold(f64::NEG_INFINITY, f64::max);
        (
            low,
            self.numbers(&["maximum", "exclusiveMaximum"])
                .fold(f64::INFINITY, f64::min),
        )
    }
}

impl List {
    pub fn of(item: Type, (shortest, longest): (usize, Option<usize>)) -> Self {
        let least = (shortest > 0).then(|| ("minItems".to_owned(), shortest.into()));
        let most = longest.map(|longest| ("maxItems".to_owned(), longest.into()));
        Self {
            first: Vec::new(),
            rest: item,
            keywords: Keywords(least.into_iter().chain(most).collect()),
        }
    }

    pub fn exactly(items: Vec<Type>) -> Self {
        let length = items.len();
        Self {
            first: items,
            ..Self::of(Type::never(), (length, Some(length)))
        }
    }

    /// The type of any of its items.
    pub fn item(&self) -> Type {
        Type::union(self.first.iter().chain([&self.rest]).cloned())
    }

    pub fn length(&self) -> (usize, Option<usize>) {
        let (shortest, longest) = self.keywords.size("minItems", "maxItems");
        (
            shortest,
            longest
                .into_iter()
                .chain(self.rest.is_never().then_some(self.first.len()))
                .min(),
        )
    }
}

impl Object {
    pub fn exactly(fields: impl IntoIterator<Item = (String, Type)>) -> Self {
        let fields = fields
            .into_iter()
            .map(|(name, of)| (name, Field { of, required: true }))
            .collect();
        Self {
            fields: Arc::new(fields),
            rest: None,
            keywords: Keywords::default(),
        }
    }
}

impl Variant {
    pub fn kinds(&self) -> Kinds {
        match self {
            Self::Constant(value) => Kinds::of(value),
            Self::Scalar(kinds, _) | Self::Any(kinds) => *kinds,
            Self::List(_) => Kinds::LIST,
            Self::Object(_) => Kinds::OBJECT,
            Self::Computed(computed) => computed.bound.kinds(),
            Self::Unknown => Kinds::ANY,
            Self::Invalid => Kinds::NONE,
        }
    }

    pub fn as_constant(&self) -> Option<&Value> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// It as a list, if it is known to be one.
    pub fn as_list(&self) -> Option<List> {
        match self {
            Self::List(list) => Some(list.clone()),
            Self::Constant(Value::Array(items)) => Some(List::exactly(
                items.iter().cloned().map(Type::constant).collect(),
            )),
            _ => None,
        }
    }

    pub fn as_object(&self) -> Option<Object> {
        match self {
            Self::Object(object) => Some(object.clone()),
            Self::Constant(Value::Object(map)) => {
                Some(Object::exactly(map.iter().map(|(name, value)| {
                    (name.clone(), Type::constant(value.clone()))
                })))
            }
            _ => None,
        }
    }

    fn children(&self) -> Vec<&Type> {
        match self {
            Self::List(list) => list.first.iter().chain([&list.rest]).collect(),
            Self::Object(object) => object
                .fields
                .values()
                .map(|field| &field.of)
                .chain(&object.rest)
                .collect(),
            Self::Computed(computed) => computed.operands.iter().chain([&computed.bound]).collect(),
            _ => Vec::new(),
        }
    }
}

impl From<Variant> for Type {
    fn from(variant: Variant) -> Self {
        Self::from_iter([variant])
    }
}

impl FromIterator<Variant> for Type {
    fn from_iter<I: IntoIterator<Item = Variant>>(given: I) -> Self {
        let (mut variants, mut constants, mut shapes) =
            (Vec::new(), std::collections::HashSet::new(), 0);
        for variant in given {
            let is_new = match &variant {
                Variant::Invalid => return Self::of_variants(vec![variant], 0),
                Variant::Constant(value) => constants.insert(value.clone()),
                Variant::Scalar(kinds, keywords) => !variants.iter().any(
                    |known| matches!(known, Variant::Scalar(k, w) if (k, w) == (kinds, keywords)),
                ),
                Variant::Unknown => !variants
                    .iter()
                    .any(|known| matches!(known, Variant::Unknown)),
                _ => (shapes += 1, true).1,
            };
            variants.extend(is_new.then_some(variant));
        }
        let depth = variants
            .iter()
            .flat_map(Variant::children)
            .map(|child| child.0.depth + 1)
            .max()
            .unwrap_or(0);
        if shapes > MOST_SHAPES || depth > MAX_DEPTH {
            Self::of_variants(vec![Variant::Unknown], 0)
        } else {
            Self::of_variants(variants, depth)
        }
    }
}

impl Type {
    fn of_variants(variants: Vec<Variant>, depth: usize) -> Self {
        Self(Arc::new(Union {
            variants: variants.into(),
            origin: None,
            depth,
        }))
    }

    fn of_origin(origin: Origin) -> Self {
        Self(Arc::new(Union {
            variants: OnceLock::new(),
            origin: Some(origin),
            depth: 0,
        }))
    }

    /// The values that a schema admits.
    pub fn written_by(schema: &Schema) -> Self {
        Self::of_origin(Origin {
            schema: schema.clone(),
            pointers: vec![String::new()],
            has_defaults: false,
        })
    }

    /// Returns the type of what [`Schema::admit_input`] gives, in which a property with a default
    /// is known to be there.
    pub fn input_of(schema: &Schema) -> Self {
        let has_defaults = schema.has_defaults();
        Self::of_origin(Origin {
            schema: schema.clone(),
            pointers: vec![String::new()],
            has_defaults,
        })
    }

    pub fn never() -> Self {
        Self::of_variants(Vec::new(), 0)
    }

    pub fn unknown() -> Self {
        Variant::Unknown.into()
    }

    pub fn invalid() -> Self {
        Variant::Invalid.into()
    }

    pub fn constant(value: impl Into<Value>) -> Self {
        Variant::Constant(value.into()).into()
    }

    pub fn null() -> Self {
        Self::constant(())
    }

    pub fn boolean() -> Self {
        [true, false]
            .map(|flag| Variant::Constant(flag.into()))
            .into_iter()
            .collect()
    }

    pub fn scalar(kinds: Kinds) -> Self {
        Variant::Scalar(kinds, Keywords::default()).into()
    }

    pub fn position_in(list: &List) -> Self {
        let last = list
            .length()
            .1
            .map(|longest| ("maximum".to_owned(), longest.saturating_sub(1).into()));
        Variant::Scalar(
            Kinds::INTEGER,
            Keywords(last.into_iter().collect()).with("minimum", 0),
        )
        .into()
    }

    pub fn list(list: List) -> Self {
        Variant::List(list).into()
    }

    /// An object with just these properties.
    pub fn record<'a>(fields: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Variant::Object(Object::exactly(
            fields.into_iter().map(|(name, of)| (name.to_owned(), of)),
        ))
        .into()
    }

    pub fn union(types: impl IntoIterator<Item = Self>) -> Self {
        let mut distinct: Vec<Self> = types.into_iter().filter(|one| !one.is_never()).collect();
        distinct.dedup_by(|a, b| Arc::ptr_eq(&a.0, &b.0));
        match &distinct[..] {
            [only] => only.clone(),
            _ => distinct.iter().flat_map(Self::variants).cloned().collect(),
        }
    }

    pub fn or(self, other: Self) -> Self {
        Self::union([self, other])
    }

    pub fn variants(&self) -> &[Variant] {
        self.0.variants.get_or_init(|| {
            self.0
                .origin
                .as_ref()
                .map(expand::variants)
                .unwrap_or_default()
        })
    }

    pub fn kinds(&self) -> Kinds {
        self.variants()
            .iter()
            .map(Variant::kinds)
            .fold(Kinds::NONE, Kinds::or)
    }

    pub fn is_never(&self) -> bool {
        self.variants().is_empty()
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self.variants(), [Variant::Invalid])
    }

    /// All of its values, if it is only constants.
    pub fn constants(&self) -> Option<Vec<&Value>> {
        self.variants().iter().map(Variant::as_constant).collect()
    }

    /// The same for two types that stand for the same subschemas, or are clones.
    pub fn identity(&self) -> Identity {
        match &self.0.origin {
            Some(origin) => Identity {
                address: origin.schema.identity(),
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

impl std::fmt::Debug for Type {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Type({})", self.kinds())
    }
}
