//! The workflows on disk.

use std::path::{Path, PathBuf};

use stipule_contracts::schema::Schemas;
use stipule_contracts::{Files, Report, has_extension, suggest};
use stipule_plan::Workflow;
use walkdir::WalkDir;

use crate::{Error, Project, Result};

const FOLDER: &str = "workflows";

impl Project {
    /// Hidden files are editors' droppings, and a `schemas` folder holds no workflows.
    pub(crate) fn workflow_files(&self) -> Vec<PathBuf> {
        let walk = WalkDir::new(self.root().join(FOLDER))
            .follow_links(true)
            .sort_by_file_name()
            .into_iter();
        let wanted = walk.filter_entry(|entry| {
            entry.file_name() != "schemas" && !entry.file_name().to_string_lossy().starts_with('.')
        });
        let files = wanted.flatten().filter(|entry| {
            !entry.file_type().is_dir() && has_extension(entry.path(), &["yaml", "yml"])
        });
        files
            .filter_map(|entry| {
                entry
                    .path()
                    .strip_prefix(self.root())
                    .ok()
                    .map(Path::to_owned)
            })
            .collect()
    }

    /// By its file's name, with as much of its path as tells it apart, or else by its `id`.
    pub(crate) fn workflow_file(&self, name: &str) -> Result<PathBuf> {
        let files = self.workflow_files();
        let typed = Path::new(name.trim_start_matches("./"));
        let is_named =
            |path: &&PathBuf| path.ends_with(typed) || path.with_extension("").ends_with(typed);
        let mut found: Vec<_> = files.iter().filter(is_named).collect();
        if found.is_empty() {
            found = files
                .iter()
                .filter(|path| self.workflow_name(path) == name)
                .collect();
        }
        match found[..] {
            [only] => Ok(only.clone()),
            [] if files.is_empty() => Err(Error::usage(format!("there is no workflow `{name}`"))
                .help(format!("it would be `{FOLDER}/{name}.yaml`"))),
            [] => Err(Error::unknown(
                "workflow",
                name,
                files.iter().map(|path| stem(path)),
            )),
            _ => Err(Error::usage(format!(
                "`{name}` could be {}",
                suggest::listed(found.iter().map(|path| Files::show(path)))
            ))
            .help("give the path of the one that you mean")),
        }
    }

    pub(crate) fn workflow_name(&self, path: &Path) -> String {
        let id = || {
            self.files
                .document(path, None)
                .ok()?
                .get("id")?
                .string()
                .ok()
        };
        id().unwrap_or_else(|| stem(path))
    }

    pub(crate) fn read_workflow(&self, path: &Path, report: &Report) -> Option<Workflow> {
        let schemas = Schemas {
            files: &self.files,
            folder: path.parent()?,
        };
        Workflow::read(
            report.keep(self.files.document(path, None))?,
            &stem(path),
            schemas,
            report,
        )
    }
}

fn stem(path: &Path) -> String {
    path.file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
