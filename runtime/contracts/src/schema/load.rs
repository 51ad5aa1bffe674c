//! Reading a schema that is given inline, as a file or by name.

use std::path::{Path, PathBuf};

use super::bundle::Bundle;
use super::{Schema, habits};
use crate::yaml::{Kind, Node, Read};
use crate::{Code, Diagnostic, Files, has_extension};

const EXTENSIONS: &[&str] = &["json", "yaml", "yml"];

/// Where the schemas that one file mentions are found.
#[derive(Clone, Copy)]
pub struct Schemas<'a> {
    pub files: &'a Files,
    /// The folder of the file that mentions them.
    pub folder: &'a Path,
}

impl Schemas<'_> {
    pub fn read(self, node: &Node) -> Read<Schema> {
        match &node.kind {
            Kind::Text(text) if text.contains("://") => Err(node
                .invalid("schemas are never fetched")
                .help("save it in the project")),
            Kind::Text(text) => {
                let path = self.find(text, node)?;
                Schema::from_file(
                    self.files.document(&path, Some(&node.span))?,
                    &path,
                    self.files,
                )
            }
            Kind::Map(_)
            | Kind::Literal {
                value: serde_json::Value::Bool(_),
                ..
            } => compile(node.clone(), None, self.folder, self.files),
            _ => Err(node.expected("a schema, a file's path or a schema's name")),
        }
    }

    /// Looks beside the file first, then in the project.
    fn find(self, text: &str, mention: &Node) -> Read<PathBuf> {
        let folders = [self.folder, Path::new("")];
        if text.contains(['/', '\\']) || has_extension(Path::new(text), EXTENSIONS) {
            let paths = folders.map(|folder| folder.join(text.replace('\\', "/")));
            return Ok(paths
                .iter()
                .find(|path| self.files.root().join(path).exists())
                .unwrap_or(&paths[0])
                .clone());
        }
        let folders = folders.map(|folder| folder.join("schemas"));
        let names: Vec<_> = EXTENSIONS
            .iter()
            .map(|extension| format!("{text}.{extension}"))
            .collect();
        folders
            .iter()
            .find_map(|folder| self.files.find(folder, &names))
            .ok_or_else(|| {
                let present = folders.iter().flat_map(|folder| self.files.list(folder));
                let known = present
                    .filter_map(|path| Some(path.file_stem()?.to_string_lossy().into_owned()));
                Diagnostic::error(
                    Code::UnknownSchema,
                    format!("there is no schema named `{text}`"),
                    &mention.span,
                )
                .help(format!(
                    "it would be `{}`",
                    Files::show(&folders[0].join(&names[0]))
                ))
                .suggest(text, known)
            })
    }
}

impl Schema {
    /// The schema that is the whole of the file at `path`.
    pub fn from_file(node: Node, path: &Path, files: &Files) -> Read<Self> {
        compile(node, Some(path), path.parent().unwrap_or(path), files)
    }
}

fn compile(node: Node, file: Option<&Path>, folder: &Path, files: &Files) -> Read<Schema> {
    if node.map().is_err() && node.boolean().is_err() {
        return Err(node.expected("a schema"));
    }

    let is_stored = node.span.source().is_stored();
    let (bundle, mut document) = Bundle::gather(node, file, folder, files)?;
    if !is_stored {
        habits::check(&document, &bundle)?;
        habits::allow_null(&mut document);
    }

    let schema = Schema::new(document).map_err(|violation| {
        let span = bundle.locate(&violation.pointer);
        let diagnostic = Diagnostic::error(
            Code::InvalidSchema,
            format!("invalid schema: {}", violation.message),
            span,
        );
        if violation.pointer.ends_with("/type") {
            let typed = span.text().trim_matches(['"', '\'']);
            let message = format!("invalid schema: `{typed}` is not a type");
            return Diagnostic {
                message,
                ..diagnostic
            }
            .suggest(typed, habits::TYPES);
        }
        diagnostic
    })?;
    _ = schema.0.written.set(bundle);
    Ok(schema)
}
