//! Loads the documents that make up a schema, and resolves the references in them.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use jsonschema::Draft;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use stipule_source::yaml::{Node, Read};
use stipule_source::{Code, Diagnostic, Files, Span};

use super::names::{Names, is_anchor, split_fragment};
use crate::schema::Place;

/// The index of the document that is the schema itself.
pub(super) const ROOT: usize = 0;

/// A keyword that refers to another subschema.
#[derive(Clone, Copy)]
pub(super) enum RefKind {
    Static,
    Dynamic,
    Recursive,
}

impl RefKind {
    pub(super) const ALL: [Self; 3] = [Self::Static, Self::Dynamic, Self::Recursive];

    pub(super) fn keyword(self) -> &'static str {
        match self {
            Self::Static => "$ref",
            Self::Dynamic => "$dynamicRef",
            Self::Recursive => "$recursiveRef",
        }
    }
}

/// A subschema in one of the documents.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Location {
    /// The index of the document.
    pub document: usize,
    pub pointer: String,
}

impl Location {
    pub(super) fn new(document: usize, pointer: &str) -> Self {
        Self {
            document,
            pointer: pointer.to_owned(),
        }
    }
}

/// What a reference points at.
pub(super) struct Target {
    pub location: Location,
    /// The pointer again, with the escapes that the reference was written with.
    pub spelling: String,
}

/// One schema as it was written: a file, or a schema that is given inline.
pub(super) struct Document {
    /// The file that the document is the whole of.
    file: Option<String>,
    /// The folder that its references to other files start from.
    folder: PathBuf,
    pub node: Arc<Node>,
    pub json: Value,
    pub draft: Draft,
    pub names: Names,
}

impl Document {
    fn new(node: Node, file: Option<String>, folder: &Path, default_draft: Draft) -> Self {
        let json = node.to_json();
        let draft = default_draft.detect(&json);

        let root = Place::root(&json);
        let mut places = root.descendants();
        // An OpenAPI file keeps its schemas here.
        if let Some(components) = root.child("components") {
            for (_, schema) in components.named("schemas") {
                places.extend(schema.descendants());
            }
        }
        let names = Names::of(&places, draft);

        Self {
            file,
            folder: folder.to_owned(),
            node: Arc::new(node),
            json,
            draft,
            names,
        }
    }

    /// Returns the name of the document's file without the extension.
    pub(super) fn stem(&self) -> String {
        let path = Path::new(self.file.as_deref().unwrap_or("schema"));
        let stem = path.file_stem().unwrap_or_default();
        stem.to_string_lossy().into_owned()
    }

    /// Returns a subschema's reference of one kind, if this document's draft has that kind.
    pub(super) fn reference<'v>(&self, schema: &'v Value, kind: RefKind) -> Option<&'v str> {
        let is_in_draft = match kind {
            RefKind::Static => true,
            RefKind::Dynamic => matches!(self.draft, Draft::Draft202012 | Draft::Unknown),
            RefKind::Recursive => self.draft == Draft::Draft201909,
        };
        if !is_in_draft {
            return None;
        }
        schema.get(kind.keyword())?.as_str()
    }

    pub(super) fn has_recursive_anchor(&self, resource: &str) -> bool {
        self.json
            .pointer(resource)
            .is_some_and(|schema| schema["$recursiveAnchor"] == true)
    }

    /// Returns the `$dynamicAnchor` of the subschema at `pointer`.
    pub(super) fn dynamic_anchor(&self, pointer: &str) -> Option<&str> {
        self.json.pointer(pointer)?["$dynamicAnchor"].as_str()
    }
}

/// The documents that have been read for one schema.
pub(super) struct Documents<'a> {
    files: &'a Files,
    /// The documents in the order of their first mention.
    all: Vec<Rc<Document>>,
}

impl<'a> Documents<'a> {
    pub(super) fn new(node: Node, file: Option<&Path>, folder: &Path, files: &'a Files) -> Self {
        let root = Document::new(node, file.map(Files::show), folder, Draft::Draft202012);
        Self {
            files,
            all: vec![Rc::new(root)],
        }
    }

    pub(super) fn get(&self, index: usize) -> Rc<Document> {
        Rc::clone(&self.all[index])
    }

    /// Resolves a reference of the subschema at `from`, and reads its file if that is new.
    pub(super) fn resolve(
        &mut self,
        from: &Location,
        kind: RefKind,
        reference: &str,
    ) -> Read<Target> {
        let document = self.get(from.document);
        let keyword = kind.keyword();
        let mention = document
            .node
            .nearest(&format!("{}/{keyword}", from.pointer));
        let error = |problem: &str| {
            let message = format!("`{keyword}: {reference}` {problem}");
            Diagnostic::error(Code::InvalidSchema, message, &mention.span)
        };

        let (address, fragment) = split_fragment(reference);
        let base = document.names.resource_around(&from.pointer);
        let target = if address.is_empty() {
            // Before 2019 an `$id` beside a `$ref` is ignored, and OpenAPI 3.0 ignores every `$id`.
            // So the root of the document is tried too.
            self.find(from.document, base, fragment)
                .or_else(|| self.find(from.document, "", fragment))
        } else if let Some(resource) = document.names.resource(base, address) {
            self.find(from.document, &resource, fragment)
        } else if address.contains(':') || address.starts_with("//") {
            let Some(resource) = self.find_by_id(address) else {
                let help = "save that schema in the project, and refer to it by its relative path";
                return Err(error("is a URL, and remote schemas are never fetched").help(help));
            };
            self.find(resource.document, &resource.pointer, fragment)
        } else {
            let relative = percent_decode_str(address).decode_utf8_lossy();
            let index = self.read(&document.folder.join(&*relative), &mention.span)?;
            self.find(index, "", fragment)
        };
        target.ok_or_else(|| error("refers to a schema that does not exist"))
    }

    /// Finds what a fragment means in the resource at the pointer `resource` of one document.
    fn find(&self, index: usize, resource: &str, fragment: &str) -> Option<Target> {
        let document = &self.all[index];
        if is_anchor(fragment) {
            let pointer = document.names.anchor(resource, fragment)?;
            return Some(Target {
                location: Location::new(index, &pointer),
                spelling: pointer,
            });
        }

        let decoded = percent_decode_str(fragment).decode_utf8_lossy();
        let pointer = format!("{resource}{decoded}");
        document.json.pointer(&pointer)?;
        Some(Target {
            location: Location::new(index, &pointer),
            spelling: format!("{resource}{fragment}"),
        })
    }

    /// Finds an absolute address among the `$id`s of the documents that have been read.
    fn find_by_id(&self, address: &str) -> Option<Location> {
        for (index, document) in self.all.iter().enumerate() {
            if let Some(pointer) = document.names.resource("", address) {
                return Some(Location::new(index, &pointer));
            }
        }
        None
    }

    /// Returns the index of a file's document, which is read if this is its first mention.
    fn read(&mut self, path: &Path, mention: &Span) -> Read<usize> {
        let file = Some(Files::show(path));
        if let Some(index) = self.all.iter().position(|document| document.file == file) {
            return Ok(index);
        }

        let node = self.files.document(path, Some(mention))?;
        let folder = path.parent().unwrap_or(path);
        let document = Document::new(node, file, folder, self.all[ROOT].draft);
        self.all.push(Rc::new(document));
        Ok(self.all.len() - 1)
    }
}
