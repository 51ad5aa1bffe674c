//! Loads a schema that is given inline, as a file's path, or by name.

use std::path::{Path, PathBuf};

use serde_json::Value;
use stipule_source::yaml::{Kind, Node, Read};
use stipule_source::{Code, Diagnostic, Files, has_extension};

use super::bundle::{Bundle, SourceMap};
use super::{Schema, Violation, file, mistakes, nullable};

const EXTENSIONS: &[&str] = &["json", "yaml", "yml"];
/// The folder that holds the schemas that are referred to by name.
const SCHEMAS_FOLDER: &str = "schemas";

/// A loader for the schemas that one file mentions.
#[derive(Clone, Copy)]
pub struct SchemaLoader<'a> {
    /// The project's files.
    pub files: &'a Files,
    /// The folder of the file that mentions the schemas. It is searched before the project's root.
    pub folder: &'a Path,
}

impl SchemaLoader<'_> {
    /// Loads the schema that a node holds or names.
    pub fn read(self, node: &Node) -> Read<Schema> {
        match &node.kind {
            Kind::Text(text) => self.read_file(text, node),
            Kind::Map(_)
            | Kind::Literal {
                value: Value::Bool(_),
                ..
            } => compile(node.clone(), None, self.folder, self.files),
            _ => Err(node.expected("a schema, a file path or a schema name")),
        }
    }

    fn read_file(self, text: &str, mention: &Node) -> Read<Schema> {
        if text.contains("://") {
            let error = mention.invalid("remote schemas are never fetched");
            return Err(error.help("save the schema as a file in the project"));
        }

        let is_path = text.contains(['/', '\\']) || has_extension(Path::new(text), EXTENSIONS);
        let path = if is_path {
            self.resolve_path(text)
        } else {
            self.resolve_name(text, mention)?
        };
        let document = self.files.document(&path, Some(&mention.span))?;
        Schema::from_file(document, &path, self.files)
    }

    /// Looks beside the file first, and then in the project's root. If neither exists, the error
    /// will name the first.
    fn resolve_path(self, text: &str) -> PathBuf {
        let exists = |path: &Path| self.files.root().join(path).exists();
        let in_root = PathBuf::from(text.replace('\\', "/"));
        let beside = self.folder.join(&in_root);

        if !exists(&beside) && exists(&in_root) {
            in_root
        } else {
            beside
        }
    }

    /// Looks in the `schemas` folder beside the file first, and then in that of the project.
    fn resolve_name(self, name: &str, mention: &Node) -> Read<PathBuf> {
        let beside = self.folder.join(SCHEMAS_FOLDER);
        let folders = [beside.as_path(), Path::new(SCHEMAS_FOLDER)];
        let file_names: Vec<_> = EXTENSIONS
            .iter()
            .map(|extension| format!("{name}.{extension}"))
            .collect();
        for folder in folders {
            if let Some(path) = self.files.find(folder, &file_names) {
                return Ok(path);
            }
        }

        let mut known = Vec::new();
        for folder in folders {
            for path in self.files.list(folder) {
                if let Some(stem) = path.file_stem() {
                    known.push(stem.to_string_lossy().into_owned());
                }
            }
        }

        let message = format!("there is no schema named `{name}`");
        let expected_path = Files::show(&beside.join(format!("{name}.json")));
        let error = Diagnostic::error(Code::UnknownSchema, message, &mention.span)
            .help(format!("to define it, create `{expected_path}`"))
            .suggest(name, known);
        Err(error)
    }
}

impl Schema {
    /// Compiles `node`, which is the whole of the file at `path`.
    pub fn from_file(node: Node, path: &Path, files: &Files) -> Read<Self> {
        let folder = path.parent().unwrap_or(path);
        compile(node, Some(path), folder, files)
    }
}

/// Bundles, checks and compiles a schema. Its references to other files start from `folder`.
fn compile(node: Node, file: Option<&Path>, folder: &Path, files: &Files) -> Read<Schema> {
    if node.map().is_err() && node.boolean().is_err() {
        return Err(node.expected("a schema"));
    }

    let is_stored = node.span.source().is_stored();
    let Bundle {
        mut document,
        source_map,
    } = Bundle::build(node, file, folder, files)?;

    // A stored schema keeps the meaning that it was stored with.
    if !is_stored {
        file::rewrite_all(&mut document, &source_map)?;
        mistakes::check(&document, &source_map)?;
        nullable::rewrite_all(&mut document);
    }

    let schema =
        Schema::new(document).map_err(|violation| invalid_schema(&violation, &source_map))?;
    _ = schema.0.source_map.set(source_map);
    Ok(schema)
}

fn invalid_schema(violation: &Violation, source_map: &SourceMap) -> Diagnostic {
    let span = source_map.span(&violation.pointer);
    if !violation.pointer.ends_with("/type") {
        let message = format!("invalid schema: {}", violation.message);
        return Diagnostic::error(Code::InvalidSchema, message, span);
    }

    let typed = span.text().trim_matches(['"', '\'']);
    let message = format!("invalid schema: `{typed}` is not a type");
    Diagnostic::error(Code::InvalidSchema, message, span).suggest(typed, mistakes::TYPES)
}
