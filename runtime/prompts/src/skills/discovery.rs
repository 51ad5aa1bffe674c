//! Finding the folders that are skills. No file is read.

use std::collections::HashSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use stipule_contracts::skill::DESCRIPTOR_NAMES;

/// Where other agents keep skills, in a project and in the home folder.
pub const AGENT_FOLDERS: [&str; 4] = [
    ".agents/skills",
    ".claude/skills",
    ".cursor/skills",
    ".neo/skills",
];

/// It has at least one of the two files. Paths go on from the folder that was walked.
#[derive(Clone, Debug)]
pub struct Found {
    pub folder: PathBuf,
    pub descriptor: Option<PathBuf>,
    pub skill_file: Option<PathBuf>,
}

/// It enters no folder twice, whatever links there are.
pub struct Walk<'a> {
    root: &'a Path,
    visited: HashSet<PathBuf>,
    pub found: Vec<Found>,
}

impl<'a> Walk<'a> {
    pub fn new(root: &'a Path) -> Self {
        Self {
            root,
            visited: HashSet::new(),
            found: Vec::new(),
        }
    }

    /// Goes in name order, and stops at the first skill on its way down. A missing folder has none.
    pub fn enter(&mut self, folder: &Path) {
        self.root
            .join(folder)
            .canonicalize()
            .into_iter()
            .for_each(|real| self.descend(folder, real));
    }

    fn descend(&mut self, folder: &Path, real: PathBuf) {
        let Some(listing) = self
            .visited
            .insert(real.clone())
            .then(|| real.read_dir().ok())
            .flatten()
        else {
            return;
        };
        let mut entries: Vec<_> = listing
            .flatten()
            .filter_map(|it| Some((it.file_name(), it.file_type().ok()?)))
            .collect();
        entries.sort_by(|(a, _), (b, _)| a.cmp(b));
        let files = || {
            entries
                .iter()
                .filter(|(_, kind)| !kind.is_dir())
                .map(|(name, _)| name)
        };
        let named = |wanted: &&str| {
            files()
                .find(|name| name == wanted)
                .or_else(|| files().find(|name| name.eq_ignore_ascii_case(wanted)))
        };
        let [descriptor, skill_file] = [DESCRIPTOR_NAMES, &["SKILL.md"]]
            .map(|names| Some(folder.join(names.iter().find_map(named)?)));
        if descriptor.is_some() || skill_file.is_some() {
            return self.found.push(Found {
                folder: folder.to_owned(),
                descriptor,
                skill_file,
            });
        }
        for (name, kind) in entries.iter().filter(|(name, _)| !is_passed_over(name)) {
            if kind.is_dir() {
                self.descend(&folder.join(name), real.join(name));
            } else if kind.is_symlink() {
                self.enter(&folder.join(name));
            }
        }
    }
}

/// Git's own, and ours: the store, and downloads that are not yet whole.
fn is_passed_over(name: &OsString) -> bool {
    name == ".git" || name.as_encoded_bytes().starts_with(b".stipule")
}
