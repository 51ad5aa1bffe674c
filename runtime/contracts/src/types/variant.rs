//! The members of a type's union: constants, scalars, lists and objects.

use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;

use super::{Computed, Type};
use crate::schema::Kinds;

/// One member of a union.
#[derive(Clone)]
pub enum Variant {
    /// Just this value.
    Constant(Value),
    /// Every string, integer or number that the keywords allow.
    Scalar(Kinds, Keywords),
    /// Every list of this shape.
    List(List),
    /// Every object of this shape.
    Object(Object),
    /// Every value of these kinds, as in a schema that leaves them open.
    Any(Kinds),
    /// Some of the values of a type, though perhaps not all, such as the results of arithmetic.
    Computed(Arc<Computed>),
    /// Nothing is known. That is never proof of a mistake, nor of a fit.
    Unknown,
    /// A mistake has been reported, and no more are to follow from it.
    Invalid,
}

impl Variant {
    /// Returns the kinds of value that can occur.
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

    /// Returns the value, if this is a constant.
    pub fn as_constant(&self) -> Option<&Value> {
        match self {
            Self::Constant(value) => Some(value),
            _ => None,
        }
    }

    /// Returns the shape of a list, if this is one or is a constant list.
    pub fn as_list(&self) -> Option<List> {
        match self {
            Self::List(list) => Some(list.clone()),
            Self::Constant(Value::Array(items)) => {
                let items = items.iter().cloned().map(Type::constant);
                Some(List::exactly(items.collect()))
            }
            _ => None,
        }
    }

    /// Returns the shape of an object, if this is one or is a constant object.
    pub fn as_object(&self) -> Option<Object> {
        match self {
            Self::Object(object) => Some(object.clone()),
            Self::Constant(Value::Object(map)) => {
                let fields = map
                    .iter()
                    .map(|(name, value)| (name.clone(), Type::constant(value.clone())));
                Some(Object::exactly(fields))
            }
            _ => None,
        }
    }

    /// Returns the types that this variant is built from.
    pub(super) fn children(&self) -> Vec<&Type> {
        let mut children = Vec::new();
        match self {
            Self::List(list) => {
                children.extend(&list.prefix);
                children.push(&list.rest);
            }
            Self::Object(object) => {
                children.extend(object.fields.values().map(|field| &field.value_type));
                if let Some(rest) = &object.rest {
                    children.push(rest);
                }
            }
            Self::Computed(computed) => {
                children.extend(&computed.operands);
                children.push(&computed.bound);
            }
            _ => {}
        }
        children
    }
}

/// JSON Schema keywords that all hold, each with its value. A keyword may come more than once.
#[derive(Clone, Default, PartialEq)]
pub struct Keywords(pub Vec<(String, Value)>);

impl Keywords {
    /// Adds a keyword.
    pub fn with(mut self, keyword: &str, value: impl Into<Value>) -> Self {
        self.0.push((keyword.to_owned(), value.into()));
        self
    }

    /// Returns the minimum and the maximum that a pair of keywords such as `minItems` and
    /// `maxItems` allows.
    pub fn size(&self, min_keyword: &str, max_keyword: &str) -> (usize, Option<usize>) {
        let min = self.numbers(&[min_keyword]).fold(0.0, f64::max);
        let max = self.numbers(&[max_keyword]).reduce(f64::min);
        (min as usize, max.map(|max| max as usize))
    }

    /// Returns a lower and an upper bound that every number is within. They may be infinite.
    pub fn interval(&self) -> (f64, f64) {
        let lower_bounds = self.numbers(&["minimum", "exclusiveMinimum"]);
        let upper_bounds = self.numbers(&["maximum", "exclusiveMaximum"]);
        let lower = lower_bounds.fold(f64::NEG_INFINITY, f64::max);
        let upper = upper_bounds.fold(f64::INFINITY, f64::min);
        (lower, upper)
    }

    /// Returns the numeric values of `keywords`.
    fn numbers<'a>(&'a self, keywords: &'a [&str]) -> impl Iterator<Item = f64> + 'a {
        self.0
            .iter()
            .filter(|(keyword, _)| keywords.contains(&keyword.as_str()))
            .filter_map(|(_, value)| value.as_f64())
    }
}

/// The shape of a list.
#[derive(Clone)]
pub struct List {
    /// The types of the first items, one for each position.
    pub prefix: Vec<Type>,
    /// The type of every later item. It has no values if there can be no such item.
    pub rest: Type,
    /// What else holds of the list, such as `minItems`.
    pub keywords: Keywords,
}

impl List {
    /// Makes a list of one type of item, with a minimum length and perhaps a maximum.
    pub fn of(item: Type, (min_length, max_length): (usize, Option<usize>)) -> Self {
        let mut keywords = Keywords::default();
        if min_length > 0 {
            keywords = keywords.with("minItems", min_length);
        }
        if let Some(max_length) = max_length {
            keywords = keywords.with("maxItems", max_length);
        }

        Self {
            prefix: Vec::new(),
            rest: item,
            keywords,
        }
    }

    /// Makes a list that has just one item of each of these types.
    pub fn exactly(items: Vec<Type>) -> Self {
        let length = items.len();
        Self {
            prefix: items,
            ..Self::of(Type::never(), (length, Some(length)))
        }
    }

    /// Returns the type of an item at any position.
    pub fn item(&self) -> Type {
        Type::union(self.item_types().cloned())
    }

    /// Returns the types of the first items, and then that of the rest.
    pub(crate) fn item_types(&self) -> impl Iterator<Item = &Type> {
        self.prefix.iter().chain([&self.rest])
    }

    /// Returns the minimum length, and the maximum if there is one.
    pub fn length(&self) -> (usize, Option<usize>) {
        let (min, max) = self.keywords.size("minItems", "maxItems");
        if !self.rest.is_never() {
            return (min, max);
        }

        let max = max.unwrap_or(usize::MAX).min(self.prefix.len());
        (min, Some(max))
    }
}

/// The shape of an object.
#[derive(Clone)]
pub struct Object {
    /// The properties that are known by name.
    pub fields: Arc<IndexMap<String, Field>>,
    /// The type of any other property, if there can be one.
    pub rest: Option<Type>,
    /// What else holds of the object, such as `minProperties`.
    pub keywords: Keywords,
}

impl Object {
    /// Makes an object that always has these properties, and no others.
    pub fn exactly(fields: impl IntoIterator<Item = (String, Type)>) -> Self {
        let required_field = |value_type| Field {
            value_type,
            required: true,
        };
        let fields = fields
            .into_iter()
            .map(|(name, value_type)| (name, required_field(value_type)));

        Self {
            fields: Arc::new(fields.collect()),
            rest: None,
            keywords: Keywords::default(),
        }
    }

    /// Returns whether two objects have a tag that tells them apart. That is a property that one of
    /// them requires, and for which their schemas list no value in common.
    pub(crate) fn differs_by_tag(&self, other: &Self) -> bool {
        for (name, ours) in self.fields.iter() {
            if let Some(theirs) = other.fields.get(name)
                && (ours.required || theirs.required)
                && let Some(our_values) = ours.listed_values()
                && let Some(their_values) = theirs.listed_values()
                && !our_values.iter().any(|value| their_values.contains(value))
            {
                return true;
            }
        }
        false
    }
}

/// One property of an object.
#[derive(Clone)]
pub struct Field {
    /// The type of the property's value.
    pub value_type: Type,
    /// Whether the property is always there.
    pub required: bool,
}

impl Field {
    /// Returns the values that the field's schema lists in a `const` or an `enum`.
    fn listed_values(&self) -> Option<&[Value]> {
        let origin = self.value_type.0.origin.as_ref()?;
        origin.places().find_map(|place| place.constants())
    }
}
