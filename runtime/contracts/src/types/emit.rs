//! Writes a type as a JSON Schema, so that the schema library can compare it.

use std::collections::HashMap;

use serde_json::{Map, Value, json};
use stipule_source::json::MAX_DEPTH;

use super::{Identity, Keywords, List, Object, Type, Variant};
use crate::schema::Kinds;

/// A type whose size is over this is not written. Size is roughly the number of types in it.
const MAX_SIZE: usize = 50_000;
/// A type whose size is over this is written once, under `$defs`.
const MAX_INLINED_SIZE: usize = 32;
/// A type that is met again adds this much to the size, since it may be inlined again.
const REPEATED_SIZE: usize = MAX_INLINED_SIZE / 2;

/// How to write what is not known exactly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Approximation {
    /// Include every value that might occur. If these fit, the type does.
    Over,
    /// Include only values that can occur. If one does not fit, the type does not.
    Under,
}

/// A type as a schema.
pub(super) struct Emitted {
    pub document: Value,
    /// Whether both approximations are the same.
    pub is_exact: bool,
}

/// Writes a type as a schema, unless it is too large.
pub(super) fn emit(root: &Type, approximation: Approximation) -> Option<Emitted> {
    let mut emitter = Emitter {
        approximation,
        is_exact: true,
        size: 0,
        depth: 0,
        seen: HashMap::new(),
        definitions: Map::new(),
    };

    let mut document = emitter.union(root)?;
    if !emitter.definitions.is_empty() {
        document["$defs"] = emitter.definitions.into();
    }
    Some(Emitted {
        document,
        is_exact: emitter.is_exact,
    })
}

struct Emitter {
    approximation: Approximation,
    is_exact: bool,
    /// The size of all that has been written so far.
    size: usize,
    /// How many types are being written around the current one.
    depth: usize,
    seen: HashMap<Identity, Seen>,
    definitions: Map<String, Value>,
}

/// A type that has been met before.
struct Seen {
    /// The name that the type has if it goes under `$defs`.
    name: String,
    /// What stands for the type. This is `None` while the type is still being written.
    schema: Option<Value>,
    is_recursive: bool,
}

impl Seen {
    fn reference(&self) -> Value {
        json!({"$ref": format!("#/$defs/{}", self.name)})
    }
}

impl Emitter {
    /// Writes a type, or a reference to it if it is large or recursive.
    fn union(&mut self, union: &Type) -> Option<Value> {
        let identity = union.identity();
        let size_before = self.size;
        self.size += 1;

        if let Some(seen) = self.seen.get_mut(&identity) {
            self.size += REPEATED_SIZE;
            if let Some(schema) = &seen.schema {
                return Some(schema.clone());
            }
            seen.is_recursive = true;
            return Some(seen.reference());
        }
        if self.size > MAX_SIZE || self.depth > MAX_DEPTH {
            return None;
        }

        let unfinished = Seen {
            name: format!("t{}", self.seen.len()),
            schema: None,
            is_recursive: false,
        };
        self.seen.insert(identity.clone(), unfinished);
        self.depth += 1;
        let mut schema = self.variants(union.variants())?;
        self.depth -= 1;

        let seen = self.seen.get_mut(&identity)?;
        let is_large_part = self.depth > 0 && self.size - size_before > MAX_INLINED_SIZE;
        if seen.is_recursive || is_large_part {
            self.definitions.insert(seen.name.clone(), schema);
            schema = seen.reference();
        }
        seen.schema = Some(schema.clone());
        Some(schema)
    }

    /// Writes an `anyOf`, in which all constants share one `enum`.
    fn variants(&mut self, variants: &[Variant]) -> Option<Value> {
        let mut branches = Vec::new();
        let mut constants = Vec::new();
        for variant in variants {
            match variant {
                Variant::Constant(value) => constants.push(value.clone()),
                Variant::Scalar(kinds, keywords) => branches.push(typed(*kinds, keywords)),
                Variant::List(list) => branches.push(self.list(list)?),
                Variant::Object(object) => branches.push(self.object(object)?),
                Variant::Any(Kinds::ANY) => branches.push(json!({})),
                Variant::Any(kinds) => branches.push(typed(*kinds, &Keywords::default())),
                Variant::Computed(computed) => {
                    self.is_exact = false;
                    match self.approximation {
                        Approximation::Over => branches.push(self.union(&computed.bound)?),
                        Approximation::Under => constants.extend_from_slice(computed.examples()),
                    }
                }
                Variant::Unknown => {
                    self.is_exact = false;
                    if self.approximation == Approximation::Over {
                        branches.push(json!({}));
                    }
                }
                Variant::Invalid => {}
            }
        }
        if !constants.is_empty() {
            branches.push(json!({"enum": constants}));
        }

        match branches.len() {
            0 => Some(Value::Bool(false)),
            1 => branches.pop(),
            _ => Some(json!({"anyOf": branches})),
        }
    }

    fn list(&mut self, list: &List) -> Option<Value> {
        let mut prefix_items = Vec::new();
        for item in &list.prefix {
            prefix_items.push(self.union(item)?);
        }

        let mut schema = typed(Kinds::LIST, &list.keywords);
        if !prefix_items.is_empty() {
            schema["prefixItems"] = prefix_items.into();
        }
        schema["items"] = self.union(&list.rest)?;
        Some(schema)
    }

    fn object(&mut self, object: &Object) -> Option<Value> {
        let mut properties = Map::new();
        let mut required = Vec::new();
        for (name, field) in object.fields.iter() {
            properties.insert(name.clone(), self.union(&field.value_type)?);
            if field.required {
                required.push(name.as_str());
            }
        }

        let mut schema = typed(Kinds::OBJECT, &object.keywords);
        schema["properties"] = properties.into();
        schema["required"] = required.into();
        schema["additionalProperties"] = match &object.rest {
            Some(rest) => self.union(rest)?,
            None => Value::Bool(false),
        };
        Some(schema)
    }
}

/// Writes a schema with a `type` and some keywords. Repeated keywords go into an `allOf`.
fn typed(kinds: Kinds, keywords: &Keywords) -> Value {
    let mut schema = match kinds.names().as_slice() {
        [name] => json!({"type": name}),
        names => json!({"type": names}),
    };

    let mut repeated = Vec::new();
    for (keyword, value) in &keywords.0 {
        if schema.get(keyword).is_some() || keyword == "allOf" {
            repeated.push(json!({keyword: value}));
        } else {
            schema[keyword] = value.clone();
        }
    }
    if !repeated.is_empty() {
        schema["allOf"] = repeated.into();
    }
    schema
}
