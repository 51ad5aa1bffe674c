//! `stipule init`

use std::path::{Path, PathBuf};

use serde_json::json;
use stipule::{Project, Result};

use super::Context;
use crate::exit::Exit;
use crate::view::shell_word;

macro_rules! shipped {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../", $path))),)*]
    };
}

/// The configuration comes last, so that a folder is a project only once it is whole.
const FILES: &[(&str, &str)] = shipped![
    "workflows/intake.yaml",
    "skills/intake/extract/skill.yaml",
    "skills/intake/extract/instructions.md",
    "skills/intake/extract/prompt.j2",
    "skills/intake/extract/evals/cases.yaml",
    "skills/intake/acknowledge/skill.yaml",
    "skills/intake/acknowledge/instructions.md",
    "skills/intake/acknowledge/prompt.j2",
    "skills/intake/acknowledge/evals/cases.yaml",
    "stipule.yaml",
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to make it in
    #[arg(default_value = ".")]
    dir: PathBuf,
}

pub(super) fn execute(args: Args, context: &Context) -> Result<Exit> {
    let root = if context.directory == Path::new(".") { args.dir } else { context.directory.join(args.dir) };
    let paths = Project::create(&root, FILES)?;
    context.out.result(&json!({"root": root.to_string_lossy(), "files": paths}), || {
        let place = if root == Path::new(".") { String::new() } else { format!(" -C {}", shell_word(&root.to_string_lossy())) };
        format!(
            "Made a project in `{}`, with the workflow `intake` and its two skills. Try it:\n\n  \
             stipule{place} run intake --set 'message=Hi, I am Maria Lopez. Order 48213 arrived but the blender is cracked.'\n\n\
             The first run downloads a small model (726 MB).",
            root.display()
        )
    });
    Ok(Exit::Done)
}
