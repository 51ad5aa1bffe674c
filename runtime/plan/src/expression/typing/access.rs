//! The types of `a.b`, `a[b]` and `a[b:c]`.

use indexmap::IndexSet;
use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Object, Type, Variant};
use stipule_source::{Code, Diagnostic};

use super::bounds::Length;
use super::computed::{computed, shapes, vague};
use super::typer::Typer;
use super::{TypeEnv, narrow, parts};
use crate::expression::tree::{ELEMENT, Expr, Kind, SliceBounds};

/// What messages call the operations.
const INDEXING: &str = "`[…]`";
const SLICING: &str = "a slice";

const SEQUENCE: Kinds = Kinds::LIST.or(Kinds::STRING);
const OBJECT_OR_NULL: Kinds = Kinds::OBJECT.or(Kinds::NULL);

impl Typer<'_> {
    pub(super) fn index(&self, subject: &Expr, key: &Expr, env: &TypeEnv<'_>) -> Type {
        let owner = self.infer(subject, env);
        let key_type = self.infer(key, env);

        let is_position = is_position(owner.kinds(), key_type.kinds());
        let wanted = if is_position {
            Kinds::INTEGER
        } else {
            Kinds::STRING
        };
        let key_type = self.require(key, key_type, wanted, INDEXING, env);
        if key_type.is_invalid() {
            return key_type;
        }

        if let Some(name) = key.as_str() {
            return self.property(subject, owner, name, key, env);
        }
        if is_position {
            let sequence = self.require(subject, owner, SEQUENCE.or(Kinds::NULL), INDEXING, env);
            return element_at(&sequence, key, &key_type);
        }

        let object = self.require(subject, owner, OBJECT_OR_NULL, INDEXING, env);
        if env.has_key(subject, key) {
            return parts::values(&object);
        }
        value_under(&object, &key_type)
    }

    /// Returns the type of the property `name` of `subject`, whose type is `owner`. `key` is where
    /// the property is named.
    pub(super) fn property(
        &self,
        subject: &Expr,
        owner: Type,
        name: &str,
        key: &Expr,
        env: &TypeEnv<'_>,
    ) -> Type {
        let kinds = owner.kinds().without(Kinds::NULL);
        if kinds != Kinds::NONE && !kinds.overlaps(Kinds::OBJECT) {
            let error = self.unknown_property(subject, name, key);
            return self.fail(error.help(advice_for_non_object(name, kinds)));
        }

        let owner = self.require(subject, owner, OBJECT_OR_NULL, &format!("`.{name}`"), env);
        if let Some(objects) = closed_objects(&owner)
            && !objects
                .iter()
                .any(|object| object.fields.contains_key(name))
        {
            let declared: IndexSet<_> = objects
                .iter()
                .flat_map(|object| object.fields.keys())
                .collect();
            let error = self.unknown_property(subject, name, key);
            return self.fail(error.suggest(name, declared));
        }
        parts::field(&owner, name)
    }

    pub(super) fn slice(&self, subject: &Expr, bounds: &SliceBounds, env: &TypeEnv<'_>) -> Type {
        let sequence = self.expect(subject, SEQUENCE, SLICING, env);
        let expect_bound = |bound| self.expect(bound, Kinds::INTEGER.or(Kinds::NULL), SLICING, env);
        let start = expect_bound(&bounds.start);
        let stop = expect_bound(&bounds.stop);
        let stride = expect_bound(&bounds.stride);

        let cut = Cut::new(&start, &stop, &stride);
        let bound = Type::union(shapes(&sequence).into_iter().map(|shape| cut.apply(shape)));

        computed(vec![sequence, start, stop, stride], bound, |operands| {
            let [subject, start, stop, stride] = operands.try_into().ok()?;
            let bounds = SliceBounds {
                start,
                stop,
                stride,
            };
            Some(Kind::Slice(Box::new(subject), Box::new(bounds)))
        })
    }

    fn unknown_property(&self, subject: &Expr, name: &str, key: &Expr) -> Diagnostic {
        let owner = if subject.is_name(ELEMENT) {
            "an item of this list".to_owned()
        } else {
            self.quote(subject)
        };
        let message = format!("{owner} has no property `{name}`");
        self.error(Code::UnknownProperty, message, &key.range)
    }
}

/// What is known of a slice's bounds.
///
/// Only `[:n]` is followed exactly. Any other slice is merely no longer than its subject.
struct Cut {
    /// The `stop`, if it is a known number that is not negative, and there is no stride.
    stop: Option<usize>,
    is_from_start: bool,
}

impl Cut {
    fn new(start: &Type, stop: &Type, stride: &Type) -> Self {
        let is_omitted = |bound: &Type| parts::only_constant(bound) == Some(&Value::Null);
        let stop = match parts::only_integer(stop) {
            Some(stop) if is_omitted(stride) => usize::try_from(stop).ok(),
            _ => None,
        };
        Self {
            stop,
            is_from_start: is_omitted(start) || parts::only_integer(start) == Some(0),
        }
    }

    fn apply(&self, shape: Variant) -> Type {
        if let Some(list) = shape.as_list() {
            return parts::sublist(&list, list.item(), self.length(Length::of_list(&list)));
        }
        if shape.kinds() == Kinds::STRING {
            return self.length(Length::in_text(&shape.into())).string();
        }
        Type::unknown()
    }

    fn length(&self, whole: Length) -> Length {
        let mut length = whole.or_shorter();
        if let Some(stop) = self.stop {
            length.max = Some(whole.max.unwrap_or(stop).min(stop));
            if self.is_from_start {
                length.min = whole.min.min(stop);
            }
        }
        length
    }
}

/// Says whether a key is meant as a position, and not as the name of a property.
fn is_position(owner: Kinds, key: Kinds) -> bool {
    Kinds::NUMBER.contains(key) || (key.overlaps(Kinds::NUMBER) && !owner.overlaps(Kinds::OBJECT))
}

fn element_at(sequence: &Type, key: &Expr, key_type: &Type) -> Type {
    let element = parts::element(sequence, parts::only_integer(key_type));
    // A loop's own index is most likely within the list, which cannot be shown either way.
    if key.is_name("index") {
        return narrow::without_null(&element).or(vague(Type::null()));
    }
    element
}

/// Returns the type of an object's value under a key that is computed.
fn value_under(object: &Type, key_type: &Type) -> Type {
    let Some(keys) = key_type.constants() else {
        return parts::values(object).or(Type::null());
    };
    let names = keys.into_iter().filter_map(Value::as_str);
    Type::union(names.map(|name| parts::field(object, name)))
}

/// Returns the objects of a type, if it has some and none of them can have undeclared properties.
fn closed_objects(owner: &Type) -> Option<Vec<Object>> {
    let mut objects = Vec::new();
    for shape in shapes(owner) {
        match shape.as_object() {
            Some(object) if object.rest.is_none() => objects.push(object),
            _ if shape.kinds().overlaps(Kinds::OBJECT) => return None,
            _ => {}
        }
    }

    if objects.is_empty() {
        return None;
    }
    Some(objects)
}

fn advice_for_non_object(property: &str, kinds: Kinds) -> String {
    if matches!(property, "length" | "size" | "count") {
        return "write `| length`".to_owned();
    }
    if kinds == Kinds::LIST {
        return format!(
            "it is a list; get one item with `[0]`, or this property of every item with `| \
             map(attribute='{property}')`"
        );
    }
    format!("it is {kinds}")
}
