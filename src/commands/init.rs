//! `stipule init`, which makes a project with a workflow that runs as it is.

use std::path::{Path, PathBuf};

use serde_json::json;
use stipule_workspace::{CONFIG_FILE, NewFile, Result, create_project};

use super::context::Context;
use crate::exit::Exit;
use crate::view::shell_quote;

macro_rules! shipped {
    ($($path:literal,)*) => {
        &[$(($path, include_str!(concat!("../../", $path))),)*]
    };
}

/// The path and the text of each file of the starter project.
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
];

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The folder to make it in
    #[arg(default_value = ".")]
    dir: PathBuf,
    /// Where its model runs
    #[arg(long, value_enum, ignore_case = true, default_value_t = Provider::Embedded)]
    provider: Provider,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Provider {
    Embedded,
    Openai,
    Anthropic,
    Gemini,
    Ollama,
    Openrouter,
}

const OLLAMA_MODEL: &str = "llama3.2";

impl Provider {
    /// Returns the text of `stipule.yaml`.
    fn settings(self) -> String {
        let model = match self {
            Self::Embedded => return include_str!("../../stipule.yaml").to_owned(),
            Self::Openai => vec![("provider", "openai"), ("model", "gpt-6.1-sol")],
            Self::Anthropic => vec![("provider", "anthropic"), ("model", "claude-sonnet-5-5")],
            Self::Gemini => vec![("provider", "gemini"), ("model", "gemini-3.8-flash")],
            Self::Ollama => vec![
                ("provider", "openai_compatible"),
                ("base_url", "http://localhost:11434/v1"),
                ("model", OLLAMA_MODEL),
            ],
            Self::Openrouter => vec![
                ("provider", "openai_compatible"),
                ("base_url", "https://openrouter.ai/api/v1"),
                ("model", "anthropic/claude-sonnet-5.5"),
            ],
        };

        let mut text = "models:\n  default:\n".to_owned();
        for (key, value) in model {
            text += &format!("    {key}: {value}\n");
        }
        if let Some(variable) = self.key_variable() {
            text += &format!("    api_key_env: {variable}\n");
        }
        text
    }

    fn key_variable(self) -> Option<&'static str> {
        match self {
            Self::Embedded | Self::Ollama => None,
            Self::Openai => Some("OPENAI_API_KEY"),
            Self::Anthropic => Some("ANTHROPIC_API_KEY"),
            Self::Gemini => Some("GEMINI_API_KEY"),
            Self::Openrouter => Some("OPENROUTER_API_KEY"),
        }
    }

    /// Says what has to happen before the first run. `stipule` is how to call the command.
    fn preparation(self, root: &Path, stipule: &str) -> String {
        let check = format!("`{stipule} doctor --live` then tries the model with a few tokens.");
        if let Some(variable) = self.key_variable() {
            return format!(
                "First set {variable}, or write `{variable}=…` into `{}`, which git ignores.\n\
                 {check}",
                root.join(".env").display()
            );
        }

        match self {
            Self::Ollama => {
                format!("First start Ollama and run `ollama pull {OLLAMA_MODEL}`.\n{check}")
            }
            _ => "The first run downloads a small model (726 MB).".to_owned(),
        }
    }
}

pub(super) fn execute(args: Args, context: &Context) -> Result<Exit> {
    let root = if context.directory == Path::new(".") {
        args.dir
    } else {
        context.directory.join(args.dir)
    };

    // The settings come last, so that a folder is a project only once it is whole.
    let mut files = Vec::new();
    for (path, text) in FILES {
        files.push(NewFile::new(*path, *text));
    }
    files.push(NewFile::new(CONFIG_FILE, args.provider.settings()));
    let paths = create_project(&root, files)?;

    let document = json!({"root": root.to_string_lossy(), "files": paths});
    context
        .out
        .result(&document, || next_steps(&root, args.provider));
    Ok(Exit::Done)
}

fn next_steps(root: &Path, provider: Provider) -> String {
    let mut stipule = "stipule".to_owned();
    if root != Path::new(".") {
        stipule += &format!(" -C {}", shell_quote(&root.to_string_lossy()));
    }

    let message = "Hi, I am Maria Lopez. Order 48213 arrived but the blender is cracked.";
    format!(
        "Made a project in `{}`, with the workflow `intake` and its two skills. Try it:\n\n  \
         {stipule} run intake --set 'message={message}'\n\n{}",
        root.display(),
        provider.preparation(root, &stipule)
    )
}
