//! What is left of a type once something is known about its value.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Field, Keywords, List, Object, Type, Variant};

use super::access;
use crate::expression::arithmetic::{compare, equal};
use crate::expression::is_true;
use crate::expression::ordering::has_instant;
use crate::expression::tree::Comparison;

/// Applies `keep` to each variant that is neither a constant nor computed, and `holds` to single
/// values.
fn narrow(
    of: &Type,
    holds: impl Fn(&Value) -> bool + Clone + Send + Sync + 'static,
    keep: &dyn Fn(&Variant) -> Type,
) -> Type {
    Type::union(of.variants().iter().map(|variant| match variant {
        Variant::Constant(value) if !holds(value) => Type::never(),
        Variant::Constant(_) | Variant::Invalid => variant.clone().into(),
        Variant::Computed(computed) => {
            match (narrow(&computed.bound, holds.clone(), keep), holds.clone()) {
                (bound, _) if bound.is_never() => bound,
                (bound, holds) => {
                    Type::computed(vec![variant.clone().into()], bound, move |values| {
                        holds(values[0]).then(|| values[0].clone())
                    })
                }
            }
        }
        _ => keep(variant),
    }))
}

pub(super) fn of_kinds(of: &Type, kinds: Kinds) -> Type {
    if kinds.contains(of.kinds()) {
        return of.clone();
    }
    narrow(of, move |value| kinds.admits(value), &|variant| match (
        variant,
        variant.kinds().and(kinds),
    ) {
        (_, Kinds::NONE) => Type::never(),
        (Variant::Unknown | Variant::Any(_), Kinds::NULL) => Type::null(),
        (Variant::Unknown | Variant::Any(_), Kinds::BOOLEAN) => Type::boolean(),
        (Variant::Unknown, Kinds::LIST) => {
            super::vague(Type::list(List::of(Type::unknown(), (0, None))))
        }
        (Variant::Unknown, Kinds::OBJECT) => super::vague(Variant::Any(Kinds::OBJECT).into()),
        (Variant::Unknown, left @ (Kinds::STRING | Kinds::INTEGER | Kinds::NUMBER)) => {
            super::vague(Type::scalar(left))
        }
        (Variant::Any(_), left @ (Kinds::STRING | Kinds::INTEGER | Kinds::NUMBER)) => {
            Type::scalar(left)
        }
        (Variant::Any(_), left) => Variant::Any(left).into(),
        (Variant::Scalar(_, keywords), Kinds::FRACTION) => Variant::Scalar(
            Kinds::NUMBER,
            keywords.clone().with("not", json!({"type": "integer"})),
        )
        .into(),
        (Variant::Scalar(_, keywords), left) => Variant::Scalar(left, keywords.clone()).into(),
        _ => variant.clone().into(),
    })
}

pub(super) fn by_truth(of: &Type, holds: bool) -> Type {
    narrow(
        of,
        move |value| is_true(value) == holds,
        &|variant| match (variant, holds) {
            (Variant::Any(kinds), true) => Variant::Any(kinds.without(Kinds::NULL)).into(),
            (Variant::Scalar(Kinds::STRING, _) | Variant::List(_), true) => {
                at_least(&variant.clone().into(), 1)
            }
            (Variant::Scalar(kinds, keywords), true) => {
                Variant::Scalar(*kinds, keywords.clone().with("not", json!({"const": 0}))).into()
            }
            (Variant::Scalar(Kinds::STRING, keywords), false)
                if keywords.size("minLength", "maxLength").0 > 0 =>
            {
                Type::never()
            }
            (Variant::Scalar(Kinds::STRING, keywords), false) => {
                Variant::Scalar(Kinds::STRING, keywords.clone().with("maxLength", 0)).into()
            }
            (Variant::Scalar(kinds, keywords), false) => {
                Variant::Scalar(*kinds, keywords.clone().with("const", 0)).into()
            }
            (Variant::List(list), false) if list.length().0 > 0 => Type::never(),
            (Variant::List(_), false) => Type::constant(json!([])),
            (Variant::Object(object), false)
                if object.fields.values().any(|field| field.required) =>
            {
                Type::never()
            }
            (Variant::Object(_), false) => Type::constant(json!({})),
            _ => variant.clone().into(),
        },
    )
}

fn at_least(of: &Type, shortest: usize) -> Type {
    by_length(of, (shortest, None))
}

/// Strings and lists of these lengths.
pub(super) fn by_length(of: &Type, (shortest, longest): (usize, Option<usize>)) -> Type {
    let bounded = |keywords: Keywords, least, most| {
        longest
            .into_iter()
            .fold(keywords.with(least, shortest), |all, longest| {
                all.with(most, longest)
            })
    };
    let is_within = move |value: &Value| {
        let length = value
            .as_array()
            .map(Vec::len)
            .or(value.as_str().map(|text| text.chars().count()));
        length.is_none_or(|length| {
            length >= shortest && longest.is_none_or(|longest| length <= longest)
        })
    };
    narrow(of, is_within, &|variant| match variant.clone() {
        Variant::Scalar(Kinds::STRING, keywords) => {
            Variant::Scalar(Kinds::STRING, bounded(keywords, "minLength", "maxLength")).into()
        }
        Variant::List(list) if list.length().1.is_some_and(|longest| longest < shortest) => {
            Type::never()
        }
        Variant::List(list) => Type::list(List {
            keywords: bounded(list.keywords, "minItems", "maxItems"),
            ..list
        }),
        other => other.into(),
    })
}

/// The values of which `value HOW other` is `holds`.
pub(super) fn by_comparison(of: &Type, how: Comparison, other: &Value, holds: bool) -> Type {
    let (how, operand) = (if holds { how } else { how.opposite() }, other.clone());
    let listed = if matches!(how, Comparison::In | Comparison::NotIn) {
        other.as_array().map(Vec::as_slice)
    } else {
        Some(std::slice::from_ref(other))
    };
    let bound = |variant: &Variant, keyword: &str| match variant {
        Variant::Scalar(kinds, keywords) if *kinds != Kinds::STRING && other.is_number() => {
            let keywords = keywords.clone().with(keyword, other.clone());
            let (low, high) = keywords.interval();
            let excludes = |(keyword, bound): &(String, Value)| {
                keyword.starts_with("exclusive") && bound.as_f64() == Some(low)
            };
            let is_empty =
                low > high || (low == high && low.abs() < 9e15 && keywords.0.iter().any(excludes));
            if is_empty {
                Type::never()
            } else {
                Variant::Scalar(*kinds, keywords).into()
            }
        }
        _ => variant.clone().into(),
    };
    narrow(
        of,
        move |value| compare(how, value, &operand).unwrap_or(false),
        &|variant| match (how, listed) {
            (Comparison::Equal | Comparison::In, Some(listed)) => among(variant, listed),
            (Comparison::NotEqual | Comparison::NotIn, Some(listed)) => without(variant, listed),
            (Comparison::Less, _) => bound(variant, "exclusiveMaximum"),
            (Comparison::LessOrEqual, _) => bound(variant, "maximum"),
            (Comparison::Greater, _) => bound(variant, "exclusiveMinimum"),
            (Comparison::GreaterOrEqual, _) => bound(variant, "minimum"),
            _ => variant.clone().into(),
        },
    )
}

/// Returns the values of a variant that equal one of `values`.
fn among(variant: &Variant, values: &[Value]) -> Type {
    let possible = values.iter().filter(|value| variant.kinds().admits(value));
    Type::union(possible.map(|value| {
        // An instant equals texts that are written otherwise, so it says only of what kind the
        // value is.
        if has_instant(value) {
            super::vague(of_kinds(&variant.clone().into(), Kinds::of(value)))
        } else {
            Type::constant(value.clone())
        }
    }))
}

fn without(variant: &Variant, values: &[Value]) -> Type {
    let has = |wanted: Value| values.iter().any(|value| equal(value, &wanted));
    match variant {
        Variant::Any(kinds) if has(Value::Null) => Variant::Any(kinds.without(Kinds::NULL)).into(),
        Variant::List(_) if has(json!([])) => at_least(&variant.clone().into(), 1),
        Variant::Scalar(Kinds::STRING, _) if has("".into()) => at_least(&variant.clone().into(), 1),
        Variant::Scalar(kinds, keywords) if values.iter().any(|value| kinds.admits(value)) => {
            Variant::Scalar(
                *kinds,
                keywords.clone().with("not", json!({"enum": values})),
            )
            .into()
        }
        _ => variant.clone().into(),
    }
}

/// The values whose property `name`, or null where it is absent, is one that `keep` leaves.
pub(super) fn field(of: &Type, name: &str, keep: &dyn Fn(&Type) -> Type) -> Type {
    let may_be_absent = !keep(&Type::null()).is_never();
    Type::union(
        of.variants()
            .iter()
            .map(|variant| match (variant, variant.as_object()) {
                (Variant::Constant(Value::Null), _) if !may_be_absent => Type::never(),
                (_, Some(object)) => {
                    let known = object.fields.get(name);
                    let present = known
                        .map(|field| field.of.clone())
                        .or_else(|| access::undeclared(&object))
                        .map_or_else(Type::never, |of| keep(&of));
                    let required = !may_be_absent || known.is_some_and(|field| field.required);
                    match (present.is_never(), required) {
                        (true, true) => Type::never(),
                        (true, false) if known.is_none() => variant.clone().into(),
                        _ => with_field(
                            object,
                            name,
                            Field {
                                of: present,
                                required,
                            },
                        ),
                    }
                }
                _ => variant.clone().into(),
            }),
    )
}

/// The values that have the key, or the part, `name`.
pub(super) fn having(of: &Type, name: &str) -> Type {
    Type::union(of.variants().iter().map(|variant| {
        match variant.as_object() {
            Some(object) => {
                match object
                    .fields
                    .get(name)
                    .map(|field| field.of.clone())
                    .or_else(|| access::undeclared(&object))
                {
                    Some(of) => with_field(object, name, Field { of, required: true }),
                    None => Type::never(),
                }
            }
            None => variant.clone().into(),
        }
    }))
}

fn with_field(mut object: Object, name: &str, field: Field) -> Type {
    Arc::make_mut(&mut object.fields).insert(name.to_owned(), field);
    Variant::Object(object).into()
}

pub(super) fn sized_string((shortest, longest): (usize, Option<usize>)) -> Type {
    let keywords = Keywords::default().with("minLength", shortest);
    Variant::Scalar(
        Kinds::STRING,
        longest.into_iter().fold(keywords, |keywords, longest| {
            keywords.with("maxLength", longest)
        }),
    )
    .into()
}
