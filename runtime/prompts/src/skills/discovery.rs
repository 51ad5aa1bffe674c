//! Finds the folders that are skills, without reading any file.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::FileType;
use std::path::{Path, PathBuf};

use stipule_contracts::skill::DESCRIPTOR_NAMES;
use stipule_source::Files;

/// Other agents keep their skills in these folders, in a project and in the home folder.
pub const AGENT_FOLDERS: [&str; 4] = [
    ".agents/skills",
    ".claude/skills",
    ".cursor/skills",
    ".neo/skills",
];

/// A folder that has a descriptor, a SKILL.md or both. Each path starts with the folder that was
/// passed to [`SkillSearch::enter`].
#[derive(Clone, Debug)]
pub struct SkillFolder {
    /// The skill's folder.
    pub folder: PathBuf,
    /// The skill's descriptor, such as `skill.yaml`.
    pub descriptor: Option<PathBuf>,
    /// The skill's SKILL.md.
    pub skill_file: Option<PathBuf>,
}

/// A search for skills. It follows links, but enters no folder twice.
pub struct SkillSearch<'a> {
    root: &'a Path,
    /// The canonical paths of the folders that have been entered.
    visited: HashSet<PathBuf>,
    /// The skills found so far, in order.
    pub found: Vec<SkillFolder>,
}

struct FolderEntry {
    name: OsString,
    file_type: FileType,
}

impl<'a> SkillSearch<'a> {
    /// Starts a search whose relative paths start from `root`.
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            visited: HashSet::new(),
            found: Vec::new(),
        }
    }

    /// Searches a folder in name order, but not below a skill. A missing folder has no skills.
    pub fn enter(&mut self, folder: &Path) {
        if let Ok(canonical) = self.root.join(folder).canonicalize() {
            self.descend(folder, &canonical);
        }
    }

    fn descend(&mut self, folder: &Path, canonical: &Path) {
        if !self.visited.insert(canonical.to_owned()) {
            return;
        }
        let entries = sorted_entries(canonical);

        let descriptor = DESCRIPTOR_NAMES
            .iter()
            .find_map(|name| find_file(&entries, name));
        let skill_file = find_file(&entries, "SKILL.md");
        if descriptor.is_some() || skill_file.is_some() {
            self.found.push(SkillFolder {
                folder: folder.to_owned(),
                descriptor: descriptor.map(|name| folder.join(name)),
                skill_file: skill_file.map(|name| folder.join(name)),
            });
            return;
        }

        for FolderEntry { name, file_type } in &entries {
            if is_ignored(name) {
                continue;
            }
            if file_type.is_dir() {
                self.descend(&folder.join(name), &canonical.join(name));
            } else if file_type.is_symlink() {
                self.enter(&folder.join(name));
            }
        }
    }
}

/// Lists a folder in name order. Whatever cannot be read is left out.
fn sorted_entries(folder: &Path) -> Vec<FolderEntry> {
    let Ok(listing) = folder.read_dir() else {
        return Vec::new();
    };

    let mut entries = Vec::new();
    for entry in listing.flatten() {
        if let Ok(file_type) = entry.file_type() {
            let name = entry.file_name();
            entries.push(FolderEntry { name, file_type });
        }
    }
    entries.sort_by(|left, right| left.name.cmp(&right.name));
    entries
}

/// Finds a file by its name in any letter case, and prefers the exact spelling.
fn find_file<'e>(entries: &'e [FolderEntry], wanted: &str) -> Option<&'e OsStr> {
    let mut first_match = None;
    for entry in entries {
        if entry.file_type.is_dir() || !entry.name.eq_ignore_ascii_case(wanted) {
            continue;
        }
        if entry.name == wanted {
            return Some(&entry.name);
        }
        first_match.get_or_insert(entry.name.as_os_str());
    }
    first_match
}

/// Returns whether a folder is git's own, or one of ours: the store, or an unfinished download.
fn is_ignored(name: &OsStr) -> bool {
    name == ".git" || name.as_encoded_bytes().starts_with(b".stipule")
}

/// Returns the SKILL.md of each outermost skill at or below a folder.
pub(crate) fn skill_files_in(files: &Files, folder: &Path) -> Vec<PathBuf> {
    let mut walk = SkillSearch::new(files.root());
    walk.enter(folder);
    walk.found
        .into_iter()
        .filter_map(|found| found.skill_file)
        .collect()
}
