//! What is left of a type once something is known about its value.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Field, Object, Type, Variant};

use super::bounds::{Interval, Length, MAX_EXACT_BOUND};
use super::computed::vague;
use super::parts;
use crate::expression::compare::{compare, equal};
use crate::expression::filters::has_instant;
use crate::expression::tree::Comparison;
use crate::expression::value::is_true;

/// A function that returns the part of a type that is still possible.
pub(super) type Narrowing<'a> = &'a dyn Fn(&Type) -> Type;

/// Narrows each variant of a type by one fact, which is stated in two ways.
///
/// `keeps_value` tests a single value, and so serves for constants and for the examples of computed
/// types. `narrow_variant` serves for all other variants.
fn narrow(
    value_type: &Type,
    keeps_value: impl Fn(&Value) -> bool + Clone + Send + Sync + 'static,
    narrow_variant: &dyn Fn(&Variant) -> Type,
) -> Type {
    Type::union(value_type.variants().iter().map(|variant| match variant {
        Variant::Constant(value) if !keeps_value(value) => Type::never(),
        Variant::Constant(_) | Variant::Invalid => unchanged(variant),
        Variant::Computed(computed) => {
            let bound = narrow(&computed.bound, keeps_value.clone(), narrow_variant);
            filter_examples(variant, bound, keeps_value.clone())
        }
        _ => narrow_variant(variant),
    }))
}

/// Returns a computed variant with a new bound, and with only the examples that pass a test.
fn filter_examples(
    variant: &Variant,
    bound: Type,
    keeps_value: impl Fn(&Value) -> bool + Send + Sync + 'static,
) -> Type {
    if bound.is_never() {
        return bound;
    }
    Type::computed(vec![unchanged(variant)], bound, move |operands| {
        let example = *operands.first()?;
        keeps_value(example).then(|| example.clone())
    })
}

fn unchanged(variant: &Variant) -> Type {
    variant.clone().into()
}

/// Returns the values of these kinds.
pub(super) fn by_kinds(value_type: &Type, kinds: Kinds) -> Type {
    if kinds.contains(value_type.kinds()) {
        return value_type.clone();
    }
    let keeps_value = move |value: &Value| kinds.admits(value);
    narrow(value_type, keeps_value, &|variant| {
        variant_by_kinds(variant, kinds)
    })
}

pub(super) fn without_null(value_type: &Type) -> Type {
    by_kinds(value_type, Kinds::ANY.without(Kinds::NULL))
}

fn variant_by_kinds(variant: &Variant, kinds: Kinds) -> Type {
    let remaining = variant.kinds().and(kinds);
    match (variant, remaining) {
        (_, Kinds::NONE) => Type::never(),
        (Variant::Unknown | Variant::Any(_), Kinds::NULL) => Type::null(),
        (Variant::Unknown | Variant::Any(_), Kinds::BOOLEAN) => Type::boolean(),

        (Variant::Unknown, Kinds::LIST) => vague(parts::list_of(Type::unknown(), Length::ANY)),
        (Variant::Unknown, Kinds::OBJECT) => vague(Variant::Any(Kinds::OBJECT).into()),
        (Variant::Unknown, Kinds::STRING | Kinds::INTEGER | Kinds::NUMBER) => {
            vague(Type::scalar(remaining))
        }

        (Variant::Any(_), Kinds::STRING | Kinds::INTEGER | Kinds::NUMBER) => {
            Type::scalar(remaining)
        }
        (Variant::Any(_), _) => Variant::Any(remaining).into(),

        (Variant::Scalar(_, keywords), Kinds::FRACTION) => {
            let keywords = keywords.clone().with("not", json!({"type": "integer"}));
            Variant::Scalar(Kinds::NUMBER, keywords).into()
        }
        (Variant::Scalar(_, keywords), _) => Variant::Scalar(remaining, keywords.clone()).into(),
        _ => unchanged(variant),
    }
}

/// Returns the values that count as true if `holds`, and else those that count as false.
pub(super) fn by_truth(value_type: &Type, holds: bool) -> Type {
    let keeps_value = move |value: &Value| is_true(value) == holds;
    let narrow_variant = if holds { true_part } else { false_part };
    narrow(value_type, keeps_value, &narrow_variant)
}

/// Returns the values that count as true.
pub(super) fn to_true(value_type: &Type) -> Type {
    narrow(value_type, is_true, &true_part)
}

fn true_part(variant: &Variant) -> Type {
    match variant {
        Variant::Any(kinds) => Variant::Any(kinds.without(Kinds::NULL)).into(),
        Variant::Scalar(Kinds::STRING, _) | Variant::List(_) => not_empty(variant),
        Variant::Scalar(..) => with_keyword(variant, "not", json!({"const": 0})),
        _ => unchanged(variant),
    }
}

fn false_part(variant: &Variant) -> Type {
    match variant {
        Variant::Scalar(Kinds::STRING, keywords) if Length::of_string(keywords).min > 0 => {
            Type::never()
        }
        Variant::Scalar(Kinds::STRING, _) => with_keyword(variant, "maxLength", json!(0)),
        Variant::Scalar(..) => with_keyword(variant, "const", json!(0)),

        Variant::List(list) if Length::of_list(list).min > 0 => Type::never(),
        Variant::List(_) => Type::constant(json!([])),

        Variant::Object(object) if object.fields.values().any(|field| field.required) => {
            Type::never()
        }
        Variant::Object(_) => Type::constant(json!({})),
        _ => unchanged(variant),
    }
}

/// Adds a JSON Schema keyword to a scalar.
fn with_keyword(variant: &Variant, keyword: &str, value: Value) -> Type {
    let Variant::Scalar(kinds, keywords) = variant else {
        return unchanged(variant);
    };
    Variant::Scalar(*kinds, keywords.clone().with(keyword, value)).into()
}

fn not_empty(variant: &Variant) -> Type {
    by_length(&unchanged(variant), Length::at_least(1))
}

/// Returns the strings and lists of this length, and all values of other kinds.
pub(super) fn by_length(value_type: &Type, length: Length) -> Type {
    let keeps_value = move |value: &Value| match value {
        Value::Array(items) => length.contains(items.len()),
        Value::String(text) => length.contains(text.chars().count()),
        _ => true,
    };

    narrow(value_type, keeps_value, &|variant| match variant {
        Variant::Scalar(Kinds::STRING, keywords) => length.limit_string(keywords.clone()),
        Variant::List(list) => match Length::of_list(list).max {
            Some(longest) if longest < length.min => Type::never(),
            _ => length.limit_list(list.clone()),
        },
        _ => unchanged(variant),
    })
}

/// Returns the values for which `value COMPARISON other` holds.
pub(super) fn by_comparison(value_type: &Type, comparison: Comparison, other: &Value) -> Type {
    let operand = other.clone();
    let keeps_value = move |value: &Value| compare(comparison, value, &operand).unwrap_or(false);

    narrow(
        value_type,
        keeps_value,
        &|variant| match (comparison, other) {
            (Comparison::Equal, _) => among(variant, std::slice::from_ref(other)),
            (Comparison::NotEqual, _) => except(variant, std::slice::from_ref(other)),
            (Comparison::In, Value::Array(options)) => among(variant, options),
            (Comparison::NotIn, Value::Array(options)) => except(variant, options),
            (Comparison::Less, _) => with_limit(variant, "exclusiveMaximum", other),
            (Comparison::LessOrEqual, _) => with_limit(variant, "maximum", other),
            (Comparison::Greater, _) => with_limit(variant, "exclusiveMinimum", other),
            (Comparison::GreaterOrEqual, _) => with_limit(variant, "minimum", other),
            _ => unchanged(variant),
        },
    )
}

/// Returns the numbers of a variant that are within a limit, which `keyword` names.
fn with_limit(variant: &Variant, keyword: &str, limit: &Value) -> Type {
    let Variant::Scalar(kinds, keywords) = variant else {
        return unchanged(variant);
    };
    if *kinds == Kinds::STRING || !limit.is_number() {
        return unchanged(variant);
    }

    let keywords = keywords.clone().with(keyword, limit.clone());
    let Interval { low, high } = Interval::of_keywords(&keywords);
    let is_one_point = low == high && low.abs() < MAX_EXACT_BOUND;
    let excludes_point = keywords
        .0
        .iter()
        .any(|(keyword, limit)| keyword.starts_with("exclusive") && limit.as_f64() == Some(low));

    if low > high || (is_one_point && excludes_point) {
        return Type::never();
    }
    Variant::Scalar(*kinds, keywords).into()
}

/// Returns the values of a variant that equal one of `values`.
fn among(variant: &Variant, values: &[Value]) -> Type {
    let possible = values.iter().filter(|value| variant.kinds().admits(value));
    Type::union(possible.map(|value| {
        // An instant equals texts that are written otherwise, so it says only of what kind the
        // value is.
        if has_instant(value) {
            vague(by_kinds(&unchanged(variant), Kinds::of(value)))
        } else {
            Type::constant(value.clone())
        }
    }))
}

/// Returns the values of a variant that equal none of `values`, as far as a type can say so.
fn except(variant: &Variant, values: &[Value]) -> Type {
    let excludes = |wanted: Value| values.iter().any(|value| equal(value, &wanted));
    match variant {
        Variant::Any(kinds) if excludes(Value::Null) => {
            Variant::Any(kinds.without(Kinds::NULL)).into()
        }
        Variant::List(_) if excludes(json!([])) => not_empty(variant),
        Variant::Scalar(Kinds::STRING, _) if excludes(json!("")) => not_empty(variant),
        Variant::Scalar(kinds, _) if values.iter().any(|value| kinds.admits(value)) => {
            with_keyword(variant, "not", json!({"enum": values}))
        }
        _ => unchanged(variant),
    }
}

/// Returns the values whose property `name` is one that `narrowing` leaves. An absent property
/// counts as null.
pub(super) fn by_field(value_type: &Type, name: &str, narrowing: Narrowing<'_>) -> Type {
    let may_be_absent = !narrowing(&Type::null()).is_never();

    Type::union(value_type.variants().iter().map(|variant| {
        let Some(object) = variant.as_object() else {
            return match variant {
                Variant::Constant(Value::Null) if !may_be_absent => Type::never(),
                _ => unchanged(variant),
            };
        };

        let present = match parts::field_if_present(&object, name) {
            Some(field_type) => narrowing(&field_type),
            None => Type::never(),
        };
        let declared = object.fields.get(name);
        let required = !may_be_absent || declared.is_some_and(|field| field.required);

        if present.is_never() && required {
            return Type::never();
        }
        if present.is_never() && declared.is_none() {
            return unchanged(variant);
        }
        let field = Field {
            value_type: present,
            required,
        };
        with_field(object, name, field)
    }))
}

/// Returns the values for which `'name' in value` can hold.
pub(super) fn by_key(value_type: &Type, name: &str) -> Type {
    Type::union(value_type.variants().iter().map(|variant| {
        let Some(object) = variant.as_object() else {
            return unchanged(variant);
        };
        let Some(present) = parts::field_if_present(&object, name) else {
            return Type::never();
        };

        let field = Field {
            value_type: present,
            required: true,
        };
        with_field(object, name, field)
    }))
}

fn with_field(mut object: Object, name: &str, field: Field) -> Type {
    Arc::make_mut(&mut object.fields).insert(name.to_owned(), field);
    Variant::Object(object).into()
}
