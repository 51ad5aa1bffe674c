//! Bundling by copying each subschema that is referred to, and nothing else of its file.
//!
//! What a `$dynamicRef` means depends on the way by which it was reached. A subschema is therefore
//! copied once for each meaning, and every reference in the result is a plain `$ref`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::documents::{Documents, Location, ROOT};
use super::{Bundle, Part, below, plain_name};
use crate::schema::Place;
use crate::yaml::Read;
use crate::{Code, Diagnostic};

const MOST_PIECES: usize = 10_000;
/// The name under which a scope holds the `$recursiveAnchor` of draft 2019-09. No `$dynamicAnchor`
/// is empty.
const RECURSIVE_ANCHOR: &str = "";
/// Keywords that only serve references, and have done so once the references are rewritten.
const SPENT: &[&str] = &[
    "$anchor",
    "$defs",
    "$dynamicAnchor",
    "$id",
    "$recursiveAnchor",
    "definitions",
];

/// For each dynamic anchor, its outermost declaration on the way to a subschema.
type Scope = BTreeMap<String, Location>;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Piece {
    location: Location,
    scope: Scope,
}

pub(super) fn gather(documents: &mut Documents<'_>) -> Read<(Bundle, Value)> {
    let mut copier = Copier {
        documents,
        pieces: Vec::new(),
        parts: Vec::new(),
        indexes: HashMap::new(),
        names: HashSet::new(),
    };
    copier.refer_to(
        Location {
            document: ROOT,
            pointer: String::new(),
        },
        &Scope::new(),
    )?;

    let mut bundled = copier.copy(0)?;
    let mut next = 1;
    while next < copier.pieces.len() {
        let copy = copier.copy(next)?;
        bundled["$defs"][copier.parts[next].prefix.trim_start_matches("/$defs/")] = copy;
        next += 1;
    }
    Ok((
        Bundle {
            parts: copier.parts,
        },
        bundled,
    ))
}

struct Copier<'a, 'f> {
    documents: &'a mut Documents<'f>,
    pieces: Vec<Piece>,
    /// One for each piece.
    parts: Vec<Part>,
    indexes: HashMap<Piece, usize>,
    /// The names under `$defs` that are taken.
    names: HashSet<String>,
}

impl Copier<'_, '_> {
    fn copy(&mut self, index: usize) -> Read<Value> {
        let Piece {
            location: start,
            scope,
        } = self.pieces[index].clone();
        let document = self.documents.get(start.document);
        let Some(top) = Place::root(&document.written).at(&start.pointer) else {
            return Ok(false.into());
        };

        let mut copy = top.schema.clone();
        let mut pending = vec![(top, scope)];
        while let Some((place, outer_scope)) = pending.pop() {
            // A subschema under `$defs` is gone from the copy by now, and is not found.
            let in_copy =
                below(&start.pointer, place.pointer()).and_then(|rest| copy.pointer_mut(rest));
            let Some(Value::Object(schema)) = in_copy else {
                continue;
            };

            for keyword in SPENT {
                schema.shift_remove(*keyword);
            }
            schema.shift_remove(document.draft.id_keyword());
            if index > 0 || !place.pointer().is_empty() {
                schema.shift_remove("$schema");
            }

            let location = Location {
                document: start.document,
                pointer: place.pointer().to_owned(),
            };
            let scope = self.enter(&location, outer_scope);
            for keyword in ["$ref", "$dynamicRef", "$recursiveRef"] {
                schema.shift_remove(keyword);
                if let Some(reference) = document.reference(place.schema, keyword) {
                    let target = self.target(&location, keyword, reference, &scope)?;
                    add_reference(schema, self.refer_to(target, &scope)?);
                }
            }

            for child in place.children().into_iter().rev() {
                pending.push((child, scope.clone()));
            }
        }
        Ok(copy)
    }

    /// Adds the dynamic anchors of the resource around `location` to a scope.
    fn enter(&self, location: &Location, mut scope: Scope) -> Scope {
        let document = self.documents.get(location.document);
        let resource = document.names.resource_around(&location.pointer);
        let at = |pointer: &str| Location {
            document: location.document,
            pointer: pointer.to_owned(),
        };

        for (name, pointer) in document.names.dynamic_anchors(resource) {
            scope.entry(name.clone()).or_insert_with(|| at(pointer));
        }
        if document.has_recursive_anchor(resource) {
            scope
                .entry(RECURSIVE_ANCHOR.to_owned())
                .or_insert_with(|| at(resource));
        }
        scope
    }

    /// Resolves a reference. A dynamic one that lands on its dynamic anchor goes on to the
    /// outermost of that name.
    fn target(
        &mut self,
        from: &Location,
        keyword: &str,
        reference: &str,
        scope: &Scope,
    ) -> Read<Location> {
        let nearest = self.documents.resolve(from, keyword, reference)?.location;
        let document = self.documents.get(nearest.document);
        let fragment = reference
            .split_once('#')
            .map_or("", |(_, fragment)| fragment);
        let has_that_anchor = document
            .written
            .pointer(&nearest.pointer)
            .is_some_and(|it| it["$dynamicAnchor"] == fragment);

        let outermost = match keyword {
            "$dynamicRef" if has_that_anchor => scope.get(fragment),
            "$recursiveRef" if document.has_recursive_anchor(&nearest.pointer) => {
                scope.get(RECURSIVE_ANCHOR)
            }
            _ => None,
        };
        Ok(outermost.cloned().unwrap_or(nearest))
    }

    /// Returns the reference to the copy of a subschema in a scope, and plans that copy if it is
    /// new.
    fn refer_to(&mut self, location: Location, scope: &Scope) -> Read<String> {
        let piece = Piece {
            scope: self.enter(&location, scope.clone()),
            location,
        };
        if let Some(&known) = self.indexes.get(&piece) {
            return Ok(format!("#{}", self.parts[known].prefix));
        }
        if self.pieces.len() == MOST_PIECES {
            let message = format!("this schema refers to more than {MOST_PIECES} subschemas");
            return Err(Diagnostic::error(
                Code::Limit,
                message,
                &self.documents.get(ROOT).node.span,
            ));
        }

        let prefix = if self.pieces.is_empty() {
            String::new()
        } else {
            format!("/$defs/{}", self.name(&piece.location))
        };
        let reference = format!("#{prefix}");
        let node = Arc::clone(&self.documents.get(piece.location.document).node);

        self.parts.push(Part {
            prefix,
            node,
            pointer: piece.location.pointer.clone(),
        });
        self.indexes.insert(piece.clone(), self.pieces.len());
        self.pieces.push(piece);
        Ok(reference)
    }

    fn name(&mut self, location: &Location) -> String {
        let mut name = match location.pointer.rsplit_once('/') {
            Some((_, key)) => plain_name(key),
            None => plain_name(&self.documents.get(location.document).stem()),
        };
        while !self.names.insert(name.clone()) {
            name = format!("{name}_{}", self.pieces.len());
        }
        name
    }
}

/// A subschema may have several kinds of reference, but only one `$ref`.
fn add_reference(schema: &mut Map<String, Value>, reference: String) {
    if !schema.contains_key("$ref") {
        schema.insert("$ref".into(), reference.into());
    } else if let Value::Array(all) = schema.entry("allOf").or_insert_with(|| json!([])) {
        all.push(json!({"$ref": reference}));
    }
}
