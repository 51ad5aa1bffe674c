//! Reads and writes the fields of JSON that a server has sent. Nothing here panics or fails on an
//! unexpected shape.

use serde_json::{Map, Value, json};

/// Returns the items of an array, or none for any other value.
pub(crate) fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(items) => items,
        _ => &[],
    }
}

/// Returns a string, or the empty one for any other value.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns a whole number, or zero for any other value.
pub(super) fn count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}

/// Returns a field to write to. A value that is not an object is first replaced by an empty one.
pub(super) fn field_mut<'v>(object: &'v mut Value, name: &str) -> &'v mut Value {
    if !object.is_object() {
        *object = json!({});
    }
    &mut object[name]
}

/// Returns an array to write to. A value that is not an array is first replaced by an empty one.
pub(super) fn array_mut(value: &mut Value) -> &mut Vec<Value> {
    match value {
        Value::Array(items) => items,
        other => {
            *other = json!([]);
            array_mut(other)
        }
    }
}

/// Returns the array in a field, to write to.
pub(super) fn array_field_mut<'v>(object: &'v mut Value, name: &str) -> &'v mut Vec<Value> {
    array_mut(field_mut(object, name))
}

/// Takes the value out of a field, and leaves a null there.
pub(super) fn take_field(object: &mut Value, name: &str) -> Value {
    field_mut(object, name).take()
}

/// Applies a stream's delta to an object.
///
/// The strings whose names are in `appended` grow. Every other value replaces the one before it,
/// unless it is null, or an empty string in the place of a string.
pub(super) fn apply_delta(target: &mut Value, delta: &Value, appended: &[&str]) {
    let Value::Object(delta) = delta else {
        return;
    };

    for (name, value) in delta {
        if value.is_null() {
            continue;
        }
        match (field_mut(target, name), value) {
            (Value::String(so_far), Value::String(more))
                if appended.contains(&name.as_str()) || more.is_empty() =>
            {
                so_far.push_str(more);
            }
            (nested, Value::Object(_)) if nested.is_object() => {
                apply_delta(nested, value, appended)
            }
            (old, _) => *old = value.clone(),
        }
    }
}

/// Builds an object for a request. It leaves out nulls and empty arrays, which providers do not
/// take for absent.
///
/// Values are moved in, whereas `json!` would copy each of them whole, at every level.
#[derive(Default)]
pub(super) struct ObjectBuilder(Map<String, Value>);

impl ObjectBuilder {
    /// Adds a field, unless its value is null, `None` or an empty array.
    pub(super) fn set(&mut self, name: &str, value: impl Into<Value>) {
        let value = value.into();
        let is_absent = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
        if !is_absent {
            self.0.insert(name.to_owned(), value);
        }
    }
}

impl From<ObjectBuilder> for Value {
    fn from(builder: ObjectBuilder) -> Self {
        Self::Object(builder.0)
    }
}
