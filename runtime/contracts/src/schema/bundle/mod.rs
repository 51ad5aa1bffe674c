//! Bundles a schema and the files that it refers to into one document.
//!
//! Model servers understand only `#/…` references, and a stored run must not depend on files,
//! so every other kind of reference is rewritten to that one.
//!
//! Files are copied whole where that keeps their meaning. Where it does not, each subschema that is
//! referred to is copied by itself. A skill's digest covers the result, so neither way may change
//! its output.

mod documents;
mod names;
mod pieces;
mod whole;

use std::path::Path;
use std::sync::Arc;

use serde_json::Value;
use stipule_source::yaml::{Node, Read};
use stipule_source::{Files, Span};

use self::documents::Documents;
use super::pointer::strip_ancestor;

/// A schema that refers to nothing outside itself.
pub(super) struct Bundle {
    pub document: Value,
    pub source_map: SourceMap,
}

impl Bundle {
    /// Bundles the schema at `node`. `file` is the file that it is the whole of, if any, and
    /// references to other files start from `folder`.
    pub(super) fn build(
        node: Node,
        file: Option<&Path>,
        folder: &Path,
        files: &Files,
    ) -> Read<Self> {
        let mut documents = Documents::new(node, file, folder, files);
        match whole::bundle(&mut documents)? {
            Some(bundle) => Ok(bundle),
            None => pieces::bundle(&mut documents),
        }
    }

    fn new(document: Value, parts: Vec<Part>) -> Self {
        Self {
            document,
            source_map: SourceMap { parts },
        }
    }
}

/// Where each part of a bundle was written.
#[derive(Clone, Debug)]
pub(super) struct SourceMap {
    /// The root comes first. The other parts are under its `$defs`.
    parts: Vec<Part>,
}

impl SourceMap {
    /// Returns where the part of the bundle at `pointer` was written.
    pub(super) fn span(&self, pointer: &str) -> &Span {
        &self.node(pointer).span
    }

    /// Returns the part of the bundle at `pointer` as it was written.
    pub(super) fn node(&self, pointer: &str) -> &Node {
        for part in self.parts.iter().rev() {
            if let Some(rest) = strip_ancestor(pointer, &part.prefix) {
                return part.node.nearest(&format!("{}{rest}", part.pointer));
            }
        }
        &self.parts[0].node
    }
}

/// A file or a subschema that has been copied into a bundle.
#[derive(Clone, Debug)]
struct Part {
    /// The part's JSON pointer in the bundle.
    prefix: String,
    /// The document that the part was copied from.
    node: Arc<Node>,
    /// The part's JSON pointer in that document.
    pointer: String,
}

impl Part {
    /// Returns the key of this part under the bundle's `$defs`.
    fn definition_name(&self) -> &str {
        self.prefix.trim_start_matches("/$defs/")
    }
}

/// Makes a name under `$defs` that needs no escaping in a reference.
fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
