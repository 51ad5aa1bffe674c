//! Reads one SKILL.md, and the files beside it.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stipule_contracts::skill::{Bundle, BundleSource, ContextSource};
use stipule_source::{Code, Diagnostic, Files, OpenedFiles, Source};
use walkdir::WalkDir;

use crate::frontmatter::Document;
use crate::text::one_line;

/// A SKILL.md that has been read.
#[derive(Clone, Debug)]
pub struct SkillFile {
    /// The skill's `name`, or else its folder's name, in lower case.
    pub name: String,
    /// The skill's `name` as it is written, if it has one.
    pub declared_name: Option<String>,
    /// The skill's `description`, if it has one.
    pub description: Option<String>,
    /// Whether only a person may name the skill, so that no catalog offers it to a model.
    pub disables_model_invocation: bool,
    /// The instructions below the frontmatter.
    pub body: String,
    /// The path that the file was read from.
    pub path: PathBuf,
    /// The whole file.
    pub source: Arc<Source>,
    /// A problem that did not keep the skill from loading.
    pub warning: Option<Diagnostic>,
}

impl SkillFile {
    /// Reads a SKILL.md. Its folder may be a link to anywhere, but the file itself may not lead out
    /// of both that folder and `files`.
    pub fn read(files: &Files, path: &Path) -> Result<Self, Diagnostic> {
        let source = files.open_found(path)?;
        if source.text().contains('\0') {
            return Err(file_error(&source, "is not text"));
        }
        if source.text().trim().is_empty() {
            return Err(file_error(&source, "is empty"));
        }

        let document = Document::parse(&source);
        let declared_name = document.text("name").map(|name| one_line(&name));
        let name = match &declared_name {
            Some(name) => name.to_lowercase(),
            None => one_line(&folder_name(&files.root().join(path))).to_lowercase(),
        };

        let mut warning = None;
        if document.is_unclosed() {
            let problem =
                "has no `---` line to close its frontmatter, so the whole file is read as the body";
            warning = Some(file_error(&source, problem).into_warning());
        }

        Ok(Self {
            name,
            declared_name,
            description: document.text("description"),
            disables_model_invocation: document
                .text("disable-model-invocation")
                .is_some_and(|value| is_true(&value)),
            body: document.body.to_owned(),
            path: path.to_owned(),
            source,
            warning,
        })
    }

    /// Returns the skill's folder.
    pub fn folder(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    /// Returns `separator` and the description on one line, or nothing without a description.
    pub(crate) fn description_after(&self, separator: &str) -> String {
        match &self.description {
            Some(description) => format!("{separator}{}", one_line(description)),
            None => String::new(),
        }
    }

    /// Returns the entry that records this file among the sources of a decision.
    pub fn context_source(&self) -> ContextSource {
        ContextSource::of(&self.name, self.source.path(), self.source.text())
    }

    /// Reads the other files of the skill's folder.
    pub fn read_bundle(&self, files: &Files) -> Result<Bundle, Diagnostic> {
        let excluded = OpenedFiles::default();
        excluded.insert(&self.path);

        // A user's own skills are often kept among their dotfiles, with a link for each file.
        let mut real_path = None;
        if self.path.is_absolute() {
            real_path = self.path.canonicalize().ok();
        }

        let source = BundleSource {
            files,
            folder: self.folder(),
            excluded: &excluded,
            linked_folder: real_path.as_deref().and_then(Path::parent),
            span: &self.source.span(0..0),
        };
        source.read()
    }
}

fn is_true(value: &str) -> bool {
    ["true", "yes", "on"].contains(&value.to_lowercase().as_str())
}

fn file_error(source: &Arc<Source>, problem: &str) -> Diagnostic {
    let message = format!("`{}` {problem}", source.path());
    Diagnostic::error(Code::UnreadableFile, message, &source.span(0..0))
}

/// Returns the name of the folder that a file is in, or nothing if the path does not show it.
pub(super) fn folder_name(file: &Path) -> String {
    let name = file.parent().and_then(Path::file_name).unwrap_or_default();
    name.to_string_lossy().into_owned()
}

/// Lists a skill's other files, in name order. Hidden files and links are left out.
pub(crate) fn bundled_files(folder: &Path) -> Vec<String> {
    let entries = WalkDir::new(folder)
        .min_depth(1)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(|entry| !is_hidden(entry.file_name()));

    let mut paths = Vec::new();
    for entry in entries.flatten() {
        let is_skill_file =
            entry.depth() == 1 && entry.file_name().eq_ignore_ascii_case("SKILL.md");
        if entry.file_type().is_file()
            && !is_skill_file
            && let Ok(path) = entry.path().strip_prefix(folder)
        {
            paths.push(Files::show(path));
        }
    }
    paths
}

fn is_hidden(name: &OsStr) -> bool {
    name.as_encoded_bytes().starts_with(b".")
}
