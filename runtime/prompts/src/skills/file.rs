//! One SKILL.md, and the files beside it.

use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use stipule_contracts::skill::ContextSource;
use stipule_contracts::{Code, Diagnostic, Files, Source};
use walkdir::WalkDir;

use crate::frontmatter::{Document, Flaw};
use crate::one_line;

#[derive(Clone, Debug)]
pub struct SkillFile {
    /// Its `name`, or else its folder's, in lower case.
    pub name: String,
    /// Its `name` as it is written, if it has one.
    pub own_name: Option<String>,
    pub description: Option<String>,
    pub body: String,
    pub path: PathBuf,
    pub source: Arc<Source>,
    /// It is loaded all the same.
    pub warning: Option<Diagnostic>,
}

impl SkillFile {
    /// The folder may be a link to anywhere, but the file may not lead out of it and of `files`.
    pub fn read(files: &Files, path: &Path) -> Result<Self, Diagnostic> {
        let source = files.open_found(path)?;
        let unreadable = |why: &str| {
            Diagnostic::error(
                Code::UnreadableFile,
                format!("`{}` {why}", source.path()),
                &source.span(0..0),
            )
        };
        if source.text().trim().is_empty() || source.text().contains('\0') {
            return Err(unreadable(if source.text().contains('\0') {
                "is not text"
            } else {
                "is empty"
            }));
        }
        let document = Document::read(&source);
        let own_name = document.text("name").map(|name| one_line(&name));
        let folder_name = || {
            Some(one_line(
                &files
                    .root()
                    .join(path)
                    .parent()?
                    .file_name()?
                    .to_string_lossy(),
            ))
        };
        let is_unclosed = matches!(document.flaw, Some(Flaw::Unclosed));
        Ok(Self {
            name: own_name
                .clone()
                .or_else(folder_name)
                .unwrap_or_default()
                .to_lowercase(),
            description: document.text("description"),
            body: document.body.to_owned(),
            path: path.to_owned(),
            warning: is_unclosed.then(|| {
                unreadable("has no `---` line to close its frontmatter, so all of it is its body")
                    .into_warning()
            }),
            source: Arc::clone(&source),
            own_name,
        })
    }

    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Its description on one line, after `separator`.
    pub(crate) fn described(&self, separator: &str) -> String {
        self.description
            .as_ref()
            .map(|text| format!("{separator}{}", one_line(text)))
            .unwrap_or_default()
    }

    pub fn record(&self) -> ContextSource {
        ContextSource::of(&self.name, self.source.path(), self.source.text())
    }

    /// As it stands before a message.
    pub fn quoted(&self) -> String {
        format!("[skill: {}]\n{}", self.name, self.body)
    }
}

/// A skill's other files, in name order. Hidden ones and links are left out.
pub fn bundled_files(folder: &Path) -> Vec<String> {
    let walk = WalkDir::new(folder)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter();
    let visible = walk
        .filter_entry(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .flatten();
    let others = visible.filter(|it| {
        it.file_type().is_file()
            && (it.depth() > 1 || !it.file_name().eq_ignore_ascii_case("SKILL.md"))
    });
    others
        .filter_map(|entry| entry.path().strip_prefix(folder).ok().map(Files::show))
        .collect()
}

/// A model chooses the path, so it reaches no hidden file and nothing outside the folder, not by a
/// link either.
pub fn read_bundled(folder: &Path, file: &str) -> Result<Arc<Source>, String> {
    let files = Files::new(folder).map_err(|error| error.to_string())?;
    let real = files.root().join(file).canonicalize().ok();
    let is_visible = |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    let inside = real
        .as_ref()
        .and_then(|real| real.strip_prefix(files.root()).ok())
        .filter(|path| path.components().all(is_visible));
    let inside = inside.ok_or_else(|| format!("the skill has no file `{file}`"))?;
    files
        .read(inside)
        .map_err(|error| format!("`{file}` cannot be read: {error}"))
}
