//! Copying a skill's folder into the project.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use stipule_contracts::skill::{Bundle, BundleSource};
use stipule_prompts::skills::SkillFile;
use stipule_source::{Files, OpenedFiles};
use walkdir::WalkDir;

use crate::error::{Error, Result};

/// The files of a skill's version and its evals. Hidden files stay behind, since they may be
/// secrets or a repository.
pub(super) struct FolderCopy {
    original: PathBuf,
    /// The path of each file in the folder.
    paths: BTreeSet<PathBuf>,
}

impl FolderCopy {
    /// Lists what to copy. The evals have the same limits and rules for links as the other files.
    pub(super) fn plan(files: &Files, skill: &SkillFile, bundle: &Bundle) -> Result<Self> {
        let mut paths: BTreeSet<_> = bundle.files.keys().map(PathBuf::from).collect();
        paths.extend(skill.path.file_name().map(PathBuf::from));

        let evals = BundleSource {
            files,
            folder: &skill.folder().join("evals"),
            excluded: &OpenedFiles::default(),
            linked_folder: Some(skill.folder()),
            span: &skill.source.span(0..0),
        };
        for path in evals.read()?.files.keys() {
            paths.insert(Path::new("evals").join(path));
        }

        Ok(Self {
            original: files.root().join(skill.folder()),
            paths,
        })
    }

    /// Makes the folder `destination` in the project, whole or not at all.
    pub(super) fn write(&self, root: &Path, destination: &Path) -> Result<()> {
        self.write_and_rename(&root.join(destination))
            .map_err(|error| {
                let original = Files::show(&self.original);
                let destination = Files::show(destination);
                Error::failed(format!(
                    "cannot copy `{original}` to `{destination}`: {error}"
                ))
            })
    }

    fn write_and_rename(&self, destination: &Path) -> io::Result<()> {
        let parent = destination.parent().unwrap_or(destination);
        fs::create_dir_all(parent)?;

        // The search for skills passes over a folder whose name starts like this.
        let scratch = tempfile::Builder::new()
            .prefix(".stipule")
            .tempdir_in(parent)?;
        let draft = scratch.path().join("skill");
        for path in &self.paths {
            let copy = draft.join(path);
            fs::create_dir_all(copy.parent().unwrap_or(&draft))?;
            fs::copy(self.original.join(path), copy)?;
        }
        fs::rename(draft, destination)
    }

    /// Returns the outermost files and folders of which nothing is copied.
    pub(super) fn left_out(&self) -> Vec<String> {
        let copied: BTreeSet<_> = self
            .paths
            .iter()
            .flat_map(|path| path.ancestors())
            .collect();

        let mut left_out = Vec::new();
        let mut walk = WalkDir::new(&self.original).sort_by_file_name().into_iter();
        while let Some(Ok(entry)) = walk.next() {
            if let Ok(path) = entry.path().strip_prefix(&self.original)
                && !copied.contains(path)
            {
                left_out.push(Files::show(path));
                if entry.file_type().is_dir() {
                    walk.skip_current_dir();
                }
            }
        }
        left_out
    }
}
