//! Bundles by copying each subschema that is referred to, and nothing else of its file.
//!
//! What a `$dynamicRef` means depends on the way by which it was reached. A subschema is therefore
//! copied once for each meaning, and every reference in the result is a plain `$ref`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use stipule_source::yaml::Read;
use stipule_source::{Code, Diagnostic};

use super::documents::{Documents, Location, ROOT, RefKind};
use super::names::split_fragment;
use super::{Bundle, Part, plain_name};
use crate::schema::Place;
use crate::schema::pointer::strip_ancestor;

const MAX_PIECES: usize = 10_000;
/// The name under which a scope holds the `$recursiveAnchor` of draft 2019-09. No `$dynamicAnchor`
/// is empty.
const RECURSIVE_ANCHOR: &str = "";
/// Keywords that only serve references, and have done so once the references are rewritten.
const NAMING_KEYWORDS: &[&str] = &[
    "$anchor",
    "$defs",
    "$dynamicAnchor",
    "$id",
    "$recursiveAnchor",
    "definitions",
];

/// For each dynamic anchor, its outermost declaration on the way to a subschema.
type Scope = BTreeMap<String, Location>;

/// A subschema in one scope, which is copied once.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Piece {
    location: Location,
    scope: Scope,
}

pub(super) fn bundle(documents: &mut Documents<'_>) -> Read<Bundle> {
    let mut copier = Copier {
        documents,
        pieces: Vec::new(),
        parts: Vec::new(),
        indexes: HashMap::new(),
        names: HashSet::new(),
    };
    copier.refer_to(Location::new(ROOT, ""), &Scope::new())?;

    // Copying a piece may add more of them.
    let mut bundled = copier.copy(0)?;
    let mut next = 1;
    while next < copier.pieces.len() {
        let copy = copier.copy(next)?;
        bundled["$defs"][copier.parts[next].definition_name()] = copy;
        next += 1;
    }
    Ok(Bundle::new(bundled, copier.parts))
}

struct Copier<'a, 'f> {
    documents: &'a mut Documents<'f>,
    /// The pieces in the order of their first mention. The first is the root of the bundle.
    pieces: Vec<Piece>,
    /// The part of the bundle for each piece.
    parts: Vec<Part>,
    /// The index of each piece.
    indexes: HashMap<Piece, usize>,
    /// The names under `$defs` that are taken.
    names: HashSet<String>,
}

impl Copier<'_, '_> {
    /// Copies one piece without its names and definitions, and rewrites its references.
    fn copy(&mut self, index: usize) -> Read<Value> {
        let piece = self.pieces[index].clone();
        let document = self.documents.get(piece.location.document);
        let Some(top) = Place::root(&document.json).at(&piece.location.pointer) else {
            return Ok(Value::Bool(false));
        };

        let mut copy = top.schema.clone();
        let mut pending = vec![(top, piece.scope)];
        while let Some((place, outer_scope)) = pending.pop() {
            // A subschema under `$defs` is gone from the copy by now, and is not found.
            let relative = strip_ancestor(place.pointer(), &piece.location.pointer);
            let Some(Value::Object(schema)) = relative.and_then(|path| copy.pointer_mut(path))
            else {
                continue;
            };

            for keyword in NAMING_KEYWORDS {
                schema.shift_remove(*keyword);
            }
            schema.shift_remove(document.draft.id_keyword());
            let is_bundle_root = index == 0 && place.is_root();
            if !is_bundle_root {
                schema.shift_remove("$schema");
            }

            let location = Location::new(piece.location.document, place.pointer());
            let scope = self.enter(&location, outer_scope);
            for kind in RefKind::ALL {
                schema.shift_remove(kind.keyword());
                if let Some(reference) = document.reference(place.schema, kind) {
                    let target = self.resolve(&location, kind, reference, &scope)?;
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

        for anchor in document.names.dynamic_anchors(resource) {
            scope
                .entry(anchor.text.clone())
                .or_insert_with(|| Location::new(location.document, &anchor.pointer));
        }
        if document.has_recursive_anchor(resource) {
            scope
                .entry(RECURSIVE_ANCHOR.to_owned())
                .or_insert_with(|| Location::new(location.document, resource));
        }
        scope
    }

    /// Resolves a reference. A dynamic one that lands on its dynamic anchor goes on to the
    /// outermost of that name.
    fn resolve(
        &mut self,
        from: &Location,
        kind: RefKind,
        reference: &str,
        scope: &Scope,
    ) -> Read<Location> {
        let nearest = self.documents.resolve(from, kind, reference)?.location;
        let document = self.documents.get(nearest.document);
        let (_, fragment) = split_fragment(reference);

        let outermost = match kind {
            RefKind::Dynamic if document.dynamic_anchor(&nearest.pointer) == Some(fragment) => {
                scope.get(fragment)
            }
            RefKind::Recursive if document.has_recursive_anchor(&nearest.pointer) => {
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
        let index = match self.indexes.get(&piece) {
            Some(&index) => index,
            None => self.add_piece(piece)?,
        };
        Ok(format!("#{}", self.parts[index].prefix))
    }

    /// Plans the copy of a new piece, and returns its index.
    fn add_piece(&mut self, piece: Piece) -> Read<usize> {
        let index = self.pieces.len();
        if index == MAX_PIECES {
            let message = format!("this schema refers to more than {MAX_PIECES} subschemas");
            let root = self.documents.get(ROOT);
            return Err(Diagnostic::error(Code::Limit, message, &root.node.span));
        }

        let prefix = if index == 0 {
            String::new()
        } else {
            format!("/$defs/{}", self.claim_name(&piece.location))
        };
        self.parts.push(Part {
            prefix,
            node: Arc::clone(&self.documents.get(piece.location.document).node),
            pointer: piece.location.pointer.clone(),
        });
        self.indexes.insert(piece.clone(), index);
        self.pieces.push(piece);
        Ok(index)
    }

    /// Takes an unused name under `$defs`, after the subschema's key or else its file.
    fn claim_name(&mut self, location: &Location) -> String {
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

/// Adds a reference to a subschema. It may have had several kinds, but can have only one `$ref`.
fn add_reference(schema: &mut Map<String, Value>, reference: String) {
    if !schema.contains_key("$ref") {
        schema.insert("$ref".into(), reference.into());
    } else if let Value::Array(all) = schema.entry("allOf").or_insert_with(|| json!([])) {
        all.push(json!({"$ref": reference}));
    }
}
