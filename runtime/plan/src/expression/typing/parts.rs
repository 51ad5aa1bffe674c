//! The types of the parts of lists and objects, and of lists that are made from such parts.

use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{List, Object, Type, Variant};

use super::bounds::Length;
use super::computed::{shapes, vague};
use crate::expression::value::as_integer;

/// Returns a type's value, if it has only one.
pub(super) fn only_constant(value_type: &Type) -> Option<&Value> {
    match value_type.variants() {
        [Variant::Constant(value)] => Some(value),
        _ => None,
    }
}

/// Returns a type's value, if it has only one and that is an integer.
pub(super) fn only_integer(value_type: &Type) -> Option<i128> {
    as_integer(only_constant(value_type)?)
}

/// Says whether null is known to be among a type's values. An open type does not count.
pub(super) fn has_null(value_type: &Type) -> bool {
    let mut variants = value_type.variants().iter();
    variants.any(|variant| variant.kinds() == Kinds::NULL)
}

/// Returns the type of a property of something that is an object or null.
pub(super) fn field(owner: &Type, name: &str) -> Type {
    Type::union(shapes(owner).iter().map(|shape| {
        if let Some(object) = shape.as_object() {
            return field_of_object(&object, name);
        }
        match shape {
            Variant::Constant(_) => Type::null(),
            Variant::Invalid => Type::invalid(),
            _ => Type::unknown(),
        }
    }))
}

fn field_of_object(object: &Object, name: &str) -> Type {
    match object.fields.get(name) {
        Some(field) if field.required => field.value_type.clone(),
        Some(field) => field.value_type.clone().or(Type::null()),
        None => match undeclared(object) {
            Some(rest) if matches!(rest.variants(), [Variant::Unknown]) => rest,
            Some(rest) => rest.or(Type::null()),
            None => Type::null(),
        },
    }
}

/// Returns the type that a property has where it is present, if an object can have it.
pub(super) fn field_if_present(object: &Object, name: &str) -> Option<Type> {
    match object.fields.get(name) {
        Some(field) => Some(field.value_type.clone()),
        None => undeclared(object),
    }
}

/// Returns the type of a property that an object does not declare, if it can have one.
fn undeclared(object: &Object) -> Option<Type> {
    let rest = object.rest.as_ref()?;
    if matches!(rest.variants(), [Variant::Any(Kinds::ANY)]) {
        return Some(Type::unknown());
    }
    Some(rest.clone())
}

/// Returns the type of any of an object's keys.
pub(super) fn keys(owner: &Type) -> Type {
    Type::union(shapes(owner).iter().map(|shape| match shape.as_object() {
        Some(object) if object.rest.is_none() => {
            let names = object.fields.keys().map(|name| Value::from(name.as_str()));
            names.map(Variant::Constant).collect()
        }
        _ => vague(Type::scalar(Kinds::STRING)),
    }))
}

/// Returns the type of any of an object's values.
pub(super) fn values(owner: &Type) -> Type {
    Type::union(shapes(owner).into_iter().map(values_of_shape))
}

fn values_of_shape(shape: Variant) -> Type {
    if let Some(object) = shape.as_object() {
        let declared = object.fields.values().map(|field| field.value_type.clone());
        let mut all: Vec<_> = declared.collect();
        if let Some(rest) = undeclared(&object) {
            all.push(rest);
        }
        return Type::union(all);
    }

    if shape.kinds().overlaps(Kinds::OBJECT) {
        Type::unknown()
    } else {
        shape.into()
    }
}

/// Returns the type of an item of a list, or of a character of a string.
///
/// `position` counts from the end if it is negative, and is `None` if it is not known.
pub(super) fn element(sequence: &Type, position: Option<i128>) -> Type {
    Type::union(shapes(sequence).into_iter().map(|shape| {
        if let Some(list) = shape.as_list() {
            return item(&list, position);
        }
        match shape.kinds() {
            Kinds::STRING => {
                let character = vague(Length::exactly(1).string());
                let characters = Length::in_text(&shape.into()).list_of(character);
                item(&characters, position)
            }
            Kinds::NULL | Kinds::NONE => shape.into(),
            _ => Type::unknown(),
        }
    }))
}

/// Returns the type of an item, which includes null unless the list is sure to be long enough.
pub(super) fn item(list: &List, position: Option<i128>) -> Type {
    let Some(position) = position else {
        return list.item().or(Type::null());
    };
    let length = Length::of_list(list);
    let shortest = length.min as i128;

    let from_start = if position < 0 && length.max == Some(length.min) {
        position + shortest
    } else {
        position
    };
    let item = match usize::try_from(from_start) {
        Ok(index) => list.prefix.get(index).unwrap_or(&list.rest).clone(),
        Err(_) => list.item(),
    };

    if (-shortest..shortest).contains(&position) {
        item
    } else {
        item.or(Type::null())
    }
}

/// Returns one list that stands for all the lists of a type.
pub(super) fn as_list(value_type: &Type) -> List {
    let lists = shapes(value_type).into_iter().map(|shape| match shape {
        Variant::Invalid => Length::ANY.list_of(Type::invalid()),
        _ => shape
            .as_list()
            .unwrap_or_else(|| Length::ANY.list_of(Type::unknown())),
    });
    let merged = lists.reduce(|a, b| {
        let length = Length::of_list(&a).or(Length::of_list(&b));
        length.list_of(a.item().or(b.item()))
    });
    merged.unwrap_or_else(|| Length::ANY.list_of(Type::never()))
}

/// Returns the type of a list, which is invalid if its items are.
pub(super) fn list_of(item: Type, length: Length) -> Type {
    if item.is_invalid() {
        return item;
    }
    Type::list(length.list_of(item))
}

/// Returns the type of a list that has exactly these items.
pub(super) fn tuple(items: Vec<Type>) -> Type {
    Type::list(List::exactly(items))
}

/// Returns the type of a list of some of another's items, which stay distinct if they were.
pub(super) fn sublist(whole: &List, item: Type, length: Length) -> Type {
    if item.is_invalid() {
        return item;
    }

    let mut part = length.list_of(item);
    for (keyword, value) in &whole.keywords.0 {
        if keyword == "uniqueItems" {
            part.keywords = part.keywords.with(keyword, value.clone());
        }
    }
    Type::list(part)
}

/// Returns the type of these lists when they are joined.
pub(super) fn concatenation(lists: &[Type]) -> Type {
    let lists: Vec<_> = lists.iter().map(as_list).collect();
    let item = Type::union(lists.iter().map(List::item));
    list_of(item, Length::total(lists.iter().map(Length::of_list)))
}
