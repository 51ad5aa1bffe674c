//! The folders that `skill_paths` names.

use std::path::{Path, PathBuf};

use stipule_contracts::Files;

/// The paths that a pattern such as `*/skills` names. A wildcard matches no hidden folder, and not
/// `node_modules`.
pub(super) fn expand(files: &Files, pattern: &str) -> Vec<PathBuf> {
    Path::new(pattern)
        .components()
        .fold(vec![PathBuf::new()], |folders, part| {
            let text = part.as_os_str().to_string_lossy();
            let Some(glob) = text
                .contains(['*', '?', '[', '{'])
                .then(|| globset::Glob::new(&text).ok())
                .flatten()
            else {
                return folders.iter().map(|folder| folder.join(part)).collect();
            };
            let is_visible = |name: &str| !name.starts_with('.') && name != "node_modules";
            if text == "**" {
                let below = |folder: &PathBuf| {
                    let walk = walkdir::WalkDir::new(files.root().join(folder))
                        .sort_by_file_name()
                        .into_iter();
                    let visible = walk.filter_entry(|entry| {
                        entry.depth() == 0
                            || (entry.file_type().is_dir()
                                && is_visible(&entry.file_name().to_string_lossy()))
                    });
                    visible
                        .flatten()
                        .map(|entry| {
                            entry
                                .path()
                                .strip_prefix(files.root())
                                .unwrap_or(entry.path())
                                .to_owned()
                        })
                        .collect::<Vec<_>>()
                };
                return folders.iter().flat_map(below).collect();
            }
            let matcher = (text != "*").then(|| glob.compile_matcher());
            let wanted = |name: &str| {
                is_visible(name)
                    && matcher
                        .as_ref()
                        .is_none_or(|matcher| matcher.is_match(name))
            };
            folders
                .iter()
                .flat_map(|folder| files.list(folder))
                .filter(|path| {
                    path.file_name()
                        .is_some_and(|name| wanted(&name.to_string_lossy()))
                })
                .collect()
        })
}
