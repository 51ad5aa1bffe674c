//! The files that no `files` capability may reach or write, whatever its `root` and whatever policy
//! allows.
//!
//! Paths are compared without their case, since the file system may ignore it.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};
use std::sync::LazyLock;

use globset::{GlobBuilder, GlobMatcher};
use walkdir::WalkDir;

use super::resolve::{fold_case, real_path};

type Lazy<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

pub struct Guard {
    /// The project's folder, with its case folded.
    project: PathBuf,
    /// Where the project's own hidden files really are, if they are links.
    link_targets: Lazy<Vec<PathBuf>>,
    /// Only a write needs these.
    read_only: Lazy<ReadOnly>,
}

impl Guard {
    /// `project` must be a real path.
    pub fn new(project: &Path, read_only: impl FnOnce() -> ReadOnly + Send + 'static) -> Self {
        let folder = project.to_owned();
        Self {
            project: folded(project),
            link_targets: LazyLock::new(Box::new(move || hidden_link_targets(&folder))),
            read_only: LazyLock::new(Box::new(read_only)),
        }
    }

    /// Refuses a path that may not be read, listed or written.
    pub(super) fn check_reach(&self, path: &Path) -> io::Result<()> {
        let path = folded(path);

        // The folders that the project itself lies in may have any name.
        let shared = path
            .iter()
            .zip(&self.project)
            .take_while(|(one, other)| one == other)
            .count();
        for name in path.iter().skip(shared) {
            if let Some(what) = hidden_kind(name) {
                return Err(io::Error::other(format!(
                    "a `files` capability never reaches {what}"
                )));
            }
        }

        if self
            .link_targets
            .iter()
            .any(|target| path.starts_with(target))
        {
            return Err(io::Error::other(
                "a `files` capability never reaches the project's settings or secrets",
            ));
        }
        Ok(())
    }

    /// Refuses a real path that decides what the project's runs do.
    pub(super) fn check_write(&self, path: &Path) -> io::Result<()> {
        if self.read_only.covers(&folded(path)) {
            return Err(io::Error::other(
                "a `files` capability never writes the project's workflows, skills, schemas or programs",
            ));
        }
        Ok(())
    }
}

/// The places that may be read but not written. They need not exist, and their paths are absolute.
#[derive(Default)]
pub struct ReadOnly {
    /// Files, and folders with all that is in them.
    paths: HashSet<PathBuf>,
    /// Each is matched against the path from its folder.
    patterns: Vec<(PathBuf, GlobMatcher)>,
    /// Each is a folder and a file name's extension.
    siblings: HashSet<(PathBuf, String)>,
}

impl ReadOnly {
    /// Protects a file or a folder, and whatever the links in it lead to.
    pub fn add(&mut self, path: &Path) {
        let mut pending = vec![path.to_owned()];
        let mut visited = HashSet::new();

        while let Some(path) = pending.pop() {
            let Ok(real) = real_path(&path) else { continue };
            if !visited.insert(real.clone()) {
                continue;
            }

            self.paths.insert(folded(&real));
            for entry in WalkDir::new(real).into_iter().flatten() {
                if entry.path_is_symlink() {
                    pending.push(entry.into_path());
                }
            }
        }
    }

    /// Protects the folders that a pattern such as `*/skills` names, or will name once they are
    /// made.
    pub fn add_pattern(&mut self, base: &Path, pattern: &str) {
        let mut folder = base.to_owned();
        let mut wild = Vec::new();
        for step in Path::new(pattern).components() {
            let text = step.as_os_str().to_string_lossy();
            if wild.is_empty() && !text.contains(['*', '?', '[', '{']) {
                folder.push(step);
            } else {
                wild.push(fold_case(step.as_os_str()));
            }
        }

        // A final `**` also names the folder that it starts from.
        while wild.pop_if(|step| step == "**").is_some() {}

        let glob = GlobBuilder::new(&wild.join("/"))
            .literal_separator(true)
            .build();
        match (glob, real_path(&folder)) {
            (Ok(glob), Ok(real)) if !wild.is_empty() => {
                self.patterns.push((folded(&real), glob.compile_matcher()))
            }
            _ => self.add(&folder),
        }
    }

    /// Protects a script, and the files of its kind beside it. It may import those, and a new one
    /// can hide a library.
    pub fn add_script(&mut self, script: &Path) {
        self.add(script);
        if let Ok(real) = real_path(script) {
            self.siblings.extend(sibling_key(&folded(&real)));
        }
    }

    fn covers(&self, path: &Path) -> bool {
        let matches = |(base, glob): &(PathBuf, GlobMatcher)| {
            let Ok(below) = path.strip_prefix(base) else {
                return false;
            };
            below
                .ancestors()
                .any(|folder| !folder.as_os_str().is_empty() && glob.is_match(folder))
        };

        path.ancestors().any(|folder| self.paths.contains(folder))
            || self.patterns.iter().any(matches)
            || sibling_key(path).is_some_and(|key| self.siblings.contains(&key))
    }
}

fn sibling_key(path: &Path) -> Option<(PathBuf, String)> {
    Some((
        path.parent()?.to_owned(),
        path.extension()?.to_string_lossy().into_owned(),
    ))
}

fn folded(path: &Path) -> PathBuf {
    let mut folded = PathBuf::new();
    for step in path.components() {
        match step {
            Component::Normal(name) => folded.push(fold_case(name)),
            Component::ParentDir => _ = folded.pop(),
            other => folded.push(other),
        }
    }
    folded
}

/// Says what a name with its case folded stands for, if that is never to be reached.
fn hidden_kind(name: &OsStr) -> Option<&'static str> {
    let name = name.to_string_lossy();
    // Windows ignores the name of a stream, and dots and spaces at the end.
    let name = if cfg!(windows) {
        name.split(':').next()?.trim_end_matches(['.', ' '])
    } else {
        &name
    };

    if name == ".git" || name == ".stipule" {
        // The store holds every run's data, and a write into `.git` can run a program.
        Some("`.git` or `.stipule`")
    } else if is_environment_file(name) {
        Some("environment files")
    } else if name.starts_with("stipule.") && (name.ends_with(".yaml") || name.ends_with(".yml")) {
        Some("a project's settings")
    } else {
        None
    }
}

fn is_environment_file(name: &str) -> bool {
    name.ends_with(".env")
        || [".env.", ".env-", ".env_", ".envrc"]
            .iter()
            .any(|start| name.starts_with(start))
}

fn hidden_link_targets(project: &Path) -> Vec<PathBuf> {
    let mut targets = Vec::new();
    for entry in project.read_dir().into_iter().flatten().flatten() {
        let is_hidden = hidden_kind(fold_case(&entry.file_name()).as_ref()).is_some();
        if is_hidden
            && entry.path().is_symlink()
            && let Ok(target) = real_path(&entry.path())
        {
            targets.push(folded(&target));
        }
    }
    targets
}
