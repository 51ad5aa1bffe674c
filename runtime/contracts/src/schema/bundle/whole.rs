//! Bundling by copying each file whole, and dropping the names that references have used.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use jsonschema::{Draft, uri};
use percent_encoding::{AsciiSet, utf8_percent_encode};
use serde_json::Value;

use super::documents::{Document, Documents, Location, ROOT, Target};
use super::names::NOT_IN_URI;
use super::{Bundle, Part, plain_name};
use crate::Schema;
use crate::schema::Place;
use crate::yaml::Read;

const NOT_IN_FRAGMENT: &AsciiSet = &NOT_IN_URI.add(b'%').add(b'#');

/// Returns the bundle, or nothing if whole copies would not mean what the files mean.
pub(super) fn gather(documents: &mut Documents<'_>) -> Read<Option<(Bundle, Value)>> {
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
        escaped: Vec::new(),
    };

    let mut bundled = copier.copy(ROOT)?;
    let mut next = ROOT + 1;
    while next < copier.parts.len() {
        let copy = copier.copy(next)?;
        let name = copier.parts[next].prefix.trim_start_matches("/$defs/");
        if bundled.get("$defs").is_none_or(Value::is_object) {
            bundled["$defs"][name] = copy;
        }
        next += 1;
    }

    if copier.has_missed_references() || copier.needs_its_resources() {
        return Ok(None);
    }

    // The validator takes a reference such as `#/$defs/Page[Item]` only where it is never used.
    if !copier.escaped.is_empty() && Schema::new(bundled.clone()).is_err() {
        for (pointer, escaped) in copier.escaped {
            if let Some(reference) = bundled.pointer_mut(&pointer) {
                *reference = escaped.into();
            }
        }
    }
    Ok(Some((
        Bundle {
            parts: copier.parts,
        },
        bundled,
    )))
}

struct Copier<'a, 'f> {
    documents: &'a mut Documents<'f>,
    /// One for each document.
    parts: Vec<Part>,
    /// The subschemas whose references have been rewritten.
    copied: HashSet<Location>,
    targets: HashSet<Location>,
    /// The references that are no URIs as they are written: where each stands in the bundle, and
    /// its escaped form.
    escaped: Vec<(String, String)>,
}

impl Copier<'_, '_> {
    fn copy(&mut self, index: usize) -> Read<Value> {
        let document = self.documents.get(index);
        let mut copy = document.written.clone();
        let mut places = Place::root(&document.written).descendants();
        let mut seen: HashSet<_> = places
            .iter()
            .map(|place| place.pointer().to_owned())
            .collect();

        while let Some(place) = places.pop() {
            // A reference may make a schema of something under a key that JSON Schema does not
            // know.
            if let Some(target) = place
                .target()
                .filter(|target| !seen.contains(target.pointer()))
            {
                places.extend(
                    target
                        .descendants()
                        .into_iter()
                        .filter(|place| seen.insert(place.pointer().to_owned())),
                );
            }

            let Some(Value::Object(schema)) = copy.pointer_mut(place.pointer()) else {
                continue;
            };
            let location = Location {
                document: index,
                pointer: place.pointer().to_owned(),
            };
            if let Some(reference) = document.reference(place.schema, "$ref") {
                let target = self.documents.resolve(&location, "$ref", reference)?;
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

    /// Returns the reference to a target within the bundle.
    fn refer_to(&mut self, Target { location, spelling }: Target, from: &Location) -> String {
        if location.document == self.parts.len() {
            self.add_part(&self.documents.get(location.document));
        }

        let prefix = &self.parts[location.document].prefix;
        let reference = format!("#{prefix}{spelling}");
        if uri::from_str(&reference).is_err() {
            let escaped = format!(
                "#{prefix}{}",
                utf8_percent_encode(&location.pointer, NOT_IN_FRAGMENT)
            );
            self.escaped.push((
                format!("{}{}/$ref", self.parts[from.document].prefix, from.pointer),
                escaped,
            ));
        }

        self.targets.insert(location);
        reference
    }

    fn add_part(&mut self, document: &Document) {
        let root = self.documents.get(ROOT);
        let mut prefix = format!("/$defs/{}", plain_name(&document.stem()));
        while root.written.pointer(&prefix).is_some()
            || self.parts.iter().any(|part| part.prefix == prefix)
        {
            prefix.push('_');
        }
        self.parts.push(Part {
            prefix,
            node: Arc::clone(&document.node),
            pointer: String::new(),
        });
    }

    /// Returns whether a target outside the subschemas of its file, such as an OpenAPI component,
    /// has references of its own.
    fn has_missed_references(&self) -> bool {
        self.targets.difference(&self.copied).any(|target| {
            let document = self.documents.get(target.document);
            let Some(place) = Place::root(&document.written).at(&target.pointer) else {
                return false;
            };
            place.descendants().iter().any(|place| {
                let keywords = ["$ref", "$dynamicRef", "$recursiveRef"];
                keywords
                    .iter()
                    .any(|keyword| document.reference(place.schema, keyword).is_some())
            })
        })
    }

    /// Returns whether a reference would mean something else once all the resources have become
    /// one.
    fn needs_its_resources(&self) -> bool {
        let mut dynamic_anchors: HashMap<String, Vec<&Location>> = HashMap::new();
        for location in &self.copied {
            let document = self.documents.get(location.document);
            let anchor = document
                .written
                .pointer(&location.pointer)
                .and_then(|it| it["$dynamicAnchor"].as_str());
            if let Some(anchor) = anchor {
                dynamic_anchors
                    .entry(anchor.to_owned())
                    .or_default()
                    .push(location);
            }
        }

        self.copied
            .iter()
            .any(|location| !self.keeps_its_meaning(location, &dynamic_anchors))
    }

    fn keeps_its_meaning(
        &self,
        location: &Location,
        dynamic_anchors: &HashMap<String, Vec<&Location>>,
    ) -> bool {
        let document = self.documents.get(location.document);
        let Some(schema) = document.written.pointer(&location.pointer) else {
            return true;
        };
        let resource = document.names.resource_around(&location.pointer);
        let is_in_root = location.document == ROOT && resource.is_empty();

        if let Some(reference) = document.reference(schema, "$dynamicRef") {
            let Some(fragment) = reference.strip_prefix('#') else {
                return false;
            };
            if fragment.is_empty() || fragment.starts_with('/') {
                return is_in_root;
            }
            let Some([only]) = dynamic_anchors.get(fragment).map(Vec::as_slice) else {
                return false;
            };
            let nearest = document.names.anchor(resource, fragment);
            return nearest.is_none_or(|pointer| {
                only.document == location.document && only.pointer == pointer
            });
        }

        if document.reference(schema, "$recursiveRef").is_some() && !is_in_root {
            return document.has_recursive_anchor(resource)
                && self.documents.get(ROOT).has_recursive_anchor("");
        }

        // Draft 4 spells `$id` as `id`, which stays in the copy and would be the base of the
        // rewritten reference.
        let is_draft_4 = location.document == ROOT && document.draft == Draft::Draft4;
        !is_draft_4 || is_in_root || resource == location.pointer || schema.get("$ref").is_none()
    }
}
