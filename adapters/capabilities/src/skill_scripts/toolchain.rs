//! Finds where the user's interpreters are really installed, so that a confined script can read
//! those places and no others.
//!
//! What `PATH` has is often a shim of a version manager such as pyenv, which reads much of the home
//! folder. So each interpreter is asked once, outside the sandbox, for its real path. No skill has
//! a say in what is run for that.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use futures_util::future::join_all;
use stipule_support::process::{CommandLine, is_system_path};

use crate::files::ReadOnlyPaths;

const QUESTION_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER_BYTES: usize = 16 << 10;

/// The file that makes a folder a virtual environment of Python.
const VENV_FILE: &str = "pyvenv.cfg";
/// The parts of an installation that hold code. Others, such as `etc`, can hold a registry's token.
const INSTALLATION_PARTS: &[&str] = &[
    "bin",
    "lib",
    "lib64",
    "libexec",
    "share/zoneinfo",
    "ssl/openssl.cnf",
    VENV_FILE,
];

/// An interpreter, and the arguments that make it print its own path and then any other prefixes
/// that it loads code from.
struct Runtime {
    name: &'static str,
    question: &'static [&'static str],
}

const RUNTIMES: &[Runtime] = &[
    Runtime {
        name: "python3",
        // With these options Python imports nothing from the project or from any package.
        question: &[
            "-I",
            "-S",
            "-c",
            "import sys; print(sys.executable); print(sys.base_prefix)",
        ],
    },
    Runtime {
        name: "node",
        question: &["-p", "process.execPath"],
    },
    Runtime {
        name: "ruby",
        question: &["--disable-gems", "-rrbconfig", "-e", "puts RbConfig.ruby"],
    },
    // Bun loads the project's settings before it runs any code, so it is not asked for its path.
    Runtime {
        name: "bun",
        question: &["--version"],
    },
];

/// The interpreters of this machine.
pub(super) struct Toolchain {
    installations: Vec<Installation>,
    /// The files and folders of the installations.
    pub readable: Vec<PathBuf>,
    /// The project's folder and the home folder.
    pub private: Vec<PathBuf>,
}

struct Installation {
    /// The program that `PATH` leads to, which may be a shim.
    found: PathBuf,
    /// The program that runs in the end.
    program: PathBuf,
    /// The folders above its `bin` and `lib`.
    prefixes: Vec<PathBuf>,
}

impl Toolchain {
    /// Finds the interpreters that a command in the project's folder would get.
    pub(super) async fn find(project: &Path) -> Self {
        let searches = RUNTIMES.iter().map(|runtime| runtime.locate(project));
        let installations: Vec<_> = join_all(searches).await.into_iter().flatten().collect();

        let mut private = vec![project.to_owned()];
        private.extend(env::home_dir().and_then(|home| home.canonicalize().ok()));

        let mut readable = python_user_packages();
        for installation in &installations {
            readable.push(installation.program.clone());
            for prefix in &installation.prefixes {
                readable.extend(parts_of(prefix, &private));
            }
        }
        Self {
            installations,
            readable,
            private,
        }
    }

    /// Returns the `PATH` of a script. Each real interpreter comes before its shim, and a confined
    /// script gets no folder that it cannot read.
    pub(super) fn search_path(&self, is_confined: bool) -> String {
        let mut folders = Vec::new();
        for folder in path_folders() {
            for installation in &self.installations {
                if installation.found.parent() == Some(&folder) {
                    folders.extend(installation.program.parent().map(Path::to_owned));
                }
            }
            if !is_confined || is_system_path(&folder) {
                folders.push(folder);
            }
        }

        // A shim may stand for a system program. That one's folder must not hide the others.
        if is_confined {
            folders.sort_by_key(|folder| is_system_path(folder));
        }
        let joined = env::join_paths(folders).unwrap_or_default();
        joined.to_string_lossy().into_owned()
    }

    /// Returns the variables that a confined script needs, since it inherits none.
    pub(super) fn confined_variables(&self) -> Vec<(String, String)> {
        let mut variables = vec![
            ("LANG".to_owned(), "C.UTF-8".to_owned()),
            // Git gives up if it finds `/etc/gitconfig` and cannot read it.
            ("GIT_CONFIG_NOSYSTEM".to_owned(), "1".to_owned()),
        ];
        for name in ["LANG", "LC_ALL", "TZ"] {
            if let Ok(value) = env::var(name) {
                variables.push((name.to_owned(), value));
            }
        }
        if let Some(base) = python_user_base() {
            let base = base.to_string_lossy().into_owned();
            variables.push(("PYTHONUSERBASE".to_owned(), base));
        }
        variables
    }
}

impl Runtime {
    async fn locate(&self, project: &Path) -> Option<Installation> {
        let search_path = env::join_paths(path_folders()).ok()?;
        let found = which::which_in(self.name, Some(search_path), project).ok()?;

        let answer = self.ask(&found, project).await.unwrap_or_default();
        let mut paths = answer
            .lines()
            .map(PathBuf::from)
            .filter(|path| path.is_absolute());
        let reported = paths.next().unwrap_or_else(|| found.clone());
        let real = reported.canonicalize().ok()?;

        let mut prefixes: Vec<_> = paths.collect();
        prefixes.extend(prefix_of(&real));

        // Python knows its virtual environment only by the link through which it is started.
        let mut program = real;
        if let Some(environment) = virtual_environment_of(&reported) {
            prefixes.push(environment);
            program = reported;
        }
        Some(Installation {
            found,
            program,
            prefixes,
        })
    }

    async fn ask(&self, program: &Path, project: &Path) -> Option<String> {
        let command = CommandLine {
            program: program.to_str()?.to_owned(),
            arguments: self
                .question
                .iter()
                .map(|word| (*word).to_owned())
                .collect(),
            folder: project.to_owned(),
            env: Vec::new(),
        };
        let run = tokio::time::timeout(QUESTION_TIMEOUT, command.run_helper(MAX_ANSWER_BYTES));
        String::from_utf8(run.await.ok()?.ok()?.stdout).ok()
    }
}

/// Protects whatever could be started to ask an interpreter for its path.
pub(super) fn protect(read_only: &mut ReadOnlyPaths) {
    for folder in path_folders() {
        for runtime in RUNTIMES {
            read_only.add(&folder.join(runtime.name));
        }
        if let Some(environment) = virtual_environment_of(&folder.join("python3")) {
            for part in INSTALLATION_PARTS {
                read_only.add(&environment.join(part));
            }
        }
    }
}

/// Returns the folders of `PATH`. A relative one would mean another place in the scratch folder.
fn path_folders() -> Vec<PathBuf> {
    let search_path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&search_path);
    folders.filter(|folder| folder.is_absolute()).collect()
}

fn prefix_of(program: &Path) -> Option<PathBuf> {
    let folder = program.parent()?;
    if !folder.ends_with("bin") {
        return None;
    }
    folder.parent().map(Path::to_owned)
}

fn virtual_environment_of(program: &Path) -> Option<PathBuf> {
    prefix_of(program).filter(|prefix| prefix.join(VENV_FILE).is_file())
}

/// Returns what may be read of an installation.
fn parts_of(prefix: &Path, private: &[PathBuf]) -> Vec<PathBuf> {
    let Ok(prefix) = prefix.canonicalize() else {
        return Vec::new();
    };

    // The `bin` and `lib` of the project or the home folder hold the user's own files too.
    if private.contains(&prefix) {
        let mut parts = python_libraries(&prefix);
        parts.push(prefix.join(VENV_FILE));
        return parts;
    }
    INSTALLATION_PARTS
        .iter()
        .map(|part| prefix.join(part))
        .collect()
}

/// Returns the prefix under which `pip install --user` installs.
fn python_user_base() -> Option<PathBuf> {
    match env::var_os("PYTHONUSERBASE") {
        Some(base) => Some(base.into()),
        None => Some(env::home_dir()?.join(".local")),
    }
}

fn python_user_packages() -> Vec<PathBuf> {
    python_user_base().map_or_else(Vec::new, |base| python_libraries(&base))
}

/// Returns the folders such as `lib/python3.13` under a prefix.
fn python_libraries(prefix: &Path) -> Vec<PathBuf> {
    let Ok(entries) = prefix.join("lib").read_dir() else {
        return Vec::new();
    };

    let mut libraries = Vec::new();
    for entry in entries.flatten() {
        if entry.file_name().to_string_lossy().starts_with("python3") {
            libraries.push(entry.path());
        }
    }
    libraries
}
