//! Getting a project's files as they were at a git commit.

use std::io;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::error::{Error, Result};
use crate::project_dir::ProjectDir;

/// A copy of a project at an earlier commit. Dropping it deletes the copy.
pub(crate) struct Checkout {
    pub dir: ProjectDir,
    _scratch: TempDir,
}

impl Checkout {
    /// Writes the project's files at `revision` into a scratch folder.
    pub(crate) fn new(project: &ProjectDir, revision: &str) -> Result<Self> {
        let scratch = TempDir::new().map_err(scratch_error)?;
        let git = Git {
            folder: project.root(),
            index: scratch.path().join("index"),
        };

        let prefix = git.run(&["rev-parse", "--show-prefix"])?;
        let commit = git.find_commit(revision)?;
        let tree = scratch.path().join("tree");
        git.run(&["read-tree", &commit])?;
        git.run(&[
            "checkout-index",
            "--all",
            &format!("--prefix={}/", tree.display()),
        ])?;

        // The project may not have existed yet.
        let root = tree.join(prefix);
        std::fs::create_dir_all(&root).map_err(scratch_error)?;

        Ok(Self {
            dir: ProjectDir::at(&root)?,
            _scratch: scratch,
        })
    }
}

/// Runs git with an index file of its own, so that the repository's index is not touched.
struct Git<'a> {
    folder: &'a Path,
    index: PathBuf,
}

impl Git<'_> {
    fn find_commit(&self, revision: &str) -> Result<String> {
        let commit = format!("{revision}^{{commit}}");
        self.run(&["rev-parse", "--verify", "--end-of-options", &commit])
            .map_err(|_| {
                Error::not_found(format!("git cannot find the commit `{revision}`"))
                    .with_help("in a shallow clone, fetch the commit first")
            })
    }

    fn run(&self, arguments: &[&str]) -> Result<String> {
        let output = Command::new("git")
            .args(arguments)
            .current_dir(self.folder)
            .env("GIT_INDEX_FILE", &self.index)
            .output()
            .map_err(|error| Error::not_configured(format!("cannot run git: {error}")))?;

        if !output.status.success() {
            let stderr = String::from_utf8_lossy(&output.stderr);
            return Err(Error::not_configured(format!(
                "git failed: {}",
                stderr.trim_end()
            )));
        }
        Ok(String::from_utf8_lossy(&output.stdout)
            .trim_end()
            .to_owned())
    }
}

fn scratch_error(error: io::Error) -> Error {
    Error::not_configured(format!("cannot create a temporary folder: {error}"))
}
