//! A project as it was at a git commit.

use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use crate::{Error, Result};

/// Writes the project's files into a scratch folder, and gives that and the project's root within
/// it. The repository's own index and work tree are not touched.
pub(super) fn export(root: &Path, revision: &str) -> Result<(TempDir, PathBuf)> {
    let scratch = TempDir::new()
        .map_err(|error| Error::usage(format!("cannot make a scratch folder: {error}")))?;
    let git = |arguments: &[&str]| {
        let mut command = Command::new("git");
        let ran = command
            .args(arguments)
            .current_dir(root)
            .env("GIT_INDEX_FILE", scratch.path().join("index"))
            .output();
        let output = ran.map_err(|error| Error::usage(format!("cannot run git: {error}")))?;
        let text = |bytes| String::from_utf8_lossy(bytes).trim_end().to_owned();
        if output.status.success() {
            Ok(text(&output.stdout))
        } else {
            Err(Error::usage(format!("git says: {}", text(&output.stderr))))
        }
    };
    let prefix = git(&["rev-parse", "--show-prefix"])?;
    let commit = git(&[
        "rev-parse",
        "--verify",
        "--end-of-options",
        &format!("{revision}^{{commit}}"),
    ])
    .map_err(|_| {
        Error::usage(format!("git knows no commit `{revision}`"))
            .help("a shallow clone may have to fetch it first")
    })?;
    let tree = scratch.path().join("tree");
    git(&["read-tree", &commit])?;
    git(&[
        "checkout-index",
        "--all",
        &format!("--prefix={}/", tree.display()),
    ])?;
    let old_root = tree.join(prefix);
    // The project may not have existed yet.
    std::fs::create_dir_all(&old_root)
        .map_err(|error| Error::usage(format!("cannot make a scratch folder: {error}")))?;
    Ok((scratch, old_root))
}
