//! Guards the files that no `files` capability may reach or write, whatever its `root` and whatever
//! policy allows.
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

/// Keeps a project's `files` capabilities away from its settings, its secrets and its code.
pub struct FileGuard {
    /// The project's folder, with its case folded.
    project: PathBuf,
    /// Where the project's own hidden files really are, if they are links.
    link_targets: Lazy<Vec<PathBuf>>,
    /// Only a write needs these, and finding them walks folders.
    read_only: Lazy<ReadOnlyPaths>,
}

impl FileGuard {
    /// Makes the guard for a project's folder, which must be a real path.
    ///
    /// `read_only` is called at the first write, on a blocking thread.
    pub fn new(project: &Path, read_only: impl FnOnce() -> ReadOnlyPaths + Send + 'static) -> Self {
        let folder = project.to_owned();
        Self {
            project: fold_path(project),
            link_targets: LazyLock::new(Box::new(move || hidden_link_targets(&folder))),
            read_only: LazyLock::new(Box::new(read_only)),
        }
    }

    /// Rejects a path that may not be read, listed or written.
    pub(super) fn check_access(&self, path: &Path) -> io::Result<()> {
        let path = fold_path(path);

        // The folders that the project itself lies in may have any name.
        let pairs = path.iter().zip(&self.project);
        let common_length = pairs.take_while(|(left, right)| left == right).count();
        for name in path.iter().skip(common_length) {
            if let Some(what) = describe_hidden(name) {
                return Err(io::Error::other(format!(
                    "a `files` capability cannot access {what}"
                )));
            }
        }

        let mut targets = self.link_targets.iter();
        if targets.any(|target| path.starts_with(target)) {
            return Err(io::Error::other(
                "a `files` capability cannot access the project's settings or secrets",
            ));
        }
        Ok(())
    }

    /// Rejects a real path that decides what the project's runs do.
    pub(super) fn check_write(&self, path: &Path) -> io::Result<()> {
        if self.read_only.covers(&fold_path(path)) {
            return Err(io::Error::other(
                "a `files` capability cannot write to the project's workflows, skills, schemas or \
                 programs",
            ));
        }
        Ok(())
    }
}

/// The places that may be read but not written. They need not exist, and their paths are absolute.
#[derive(Default)]
pub struct ReadOnlyPaths {
    /// These are files, and folders with all that is in them.
    paths: HashSet<PathBuf>,
    patterns: Vec<FolderPattern>,
    siblings: HashSet<Siblings>,
}

/// The folders whose paths from `base` match a glob.
struct FolderPattern {
    base: PathBuf,
    glob: GlobMatcher,
}

/// The files in one folder that have one extension.
#[derive(PartialEq, Eq, Hash)]
struct Siblings {
    folder: PathBuf,
    extension: String,
}

impl ReadOnlyPaths {
    /// Protects a file or a folder, and whatever the links in it lead to.
    pub fn add(&mut self, path: &Path) {
        let mut pending = vec![path.to_owned()];
        let mut visited = HashSet::new();

        while let Some(path) = pending.pop() {
            let Ok(real) = real_path(&path) else { continue };
            if !visited.insert(real.clone()) {
                continue;
            }

            self.paths.insert(fold_path(&real));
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
        let mut wildcards = Vec::new();
        for step in Path::new(pattern).components() {
            let text = step.as_os_str().to_string_lossy();
            if wildcards.is_empty() && !text.contains(['*', '?', '[', '{']) {
                folder.push(step);
            } else {
                wildcards.push(fold_case(step.as_os_str()));
            }
        }

        // A final `**` also names the folder that it starts from.
        while wildcards.pop_if(|step| step == "**").is_some() {}

        let glob = GlobBuilder::new(&wildcards.join("/"))
            .literal_separator(true)
            .build();
        if !wildcards.is_empty()
            && let Ok(glob) = glob
            && let Ok(real) = real_path(&folder)
        {
            self.patterns.push(FolderPattern {
                base: fold_path(&real),
                glob: glob.compile_matcher(),
            });
        } else {
            self.add(&folder);
        }
    }

    /// Protects a script, and the files of its kind beside it. It may import those, and a new one
    /// can hide a library.
    pub fn add_script(&mut self, script: &Path) {
        self.add(script);
        if let Ok(real) = real_path(script)
            && let Some(siblings) = Siblings::of(&fold_path(&real))
        {
            self.siblings.insert(siblings);
        }
    }

    fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|folder| self.paths.contains(folder))
            || self.patterns.iter().any(|pattern| pattern.covers(path))
            || Siblings::of(path).is_some_and(|siblings| self.siblings.contains(&siblings))
    }
}

impl FolderPattern {
    fn covers(&self, path: &Path) -> bool {
        let Ok(relative) = path.strip_prefix(&self.base) else {
            return false;
        };
        relative
            .ancestors()
            .any(|folder| !folder.as_os_str().is_empty() && self.glob.is_match(folder))
    }
}

impl Siblings {
    fn of(path: &Path) -> Option<Self> {
        Some(Self {
            folder: path.parent()?.to_owned(),
            extension: path.extension()?.to_string_lossy().into_owned(),
        })
    }
}

/// Returns a path with its case folded, and without `..`.
fn fold_path(path: &Path) -> PathBuf {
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

/// Names the kind of file for a message, if a file of this name is never to be reached. The name
/// must have its case folded.
fn describe_hidden(name: &OsStr) -> Option<&'static str> {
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
    let prefixes = [".env.", ".env-", ".env_", ".envrc"];
    name.ends_with(".env") || prefixes.iter().any(|prefix| name.starts_with(prefix))
}

fn hidden_link_targets(project: &Path) -> Vec<PathBuf> {
    let Ok(entries) = project.read_dir() else {
        return Vec::new();
    };

    let mut targets = Vec::new();
    for entry in entries.flatten() {
        let is_hidden = describe_hidden(fold_case(&entry.file_name()).as_ref()).is_some();
        if is_hidden
            && entry.path().is_symlink()
            && let Ok(target) = real_path(&entry.path())
        {
            targets.push(fold_path(&target));
        }
    }
    targets
}
