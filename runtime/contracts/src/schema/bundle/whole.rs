//! Bundles by copying each file whole, and dropping the names that references have used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jsonschema::{Draft, uri};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde_json::Value;
use stipule_source::yaml::Read;

use super::documents::{Document, Documents, Location, ROOT, RefKind, Target};
use super::names::{NOT_IN_URI, is_anchor};
use super::{Bundle, Part, plain_name};
use crate::Schema;
use crate::schema::Place;

const NOT_IN_FRAGMENT: &AsciiSet = &NOT_IN_URI.add(b'%').add(b'#');

/// The subschemas that declare each dynamic anchor, by its name.
type DynamicAnchors<'a> = HashMap<String, Vec<&'a Location>>;

/// Returns the bundle, or `None` if whole copies would not mean what the files mean.
pub(super) fn bundle(documents: &mut Documents<'_>) -> Read<Option<Bundle>> {
    let root = Part {
        prefix: String::new(),
        node: Arc::clone(&documents.get(ROOT).node),
        pointer: String::new(),
    };
    let mut copier = Copier {
        documents,
        parts: vec![root],
        copied: HashSet::new(),
        targets: HashSet::new(),
        unescaped: Vec::new(),
    };

    // Copying a document may add more of them.
    let mut bundled = copier.copy(ROOT)?;
    let mut next = ROOT + 1;
    while next < copier.parts.len() {
        let copy = copier.copy(next)?;
        if bundled.get("$defs").is_none_or(Value::is_object) {
            bundled["$defs"][copier.parts[next].definition_name()] = copy;
        }
        next += 1;
    }

    if copier.has_missed_references() || copier.needs_separate_resources() {
        return Ok(None);
    }

    // The validator takes a reference such as `#/$defs/Page[Item]` only where it is never used.
    if !copier.unescaped.is_empty() && Schema::new(bundled.clone()).is_err() {
        for UnescapedReference { pointer, escaped } in copier.unescaped {
            if let Some(reference) = bundled.pointer_mut(&pointer) {
                *reference = escaped.into();
            }
        }
    }
    Ok(Some(Bundle::new(bundled, copier.parts)))
}

struct Copier<'a, 'f> {
    documents: &'a mut Documents<'f>,
    /// The part of the bundle for each document.
    parts: Vec<Part>,
    /// The subschemas whose references have been rewritten.
    copied: HashSet<Location>,
    /// The subschemas that those references point at.
    targets: HashSet<Location>,
    unescaped: Vec<UnescapedReference>,
}

/// A reference that is not a valid URI as it is written.
struct UnescapedReference {
    /// Where the reference is in the bundle.
    pointer: String,
    /// The same reference as a valid URI.
    escaped: String,
}

impl Copier<'_, '_> {
    /// Copies one document without its names, and rewrites its references.
    fn copy(&mut self, index: usize) -> Read<Value> {
        let document = self.documents.get(index);
        let mut copy = document.json.clone();
        let mut pending = Place::root(&document.json).descendants();
        let mut seen: HashSet<_> = pending
            .iter()
            .map(|place| place.pointer().to_owned())
            .collect();

        while let Some(place) = pending.pop() {
            // A reference may make a schema of something under a key that JSON Schema does not
            // know.
            if let Some(target) = place.target()
                && !seen.contains(target.pointer())
            {
                for descendant in target.descendants() {
                    if seen.insert(descendant.pointer().to_owned()) {
                        pending.push(descendant);
                    }
                }
            }

            let Some(Value::Object(schema)) = copy.pointer_mut(place.pointer()) else {
                continue;
            };
            let location = Location::new(index, place.pointer());
            if let Some(reference) = document.reference(place.schema, RefKind::Static) {
                let target = self
                    .documents
                    .resolve(&location, RefKind::Static, reference)?;
                schema.insert("$ref".into(), self.refer_to(target, &location).into());
            }
            schema.shift_remove("$id");
            schema.shift_remove("$anchor");
            if index != ROOT {
                schema.shift_remove("$schema");
            }
            self.copied.insert(location);
        }
        Ok(copy)
    }

    /// Returns the reference to a target within the bundle, and plans the copy of its document if
    /// that is new.
    fn refer_to(&mut self, target: Target, from: &Location) -> String {
        let Target { location, spelling } = target;
        if location.document == self.parts.len() {
            self.add_part(&self.documents.get(location.document));
        }

        let prefix = &self.parts[location.document].prefix;
        let reference = format!("#{prefix}{spelling}");
        if uri::from_str(&reference).is_err() {
            let encoded = utf8_percent_encode(&location.pointer, NOT_IN_FRAGMENT);
            self.unescaped.push(UnescapedReference {
                pointer: format!("{}{}/$ref", self.parts[from.document].prefix, from.pointer),
                escaped: format!("#{prefix}{encoded}"),
            });
        }

        self.targets.insert(location);
        reference
    }

    fn add_part(&mut self, document: &Document) {
        let mut prefix = format!("/$defs/{}", plain_name(&document.stem()));
        while self.is_taken(&prefix) {
            prefix.push('_');
        }
        self.parts.push(Part {
            prefix,
            node: Arc::clone(&document.node),
            pointer: String::new(),
        });
    }

    fn is_taken(&self, prefix: &str) -> bool {
        let root = self.documents.get(ROOT);
        root.json.pointer(prefix).is_some() || self.parts.iter().any(|part| part.prefix == prefix)
    }

    /// Returns whether a target outside the subschemas of its file, such as an OpenAPI component,
    /// has references of its own.
    fn has_missed_references(&self) -> bool {
        let mut missed = self.targets.difference(&self.copied);
        missed.any(|target| self.has_references(target))
    }

    fn has_references(&self, location: &Location) -> bool {
        let document = self.documents.get(location.document);
        let Some(top) = Place::root(&document.json).at(&location.pointer) else {
            return false;
        };

        for place in top.descendants() {
            for kind in RefKind::ALL {
                if document.reference(place.schema, kind).is_some() {
                    return true;
                }
            }
        }
        false
    }

    /// Returns whether a reference would mean something else once all the resources have become
    /// one.
    fn needs_separate_resources(&self) -> bool {
        let mut anchors = DynamicAnchors::new();
        for location in &self.copied {
            let document = self.documents.get(location.document);
            if let Some(anchor) = document.dynamic_anchor(&location.pointer) {
                anchors.entry(anchor.to_owned()).or_default().push(location);
            }
        }

        self.copied
            .iter()
            .any(|location| !self.keeps_meaning(location, &anchors))
    }

    /// Returns whether the references of one subschema mean the same in a single resource.
    fn keeps_meaning(&self, location: &Location, anchors: &DynamicAnchors<'_>) -> bool {
        let document = self.documents.get(location.document);
        let Some(schema) = document.json.pointer(&location.pointer) else {
            return true;
        };
        let resource = document.names.resource_around(&location.pointer);
        let is_in_root = location.document == ROOT && resource.is_empty();

        // A `$dynamicRef` is copied as it is written, so it must have only one possible target.
        if let Some(reference) = document.reference(schema, RefKind::Dynamic) {
            let Some(fragment) = reference.strip_prefix('#') else {
                return false;
            };
            if !is_anchor(fragment) {
                return is_in_root;
            }
            let Some([only]) = anchors.get(fragment).map(Vec::as_slice) else {
                return false;
            };
            return match document.names.anchor(resource, fragment) {
                Some(nearest) => only.document == location.document && only.pointer == nearest,
                None => true,
            };
        }

        // A `$recursiveRef` will lead to the root of the bundle, so it must do so already.
        if document.reference(schema, RefKind::Recursive).is_some() && !is_in_root {
            return document.has_recursive_anchor(resource)
                && self.documents.get(ROOT).has_recursive_anchor("");
        }

        // Draft 4 spells `$id` as `id`, which stays in the copy and would be the base of the
        // rewritten reference.
        let is_draft_4 = location.document == ROOT && document.draft == Draft::Draft4;
        let is_below_an_id = !is_in_root && resource != location.pointer;
        !(is_draft_4 && is_below_an_id && schema.get("$ref").is_some())
    }
}
