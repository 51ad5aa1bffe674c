//! Reads the `folder` of a trigger, and says which files it takes.

use std::path::{Path, PathBuf};
use std::time::Duration;

use globset::GlobMatcher;
use stipule_source::Report;
use stipule_source::yaml::{Fields, Node, Read};

use super::globs;

const DEFAULT_SETTLE: Duration = Duration::from_secs(2);

/// Browsers, editors and tools that copy give a file such an ending until it is complete.
const TEMPORARY_ENDINGS: [&str; 11] = [
    "~",
    ".tmp",
    ".temp",
    ".part",
    ".partial",
    ".filepart",
    ".crdownload",
    ".download",
    ".opdownload",
    ".swp",
    ".lock",
];
/// Windows leaves these in folders, and hides them by an attribute.
const SYSTEM_FILES: [&str; 2] = ["thumbs.db", "desktop.ini"];

/// A folder that is watched for files.
#[derive(Clone, Debug)]
pub struct FolderConfig {
    /// The folder, as it is written.
    pub path: String,
    /// How long a file must stay the same before it is taken.
    pub settle: Duration,
    /// A file must match one of these, if there are any.
    globs: Vec<GlobMatcher>,
}

impl FolderConfig {
    /// Returns where the folder is, for the project at `root`.
    pub fn location(&self, root: &Path) -> PathBuf {
        match (
            Path::new(&self.path).strip_prefix("~"),
            std::env::home_dir(),
        ) {
            (Ok(rest), Some(home)) => home.join(rest),
            _ => root.join(&self.path),
        }
    }

    /// Returns the pattern that a file's path must match.
    pub fn glob(&self) -> String {
        let patterns: Vec<_> = self.globs.iter().map(|glob| glob.glob().glob()).collect();
        match patterns[..] {
            [] => "*".to_owned(),
            [only] => only.to_owned(),
            _ => format!("{{{}}}", patterns.join(",")),
        }
    }

    /// Returns whether the file at this path within the folder is one to fire for.
    pub fn takes(&self, path: &Path) -> bool {
        let is_match = self.globs.is_empty() || self.globs.iter().any(|glob| glob.is_match(path));
        is_match && !is_ignored(path)
    }

    /// Returns whether the subfolder at this path within the folder can hold such a file.
    pub fn enters(&self, path: &Path) -> bool {
        let is_in_reach = self.globs.iter().any(|glob| {
            let pattern = glob.glob().glob();
            pattern.contains("**") || path.iter().count() <= pattern.matches('/').count()
        });
        is_in_reach && !is_ignored(path)
    }
}

/// Returns whether the last part of a path is hidden or temporary.
fn is_ignored(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default();
    let name = name.to_string_lossy().to_lowercase();

    // Office keeps `~$name.docx` beside an open document.
    name.starts_with(['.', '~'])
        || (name.starts_with('#') && name.ends_with('#'))
        || TEMPORARY_ENDINGS
            .iter()
            .any(|ending| name.ends_with(ending))
        || SYSTEM_FILES.contains(&name.as_str())
}

/// Reads `{path, glob, settle}`, or a path on its own.
pub(super) fn read(node: &Node, report: &Report) -> Option<FolderConfig> {
    if node.text().is_ok() {
        return Some(FolderConfig {
            path: report.keep(read_path(node))?,
            settle: DEFAULT_SETTLE,
            globs: Vec::new(),
        });
    }

    Fields::read(node, "`folder`", report, |fields| {
        let path = fields.required("path", read_path);
        let folder = path.as_deref().unwrap_or_default();
        let globs = fields.optional("glob", |node| globs::read(node, folder));
        let settle = fields.optional("settle", Node::duration);
        Some(FolderConfig {
            path: path?,
            settle: settle.unwrap_or(DEFAULT_SETTLE),
            globs: globs.unwrap_or_default(),
        })
    })
}

fn read_path(node: &Node) -> Read<String> {
    let path = node.string()?;
    if path.trim().is_empty() {
        return Err(node.invalid("the path of the folder is empty"));
    }
    if path.contains('*') {
        let help = "put the pattern in `glob`, as in `{path: inbox, glob: \"*.pdf\"}`";
        return Err(node
            .invalid("the path of a folder is not a pattern")
            .help(help));
    }
    Ok(path)
}
