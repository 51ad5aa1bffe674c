//! The documents that make up a schema, and what a reference in one of them points at.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use jsonschema::Draft;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use super::names::Names;
use crate::schema::Place;
use crate::yaml::{Node, Read};
use crate::{Code, Diagnostic, Files, Span};

/// The index of the document that is the schema itself.
pub(super) const ROOT: usize = 0;

pub(super) struct Documents<'a> {
    files: &'a Files,
    /// In the order of their first mention.
    all: Vec<Rc<Document>>,
}

pub(super) struct Document {
    /// The file that it is the whole of.
    file: Option<String>,
    folder: PathBuf,
    pub node: Arc<Node>,
    pub written: Value,
    pub draft: Draft,
    pub names: Names,
}

/// A subschema in one of the documents.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Location {
    pub document: usize,
    pub pointer: String,
}

/// What a reference points at.
pub(super) struct Target {
    pub location: Location,
    /// The pointer again, with the escapes that the reference was written with.
    pub spelling: String,
}

impl Document {
    fn new(node: Node, file: Option<String>, folder: &Path, default_draft: Draft) -> Self {
        let written = node.to_json();
        let draft = default_draft.detect(&written);

        let root = Place::root(&written);
        let mut places = root.descendants();
        if let Some(components) = root.child("components") {
            places.extend(
                components
                    .named("schemas")
                    .iter()
                    .flat_map(|(_, schema)| schema.descendants()),
            );
        }
        let names = Names::of(&places, draft);

        Self {
            file,
            folder: folder.to_owned(),
            node: Arc::new(node),
            written,
            draft,
            names,
        }
    }

    /// Returns the name of its file without the extension.
    pub(super) fn stem(&self) -> String {
        let path = Path::new(self.file.as_deref().unwrap_or("schema"));
        path.file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    }

    /// Returns the reference under `keyword`, if this document's draft has such a keyword.
    pub(super) fn reference<'v>(&self, schema: &'v Value, keyword: &str) -> Option<&'v str> {
        let is_known = match keyword {
            "$dynamicRef" => matches!(self.draft, Draft::Draft202012 | Draft::Unknown),
            "$recursiveRef" => self.draft == Draft::Draft201909,
            _ => true,
        };
        if is_known {
            schema.get(keyword)?.as_str()
        } else {
            None
        }
    }

    pub(super) fn has_recursive_anchor(&self, resource: &str) -> bool {
        self.written
            .pointer(resource)
            .is_some_and(|schema| schema["$recursiveAnchor"] == true)
    }

    /// Returns the pointer of what a fragment means in one of its resources, and that pointer as it
    /// is spelled.
    fn find(&self, resource: &str, fragment: &str) -> Option<(String, String)> {
        if !fragment.is_empty() && !fragment.starts_with('/') {
            let pointer = self.names.anchor(resource, fragment)?;
            return Some((pointer.clone(), pointer));
        }

        let pointer = format!(
            "{resource}{}",
            percent_decode_str(fragment).decode_utf8_lossy()
        );
        self.written.pointer(&pointer)?;
        Some((pointer, format!("{resource}{fragment}")))
    }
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

    /// Resolves the reference under `keyword` of the subschema at `from`, and reads its file if
    /// that is new.
    pub(super) fn resolve(
        &mut self,
        from: &Location,
        keyword: &str,
        reference: &str,
    ) -> Read<Target> {
        let document = self.get(from.document);
        let span = &document
            .node
            .nearest(&format!("{}/{keyword}", from.pointer))
            .span;
        let refuse = |why: &str| {
            Diagnostic::error(
                Code::InvalidSchema,
                format!("`{keyword}: {reference}` {why}"),
                span,
            )
        };

        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let around = document.names.resource_around(&from.pointer);
        let target = if address.is_empty() {
            // Before 2019 an `$id` beside a `$ref` is ignored, and OpenAPI 3.0 ignores every `$id`.
            self.target(from.document, around, fragment)
                .or_else(|| self.target(from.document, "", fragment))
        } else if let Some(resource) = document.names.resource(around, address) {
            self.target(from.document, &resource, fragment)
        } else if address.contains(':') || address.starts_with("//") {
            let Some(known) = self.with_id(address) else {
                return Err(refuse("is an address, and schemas are never fetched").help(
                    "save that schema in the project, and refer to it by its relative path",
                ));
            };
            self.target(known.document, &known.pointer, fragment)
        } else {
            let path = document
                .folder
                .join(&*percent_decode_str(address).decode_utf8_lossy());
            let index = self.read(&path, span)?;
            self.target(index, "", fragment)
        };
        target.ok_or_else(|| refuse("points at nothing"))
    }

    fn target(&self, document: usize, resource: &str, fragment: &str) -> Option<Target> {
        let (pointer, spelling) = self.all[document].find(resource, fragment)?;
        Some(Target {
            location: Location { document, pointer },
            spelling,
        })
    }

    /// Finds an absolute address among the `$id`s of the documents that have been read.
    fn with_id(&self, address: &str) -> Option<Location> {
        self.all.iter().enumerate().find_map(|(index, document)| {
            document
                .names
                .resource("", address)
                .map(|pointer| Location {
                    document: index,
                    pointer,
                })
        })
    }

    /// Returns the index of a file's document, which is read if this is its first mention.
    fn read(&mut self, path: &Path, mention: &Span) -> Read<usize> {
        let file = Some(Files::show(path));
        if let Some(known) = self.all.iter().position(|document| document.file == file) {
            return Ok(known);
        }

        let node = self.files.document(path, Some(mention))?;
        let document = Document::new(
            node,
            file,
            path.parent().unwrap_or(path),
            self.all[ROOT].draft,
        );
        self.all.push(Rc::new(document));
        Ok(self.all.len() - 1)
    }
}
