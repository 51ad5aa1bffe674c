//! Gathering a schema and the files that it refers to into one document.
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

use self::documents::Documents;
use crate::yaml::{Node, Read};
use crate::{Files, Span};

/// Where each part of a bundled schema was written. The parts other than the root stand under its
/// `$defs`.
#[derive(Clone, Debug)]
pub(super) struct Bundle {
    /// The root comes first.
    parts: Vec<Part>,
}

#[derive(Clone, Debug)]
struct Part {
    /// Where it stands in the bundle, as a JSON pointer.
    prefix: String,
    /// The document that it was copied from.
    node: Arc<Node>,
    /// Where it stands in that document.
    pointer: String,
}

impl Bundle {
    pub(super) fn gather(
        node: Node,
        file: Option<&Path>,
        folder: &Path,
        files: &Files,
    ) -> Read<(Self, Value)> {
        let mut documents = Documents::new(node, file, folder, files);
        match whole::gather(&mut documents)? {
            Some(gathered) => Ok(gathered),
            None => pieces::gather(&mut documents),
        }
    }

    /// Returns where the part of the bundled document at `pointer` was written.
    pub(super) fn locate(&self, pointer: &str) -> &Span {
        &self.node(pointer).span
    }

    /// Returns the part of the bundled document at `pointer` as it was written.
    pub(super) fn node(&self, pointer: &str) -> &Node {
        for part in self.parts.iter().rev() {
            if let Some(rest) = below(&part.prefix, pointer) {
                return part.node.nearest(&format!("{}{rest}", part.pointer));
            }
        }
        &self.parts[0].node
    }
}

/// Returns the rest of a JSON pointer that leads to `ancestor` or into it.
fn below<'a>(ancestor: &str, pointer: &'a str) -> Option<&'a str> {
    pointer
        .strip_prefix(ancestor)
        .filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Makes a name under `$defs` that needs no escaping in a reference.
fn plain_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
