//! From a type to a JSON Schema.

use std::collections::HashMap;

use serde_json::{Map, Value, json};

use super::{Identity, Keywords, Type, Variant};
use crate::json::MAX_DEPTH;
use crate::schema::Kinds;

const MOST_TYPES: usize = 50_000;
/// A type with more parts than this is written once, under `$defs`.
const MOST_INLINED: usize = 32;

/// How to write what is not known exactly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Extent {
    /// Every value that might occur. If these fit, the type does.
    Possible,
    /// Only values that can occur. If one does not fit, the type does not.
    Certain,
}

pub(super) struct Emitted {
    pub document: Value,
    /// Whether both extents are the same.
    pub is_exact: bool,
}

/// Gives nothing for a type that is too large.
pub(super) fn emit(root: &Type, extent: Extent) -> Option<Emitted> {
    let mut emitter = Emitter {
        extent,
        is_exact: true,
        written: 0,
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
    extent: Extent,
    is_exact: bool,
    written: usize,
    depth: usize,
    seen: HashMap<Identity, Seen>,
    definitions: Map<String, Value>,
}

struct Seen {
    name: String,
    /// Absent while it is being written.
    schema: Option<Value>,
    is_recursive: bool,
}

impl Emitter {
    fn union(&mut self, union: &Type) -> Option<Value> {
        let (identity, before) = (union.identity(), self.written);
        let reference = |name: &str| json!({"$ref": format!("#/$defs/{name}")});
        self.written += 1;
        if let Some(seen) = self.seen.get_mut(&identity) {
            seen.is_recursive |= seen.schema.is_none();
            self.written += MOST_INLINED / 2;
            return Some(seen.schema.clone().unwrap_or_else(|| reference(&seen.name)));
        }
        if self.written > MOST_TYPES || self.depth > MAX_DEPTH {
            return None;
        }
        self.seen.insert(
            identity.clone(),
            Seen {
                name: format!("t{}", self.seen.len()),
                schema: None,
                is_recursive: false,
            },
        );
        self.depth += 1;
        let mut schema = self.variants(union.variants())?;
        self.depth -= 1;
        let seen = self.seen.get_mut(&identity)?;
        if seen.is_recursive || (self.depth > 0 && self.written - before > MOST_INLINED) {
            self.definitions.insert(
                seen.name.clone(),
                std::mem::replace(&mut schema, reference(&seen.name)),
            );
        }
        Some(seen.schema.insert(schema).clone())
    }

    fn variants(&mut self, variants: &[Variant]) -> Option<Value> {
        let (mut branches, mut constants) = (Vec::new(), Vec::new());
        for variant in variants {
            self.is_exact &= !matches!(variant, Variant::Computed(..) | Variant::Unknown);
            match (variant, self.extent) {
                (Variant::Constant(value), _) => constants.push(value.clone()),
                (Variant::Computed(computed), Extent::Certain) => {
                    constants.extend_from_slice(computed.examples())
                }
                (Variant::Computed(computed), Extent::Possible) => {
                    branches.push(self.union(&computed.bound)?)
                }
                (Variant::Invalid, _) | (Variant::Unknown, Extent::Certain) => {}
                (Variant::Unknown | Variant::Any(Kinds::ANY), _) => branches.push(json!({})),
                (Variant::Any(kinds), _) => branches.push(typed(*kinds, &Keywords::default())),
                (Variant::Scalar(kinds, keywords), _) => branches.push(typed(*kinds, keywords)),
                (Variant::List(list), _) => {
                    let mut schema = typed(Kinds::LIST, &list.keywords);
                    if !list.first.is_empty() {
                        schema["prefixItems"] = list
                            .first
                            .iter()
                            .map(|item| self.union(item))
                            .collect::<Option<_>>()?;
                    }
                    schema["items"] = self.union(&list.rest)?;
                    branches.push(schema);
                }
                (Variant::Object(object), _) => {
                    let mut schema = typed(Kinds::OBJECT, &object.keywords);
                    schema["properties"] = object
                        .fields
                        .iter()
                        .map(|(name, field)| Some((name, self.union(&field.of)?)))
                        .collect::<Option<_>>()?;
                    schema["required"] = object
                        .fields
                        .iter()
                        .filter(|(_, field)| field.required)
                        .map(|(name, _)| name.as_str())
                        .collect();
                    schema["additionalProperties"] = object
                        .rest
                        .as_ref()
                        .map_or(Some(false.into()), |rest| self.union(rest))?;
                    branches.push(schema);
                }
            }
        }
        branches.extend((!constants.is_empty()).then(|| json!({"enum": constants})));
        Some(if branches.len() > 1 {
            json!({"anyOf": branches})
        } else {
            branches.pop().unwrap_or(false.into())
        })
    }
}

fn typed(kinds: Kinds, keywords: &Keywords) -> Value {
    let mut schema = match kinds.names()[..] {
        [name] => json!({"type": name}),
        ref names => json!({"type": names}),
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
