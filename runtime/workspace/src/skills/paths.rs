//! Expanding the patterns in `skill_paths` into folders.

use std::path::{Path, PathBuf};

use globset::Glob;
use stipule_source::Files;
use walkdir::{DirEntry, WalkDir};

/// Returns whether a path has a wildcard in it.
pub(crate) fn has_wildcard(path: &str) -> bool {
    path.contains(['*', '?', '[', '{'])
}

/// Returns the paths that a pattern such as `*/skills` names.
pub(super) fn expand(files: &Files, pattern: &str) -> Vec<PathBuf> {
    let mut folders = vec![PathBuf::new()];
    for component in Path::new(pattern).components() {
        folders = expand_component(files, &folders, component.as_ref());
    }
    folders
}

/// Returns what one component of a pattern names inside each of `folders`.
fn expand_component(files: &Files, folders: &[PathBuf], component: &Path) -> Vec<PathBuf> {
    let text = component.to_string_lossy();
    let mut glob = None;
    if has_wildcard(&text) {
        glob = Glob::new(&text).ok();
    }
    let Some(glob) = glob else {
        return folders
            .iter()
            .map(|folder| folder.join(component))
            .collect();
    };

    let mut expanded = Vec::new();
    if text == "**" {
        for folder in folders {
            add_folders_below(files, folder, &mut expanded);
        }
        return expanded;
    }

    // Compiling a matcher is slow beside the rest of a short run, and the default pattern is `*`.
    let matcher = (text != "*").then(|| glob.compile_matcher());
    for folder in folders {
        for path in files.list(folder) {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let matches = matcher.as_ref().is_none_or(|glob| glob.is_match(&*name));
            if is_visible(&name) && matches {
                expanded.push(path);
            }
        }
    }
    expanded
}

/// Adds `folder` and every visible folder below it.
fn add_folders_below(files: &Files, folder: &Path, expanded: &mut Vec<PathBuf>) {
    let is_wanted = |entry: &DirEntry| {
        entry.depth() == 0
            || (entry.file_type().is_dir() && is_visible(&entry.file_name().to_string_lossy()))
    };
    let walk = WalkDir::new(files.root().join(folder))
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_wanted);

    for entry in walk.flatten() {
        let path = entry.path();
        expanded.push(path.strip_prefix(files.root()).unwrap_or(path).to_owned());
    }
}

/// A wildcard matches no hidden folder, and not `node_modules`.
fn is_visible(name: &str) -> bool {
    !name.starts_with('.') && name != "node_modules"
}
