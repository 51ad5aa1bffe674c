//! Gathering a schema and the files that it refers to into one document.
//!
//! Model servers understand only `#/…` references, and a stored run must not depend on files,
//! so every other kind of reference is rewritten to that one.

use std::path::{Path, PathBuf};

use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::Place;
use crate::yaml::{Node, Read};
use crate::{Code, Diagnostic, Files, Span};

/// The documents that make up a schema. The first is the root; the others stand under its `$defs`.
#[derive(Clone, Debug)]
pub(super) struct Bundle {
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
struct Part {
    /// Where it stands in the bundle, as a JSON pointer.
    prefix: String,
    /// The file that it is the whole of.
    file: Option<String>,
    folder: PathBuf,
    node: Node,
    written: Value,
}

impl Bundle {
    pub(super) fn gather(node: Node, file: Option<&Path>, folder: &Path, files: &Files) -> Read<(Self, Value)> {
        let (file, folder, written) = (file.map(Files::show), folder.to_owned(), node.to_json());
        let mut bundle = Self { parts: vec![Part { prefix: String::new(), file, folder, node, written }] };
        let mut document = bundle.rewrite(0, files)?;
        let mut next = 1;
        while next < bundle.parts.len() {
            let part = bundle.rewrite(next, files)?;
            let name = bundle.parts[next].prefix.trim_start_matches("/$defs/");
            if document.get("$defs").is_none_or(Value::is_object) {
                document["$defs"][name] = part;
            }
            next += 1;
        }
        Ok((bundle, document))
    }

    /// Where the part of the bundled document at `pointer` was written.
    pub(super) fn locate(&self, pointer: &str) -> &Span {
        let within =
            |part: &Part| pointer.strip_prefix(&part.prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'));
        let found = self.parts.iter().rev().find_map(|part| Some(part.node.nearest(within(part)?)));
        &found.unwrap_or(&self.parts[0].node).span
    }

    fn rewrite(&mut self, index: usize, files: &Files) -> Read<Value> {
        let mut rewritten = self.parts[index].written.clone();
        let written = rewritten.clone();
        let mut places = Place::root(&written).descendants();
        let names = Names::of(&places);
        let mut seen: std::collections::HashSet<_> = places.iter().map(|place| place.pointer().to_owned()).collect();
        while let Some(place) = places.pop() {
            // A reference may make a schema of something under a key that JSON Schema does not know.
            if let Some(target) = place.target().filter(|target| !seen.contains(target.pointer())) {
                places.extend(target.descendants().into_iter().filter(|place| seen.insert(place.pointer().to_owned())));
            }
            let Some(Value::Object(schema)) = rewritten.pointer_mut(place.pointer()) else { continue };
            if let Some(reference) = place.schema.get("$ref").and_then(Value::as_str) {
                schema.insert("$ref".into(), self.resolve(index, &place, reference, &names, files)?.into());
            }
            schema.shift_remove("$id");
            schema.shift_remove("$anchor");
            if index > 0 {
                schema.shift_remove("$schema");
            }
        }
        Ok(rewritten)
    }

    fn resolve(
        &mut self,
        from: usize,
        place: &Place<'_>,
        reference: &str,
        names: &Names,
        files: &Files,
    ) -> Read<String> {
        let span = self.parts[from].node.nearest(&format!("{}/$ref", place.pointer())).span.clone();
        let refuse = |why: &str| Diagnostic::error(Code::InvalidSchema, format!("`$ref: {reference}` {why}"), &span);
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let (part, base) = match names.resource(address, place.pointer()) {
            Some(base) => (from, base),
            None if address.contains(':') || address.starts_with("//") => {
                return Err(refuse("is an address, and schemas are never fetched")
                    .help("save that schema in the project, and refer to it by its relative path"));
            }
            None => (self.part(from, &percent_decode_str(address).decode_utf8_lossy(), &span, files)?, ""),
        };
        let part = &self.parts[part];
        let pointer = if fragment.is_empty() || fragment.starts_with('/') {
            Some(format!("{base}{fragment}"))
        } else {
            Names::of(&Place::root(&part.written).descendants()).anchor(fragment, base)
        };
        let pointer =
            pointer.filter(|pointer| part.written.pointer(&percent_decode_str(pointer).decode_utf8_lossy()).is_some());
        pointer.map(|pointer| format!("#{}{pointer}", part.prefix)).ok_or_else(|| refuse("points at nothing"))
    }

    /// The part for a file, which is read if this is its first mention.
    fn part(&mut self, from: usize, relative: &str, mention: &Span, files: &Files) -> Read<usize> {
        let path = self.parts[from].folder.join(relative);
        let file = Some(Files::show(&path));
        if let Some(known) = self.parts.iter().position(|part| part.file == file) {
            return Ok(known);
        }
        let node = files.document(&path, Some(mention))?;
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let mut prefix = format!("/$defs/{}", stem.replace(|c: char| !c.is_ascii_alphanumeric(), "_"));
        while self.parts[0].written.pointer(&prefix).is_some() || self.parts.iter().any(|part| part.prefix == prefix) {
            prefix.push('_');
        }
        let folder = path.parent().unwrap_or(&path).to_owned();
        self.parts.push(Part { prefix, file, folder, written: node.to_json(), node });
        Ok(self.parts.len() - 1)
    }
}

/// The names that a document gives to its own subschemas, each with its pointer.
struct Names {
    ids: Vec<(String, String)>,
    anchors: Vec<(String, String)>,
}

impl Names {
    fn of(places: &[Place<'_>]) -> Self {
        let mut names = Self { ids: Vec::new(), anchors: Vec::new() };
        for place in places {
            for key in ["$id", "$anchor", "$dynamicAnchor"] {
                let Some(name) = place.schema.get(key).and_then(Value::as_str) else { continue };
                let list = if key == "$id" && !name.starts_with('#') { &mut names.ids } else { &mut names.anchors };
                list.push((name.trim_matches('#').to_owned(), place.pointer().to_owned()));
            }
        }
        names
    }

    /// The pointer of the subschema that `address` names. No address means the one that encloses `from`.
    fn resource(&self, address: &str, from: &str) -> Option<&str> {
        let mut ids = self.ids.iter().rev();
        let found = if address.is_empty() {
            ids.find(|(_, pointer)| format!("{from}/").starts_with(&format!("{pointer}/")))
        } else {
            ids.find(|(id, _)| id == address || id.ends_with(&format!("/{}", address.trim_start_matches('/'))))
        };
        found.map(|(_, pointer)| pointer.as_str()).or(address.is_empty().then_some(""))
    }

    fn anchor(self, name: &str, base: &str) -> Option<String> {
        self.anchors
            .into_iter()
            .find(|(anchor, pointer)| anchor == name && pointer.starts_with(base))
            .map(|(_, pointer)| pointer)
    }
}
