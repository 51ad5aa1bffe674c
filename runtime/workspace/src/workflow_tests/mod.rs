//! The tests of whole workflows: finding their files, and adding a case to one.
//!
//! `case` reads the cases of a file against a plan, with the help of `target` and `fixtures`.
//! `expectation` grades a simulated run, and `capture` makes a case of a real one.

mod capture;
mod case;
mod expectation;
mod fixtures;
mod target;

use std::path::{Path, PathBuf};

use serde_json::Value;
use stipule_evals::append_case;
use stipule_plan::Plan;
use stipule_source::yaml::{self, Node};
use stipule_source::{Code, Diagnostic, Files, Report, Source};
use walkdir::{DirEntry, WalkDir};

pub use self::capture::{RecordedRun, Timing};
pub use self::case::{FileIntake, TestCase};
use crate::error::{Error, Result};
use crate::new_cases::{lock_folder, replace_file};
use crate::project_dir::{CONFIG_FILE, ProjectDir};
use crate::scaffold::new_test_header;
use crate::workspace::Workspace;

/// The folder of a project that holds its tests.
pub(crate) const FOLDER: &str = "tests";
/// How the name of a test file ends.
const SUFFIXES: [&str; 2] = [".test.yaml", ".test.yml"];

/// One file of tests, whose cases have yet to be read.
#[derive(Clone)]
pub struct TestFile {
    /// The path of the file from the project's root.
    pub path: PathBuf,
    /// The path of the workflow that it tests.
    pub workflow: PathBuf,
    document: Node,
}

impl TestFile {
    /// Returns the path of each test file from the project's root, in order of name.
    pub fn scan(dir: &ProjectDir) -> Vec<PathBuf> {
        let walk = WalkDir::new(dir.root().join(FOLDER))
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(may_hold_tests);

        let mut paths = Vec::new();
        for entry in walk {
            // A link that leads nowhere is listed too, so that it is reported and not passed over.
            let path = match &entry {
                Ok(entry) if entry.file_type().is_dir() => None,
                Ok(entry) => Some(entry.path()),
                Err(error) => error.path(),
            };
            if let Some(path) = path
                && has_test_name(path)
                && let Ok(path) = path.strip_prefix(dir.root())
            {
                paths.push(path.to_owned());
            }
        }
        paths
    }

    /// Returns whether a file is valid YAML with none of a test file's keys, as another tool's is.
    pub fn is_foreign(dir: &ProjectDir, path: &Path) -> bool {
        let document = dir.files().document(path, None);
        document.is_ok_and(|node| node.get("workflow").is_none() && node.get("cases").is_none())
    }

    /// Parses a file, and finds the workflow that it names.
    pub fn open(workspace: &Workspace, path: &Path) -> Result<Self, Diagnostic> {
        let document = workspace.dir().files().document(path, None)?;
        let Some(name) = document.get("workflow") else {
            let message = "a test file needs `workflow`";
            let error = Diagnostic::error(Code::MissingKey, message, &document.span.first_line());
            return Err(error.help("name the workflow that it tests, as in `workflow: support`"));
        };

        let workflow = workspace.workflows().find(name.text()?).map_err(|error| {
            let mut unknown = Diagnostic::error(Code::UnknownWorkflow, error.message(), &name.span);
            unknown.help = error.help().map(str::to_owned);
            unknown
        })?;
        Ok(Self {
            path: path.to_owned(),
            workflow: workflow.to_owned(),
            document,
        })
    }

    /// Reads the cases, and checks every fixture against its contract in `plan`.
    pub fn cases(&self, plan: &Plan, intake: FileIntake<'_>, report: &Report) -> Vec<TestCase> {
        case::read_file(&self.document, plan, intake, report)
    }

    /// Returns the file that takes new cases of a workflow. It has yet to be written if the
    /// workflow has none.
    ///
    /// A file whose cases share fixtures is passed over, since a new case would get those too.
    pub fn for_new_case(workspace: &Workspace, name: &str) -> Result<Self> {
        let workflow = workspace.workflows().find(name)?;
        let paths = Self::scan(workspace.dir());
        for path in &paths {
            if let Ok(file) = Self::open(workspace, path)
                && file.workflow == workflow
                && !file.has_shared_fixtures()
            {
                return Ok(file);
            }
        }

        let stem = workflow.file_stem().unwrap_or_default().to_string_lossy();
        let mut path = PathBuf::from(format!("{FOLDER}/{stem}.test.yaml"));
        let mut number = 1;
        while workspace
            .dir()
            .root()
            .join(&path)
            .symlink_metadata()
            .is_ok()
        {
            number += 1;
            path = PathBuf::from(format!("{FOLDER}/{stem}-{number}.test.yaml"));
        }

        let text = new_test_header(workspace.dir(), &Files::show(&path), name);
        Ok(Self {
            document: yaml::parse(&Source::new(Files::show(&path), &text))?,
            workflow: workflow.to_owned(),
            path,
        })
    }

    /// Returns the file with one more case at its end. None of its text is changed.
    pub fn with_case(&self, case: &Value) -> Result<Self> {
        let path = Files::show(&self.path);
        let name = &case["name"];
        let cases = self.document.get("cases").and_then(|list| list.list().ok());
        for known in cases.unwrap_or_default() {
            if known
                .get("name")
                .is_some_and(|known| known.text().ok() == name.as_str())
            {
                let error = Error::conflict(format!("`{path}` already has the case {name}"));
                return Err(error);
            }
        }

        let text = append_case(&self.document, case)?;
        Ok(Self {
            document: yaml::parse(&Source::new(path, &text))?,
            ..self.clone()
        })
    }

    /// Keeps other processes from adding a case until the result is dropped. Where a folder cannot
    /// be locked, a case is added all the same.
    pub fn lock(dir: &ProjectDir) -> Option<std::fs::File> {
        lock_folder(dir.root()).ok()
    }

    /// Replaces the file on disk in one step.
    pub fn save(&self, dir: &ProjectDir) -> Result<()> {
        let text = self.document.span.source().text();
        replace_file(&dir.root().join(&self.path), text).map_err(|error| {
            let path = Files::show(&self.path);
            Error::failed(format!("cannot write `{path}`: {error}"))
        })
    }

    fn has_shared_fixtures(&self) -> bool {
        let keys = ["steps", "calls", "capabilities"];
        keys.iter().any(|key| self.document.get(key).is_some())
    }
}

/// Editors leave hidden files behind, and a folder with settings is a project with its own tests.
fn may_hold_tests(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_project = entry.file_type().is_dir() && entry.path().join(CONFIG_FILE).exists();
    !name.starts_with('.') && name != "node_modules" && !is_project
}

fn has_test_name(path: &Path) -> bool {
    let name = path.to_string_lossy().to_lowercase();
    SUFFIXES.iter().any(|suffix| name.ends_with(suffix))
}
