//! Telling which words of a command are code that it runs.

use std::path::Path;

use serde_json::Value;
use stipule_contracts::{has_extension, json};

use crate::{Program, ReadOnly};

/// These run the file that follows them. A version after the name, as in `python3.13`, is ignored.
const INTERPRETERS: [&str; 17] = [
    "bash", "bun", "dash", "deno", "java", "lua", "node", "perl", "php", "pwsh", "python", "rscript", "ruby", "sh",
    "tsx", "uv", "zsh",
];
const SCRIPT_EXTENSIONS: [&str; 13] =
    ["cjs", "jar", "js", "lua", "mjs", "php", "pl", "ps1", "py", "r", "rb", "sh", "ts"];

impl Program {
    /// Protects the program, and the script that it is told to run. Its other words may name data that a run writes.
    pub fn protect(&self, vars: &Value, read_only: &mut ReadOnly) {
        let words = self.fixed_words(vars);
        let Some(program) = words.first() else { return };

        if program.contains('/') {
            read_only.add_script(&self.folder.join(program));
        } else {
            // A file of that name in any of these folders could be the one that is started.
            for folder in std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()) {
                read_only.add(&self.folder.join(folder).join(program));
            }
        }

        // The interpreter may come after a launcher, such as `env` or `timeout`.
        let Some(interpreter) = words.iter().position(|word| is_interpreter(word)) else { return };
        for word in &words[interpreter + 1..] {
            let path = self.folder.join(word);
            if !word.starts_with('-') && (has_extension(&path, &SCRIPT_EXTENSIONS) || path.is_file()) {
                read_only.add_script(&path);
                return;
            }
        }
    }

    /// Returns the words that are the same in every call.
    fn fixed_words(&self, vars: &Value) -> Vec<String> {
        let mut words = Vec::new();
        for word in &self.words {
            if !word.mentions("args")
                && !word.mentions("secrets")
                && let Ok(value) = word.evaluate(vars)
            {
                words.push(json::to_text(&value).into_owned());
            }
        }
        words
    }
}

fn is_interpreter(word: &str) -> bool {
    let name = Path::new(word).file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
    INTERPRETERS.contains(&name.trim_end_matches(|character: char| character.is_ascii_digit()))
}
