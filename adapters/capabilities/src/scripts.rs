//! Works out which words of a command are code that it runs, so that no run can overwrite that
//! code.

use std::path::Path;

use serde_json::Value;
use stipule_source::{has_extension, json};

use crate::files::ReadOnlyPaths;
use crate::program::Program;

/// These run the file that follows them. A version after the name, as in `python3.13`, is ignored.
const INTERPRETERS: [&str; 17] = [
    "bash", "bun", "dash", "deno", "java", "lua", "node", "perl", "php", "pwsh", "python",
    "rscript", "ruby", "sh", "tsx", "uv", "zsh",
];
const SCRIPT_EXTENSIONS: [&str; 13] = [
    "cjs", "jar", "js", "lua", "mjs", "php", "pl", "ps1", "py", "r", "rb", "sh", "ts",
];

impl Program {
    /// Protects the program, and the script that it is told to run. Its other words may name data
    /// that a run writes.
    pub fn protect(&self, vars: &Value, read_only: &mut ReadOnlyPaths) {
        let words = self.fixed_words(vars);
        if let Some(program) = words.first() {
            self.protect_executable(program, read_only);
            self.protect_scripts(&words, read_only);
        }
    }

    fn protect_executable(&self, program: &str, read_only: &mut ReadOnlyPaths) {
        if program.contains('/') {
            read_only.add_script(&self.folder.join(program));
            return;
        }

        // A file of that name in any of these folders could be the one that is started.
        let search_path = std::env::var_os("PATH").unwrap_or_default();
        for folder in std::env::split_paths(&search_path) {
            read_only.add(&self.folder.join(folder).join(program));
        }
    }

    /// Protects the first script after each interpreter. An interpreter may come after a launcher
    /// such as `env`, or in the line that a shell is given.
    fn protect_scripts(&self, words: &[String], read_only: &mut ReadOnlyPaths) {
        let mut expects_script = false;
        let mut previous = "";

        for word in words {
            let is_shell_line = previous.starts_with('-') && previous.ends_with('c');
            let parts = if is_shell_line {
                word.split_whitespace().collect()
            } else {
                vec![word.as_str()]
            };

            for part in parts {
                if is_interpreter(part) {
                    expects_script = true;
                } else if expects_script && self.protect_script(part, previous, read_only) {
                    expects_script = false;
                }
                previous = part;
            }
        }
    }

    /// Protects what a word after an interpreter names, if that is code. Returns whether it is.
    fn protect_script(&self, word: &str, previous: &str, read_only: &mut ReadOnlyPaths) -> bool {
        // Python looks for a module in the folder where it runs, before anywhere else.
        if previous == "-m" {
            let package = word.split('.').next().unwrap_or(word);
            read_only.add(&self.folder.join(package));
            read_only.add(&self.folder.join(format!("{package}.py")));
            return true;
        }

        let path = self.folder.join(word);
        let is_script = has_extension(&path, &SCRIPT_EXTENSIONS)
            || (path.extension().is_none() && path.is_file());
        if is_script {
            read_only.add_script(&path);
        }
        is_script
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
    let file_name = Path::new(word).file_name().unwrap_or_default();
    let file_name = file_name.to_string_lossy().to_lowercase();

    let name = file_name
        .trim_end_matches(".exe")
        .trim_end_matches(|character: char| character.is_ascii_digit() || character == '.');
    INTERPRETERS.contains(&name)
}
