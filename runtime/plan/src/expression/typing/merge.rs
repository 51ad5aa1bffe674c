//! The result type of `merge`.

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::schema::Kinds;
use stipule_contracts::types::{Field, Object, Type, Variant};

use super::computed::shapes;
use super::filters::FilterCall;
use super::narrow;
use super::parts::only_constant;
use super::typer::object_type;

/// Past this many pairs of shapes, the result is only known to be an object.
const MAX_PAIRS: usize = 16;
/// A recursive merge is followed this deep, since a schema may refer to itself.
const MAX_DEPTH: usize = 4;

/// Whether objects under the same name are merged too.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Recursion {
    Never,
    Always,
    Perhaps,
}

impl FilterCall {
    pub(super) fn merged(&self) -> Type {
        let recursion = match self.given("recursive").map(only_constant) {
            None | Some(Some(Value::Bool(false))) => Recursion::Never,
            Some(Some(_)) => Recursion::Always,
            Some(None) => Recursion::Perhaps,
        };

        let mut merged = self.subject.clone();
        for given in &self.arguments {
            if self.filter.parameters[given.parameter].kinds == Kinds::OBJECT {
                merged = recursion.merge(&merged, &given.value, 0);
            }
        }
        merged
    }
}

impl Recursion {
    /// Merges two types that have only objects.
    fn merge(self, earlier: &Type, later: &Type, depth: usize) -> Type {
        let earlier = objects(earlier);
        let later = objects(later);
        if depth > MAX_DEPTH || earlier.len() * later.len() > MAX_PAIRS {
            return Variant::Object(any_object()).into();
        }

        let mut results = Vec::new();
        for first in &earlier {
            for second in &later {
                results.push(self.merge_objects(first, second, depth));
            }
        }
        Type::union(results)
    }

    fn merge_objects(self, earlier: &Object, later: &Object, depth: usize) -> Type {
        let mut fields = IndexMap::new();
        for name in earlier.fields.keys().chain(later.fields.keys()) {
            if !fields.contains_key(name) {
                let merged = self.merge_fields(field(earlier, name), field(later, name), depth);
                fields.insert(name.clone(), merged);
            }
        }

        let rest = self.merge_fields(rest(earlier), rest(later), depth);
        if rest.value_type.is_never() {
            return object_type(fields, None);
        }
        object_type(fields, Some(rest.value_type))
    }

    fn merge_fields(self, earlier: Field, later: Field, depth: usize) -> Field {
        let mut values = Vec::new();
        if !later.required {
            values.push(earlier.value_type.clone());
        }

        let old_objects = narrow::by_kinds(&earlier.value_type, Kinds::OBJECT);
        let new_objects = narrow::by_kinds(&later.value_type, Kinds::OBJECT);
        if self != Self::Never && !old_objects.is_never() && !new_objects.is_never() {
            values.push(self.merge(&old_objects, &new_objects, depth + 1));
        }

        let is_always_object = earlier.required && earlier.value_type.kinds() == Kinds::OBJECT;
        if self == Self::Always && is_always_object {
            let other_kinds = Kinds::ANY.without(Kinds::OBJECT);
            values.push(narrow::by_kinds(&later.value_type, other_kinds));
        } else {
            values.push(later.value_type);
        }

        // A property of which nothing is known stays one, and does not become "perhaps null".
        let is_unknown = |value: &Type| matches!(value.variants(), [Variant::Unknown]);
        let value_type = if values.iter().any(is_unknown) {
            Type::unknown()
        } else {
            Type::union(values)
        };
        Field {
            value_type,
            required: earlier.required || later.required,
        }
    }
}

fn objects(value_type: &Type) -> Vec<Object> {
    let shapes = shapes(value_type).into_iter();
    shapes
        .map(|shape| shape.as_object().unwrap_or_else(any_object))
        .collect()
}

fn any_object() -> Object {
    Object {
        rest: Some(Type::unknown()),
        ..Object::exactly([])
    }
}

/// Returns what an object has under a name. The type has no values if it cannot have that name.
fn field(object: &Object, name: &str) -> Field {
    match object.fields.get(name) {
        Some(field) => field.clone(),
        None => rest(object),
    }
}

/// Returns what an object has under a name that it does not declare.
fn rest(object: &Object) -> Field {
    let value_type = match &object.rest {
        Some(rest) if matches!(rest.variants(), [Variant::Any(Kinds::ANY)]) => Type::unknown(),
        Some(rest) => rest.clone(),
        None => Type::never(),
    };
    Field {
        value_type,
        required: false,
    }
}
