//! Finding and reading the workflow files of a project.

use std::path::{Path, PathBuf};

use serde::Serialize;
use stipule_contracts::Schema;
use stipule_contracts::schema::SchemaLoader;
use stipule_plan::Workflow;
use stipule_source::{Diagnostic, Files, Report, has_extension, suggest};
use walkdir::{DirEntry, WalkDir};

use crate::error::{Error, Result};
use crate::project_dir::ProjectDir;

pub(crate) const FOLDER: &str = "workflows";

/// One workflow in a list of them.
#[derive(Debug, Serialize)]
pub struct ListedWorkflow {
    /// Its `id`, or else the name of its file.
    pub name: String,
    /// The path of its file from the project's root.
    pub path: String,
    /// What its author says that it does.
    pub description: Option<String>,
    /// What it accepts as input.
    pub input_schema: Option<Schema>,
    /// The first error in the file itself. Errors in how it uses skills are left to `check`.
    pub error: Option<String>,
}

/// The files under `workflows/`, as they were when the folder was walked.
pub struct WorkflowFiles {
    files: Files,
    paths: Vec<PathBuf>,
}

impl WorkflowFiles {
    /// Walks the folder, and reads no file.
    pub fn scan(dir: &ProjectDir) -> Self {
        let walk = WalkDir::new(dir.root().join(FOLDER))
            .follow_links(true)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(may_hold_workflows);

        let mut paths = Vec::new();
        for entry in walk.flatten() {
            if !entry.file_type().is_dir()
                && has_extension(entry.path(), &["yaml", "yml"])
                && let Ok(path) = entry.path().strip_prefix(dir.root())
            {
                paths.push(path.to_owned());
            }
        }

        Self {
            files: dir.files().clone(),
            paths,
        }
    }

    /// Returns the path of each file from the project's root, in order of name.
    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }

    /// Describes every workflow, including those whose files have errors.
    pub fn list(&self) -> Vec<ListedWorkflow> {
        let mut workflows = Vec::new();
        for path in &self.paths {
            let report = Report::default();
            let workflow = self.read(path, &report);
            let error = report.finish().into_iter().find(Diagnostic::is_error);

            let mut listed = ListedWorkflow {
                name: file_stem(path),
                path: Files::show(path),
                description: None,
                input_schema: None,
                error: error.map(|error| error.message.clone()),
            };
            if let Some(workflow) = workflow {
                listed.name = workflow.name;
                listed.description = workflow.description;
                listed.input_schema = workflow.input_schema;
            }
            workflows.push(listed);
        }
        workflows
    }

    /// Finds a workflow by the end of its path, with or without the extension, or else by its `id`.
    pub fn find(&self, name: &str) -> Result<&Path> {
        let suffix = Path::new(name.trim_start_matches("./"));
        let mut matches = Vec::new();
        for path in &self.paths {
            if path.ends_with(suffix) || path.with_extension("").ends_with(suffix) {
                matches.push(path);
            }
        }
        if matches.is_empty() {
            matches.extend(self.paths.iter().filter(|path| self.name_of(path) == name));
        }

        match matches[..] {
            [only] => Ok(only),
            [] => Err(self.not_found(name)),
            _ => {
                let paths = suggest::listed(matches.iter().map(|path| Files::show(path)));
                Err(
                    Error::invalid_input(format!("`{name}` is ambiguous: it matches {paths}"))
                        .with_help("use the path of the workflow file instead of its name"),
                )
            }
        }
    }

    /// Returns a workflow's `id`, or else the name of its file.
    pub fn name_of(&self, path: &Path) -> String {
        if let Ok(document) = self.files.document(path, None)
            && let Some(id) = document.get("id")
            && let Ok(id) = id.string()
        {
            return id;
        }
        file_stem(path)
    }

    /// Reads a workflow without checking it against skills or settings.
    pub fn read(&self, path: &Path, report: &Report) -> Option<Workflow> {
        let schemas = SchemaLoader {
            files: &self.files,
            folder: path.parent()?,
        };
        let document = report.keep(self.files.document(path, None))?;
        Workflow::read(document, &file_stem(path), schemas, report)
    }

    /// Returns whether every file is valid YAML.
    pub(crate) fn are_all_readable(&self) -> bool {
        self.paths
            .iter()
            .all(|path| self.files.document(path, None).is_ok())
    }

    fn not_found(&self, name: &str) -> Error {
        if self.paths.is_empty() {
            return Error::not_found(format!("there is no workflow `{name}`"))
                .with_help(format!("to define it, create `{FOLDER}/{name}.yaml`"));
        }
        let names = self.paths.iter().map(|path| file_stem(path));
        Error::unknown_name("workflow", name, names)
    }
}

/// Editors leave hidden files behind, and a `schemas` folder holds only schemas.
fn may_hold_workflows(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    name != "schemas" && !name.starts_with('.')
}

fn file_stem(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default();
    stem.to_string_lossy().into_owned()
}
