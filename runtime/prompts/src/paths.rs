//! Small questions about paths that several modules ask.

use std::path::{Component, Path};

use stipule_source::Files;

/// Returns the first of `candidates` that is a file of the project.
pub(crate) fn first_existing_file<'a>(files: &Files, candidates: &[&'a str]) -> Option<&'a Path> {
    candidates
        .iter()
        .map(|candidate| Path::new(*candidate))
        .find(|path| files.root().join(path).is_file())
}

/// Returns whether a path is relative and has no `..`, so that it stays in the folder that it is
/// joined to.
pub(crate) fn stays_inside(path: &Path) -> bool {
    path.components()
        .all(|component| matches!(component, Component::Normal(_) | Component::CurDir))
}

/// Returns `a`, `a/b` and `a/b/c` for the path `a/b/c`.
pub(crate) fn prefixes(path: &str) -> Vec<&str> {
    let mut prefixes: Vec<_> = path
        .match_indices('/')
        .map(|(end, _)| &path[..end])
        .collect();
    prefixes.push(path);
    prefixes
}
