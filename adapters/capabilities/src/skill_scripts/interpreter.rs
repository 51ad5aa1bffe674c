//! Chooses the program that runs a script, by the script's `#!` line or its extension.

use std::path::Path;

use stipule_source::has_extension;

/// The programs for each kind of file, in order of preference.
const BY_EXTENSION: &[(&[&str], &[&str])] = &[
    (&["py"], &["python3", "python"]),
    (&["sh", "bash"], &["bash", "sh"]),
    (&["zsh"], &["zsh"]),
    (&["js", "mjs", "cjs"], &["node", "bun"]),
    (&["ts", "mts", "cts"], &["bun", "tsx", "node"]),
    (&["rb"], &["ruby"]),
    (&["pl"], &["perl"]),
    (&["php"], &["php"]),
    (&["lua"], &["lua"]),
    (&["r"], &["Rscript"]),
    (&["ps1"], &["pwsh"]),
];

/// A program, and the options that come before the script's path.
pub(super) struct Interpreter {
    pub program: String,
    pub options: Vec<String>,
}

/// Returns whether a file says how it is to be run.
pub(super) fn is_script(path: &str, source: &[u8]) -> bool {
    !candidates(path, source).is_empty()
}

/// Returns the first interpreter for a script that is installed in `search_path`.
pub(super) fn choose(path: &str, source: &[u8], search_path: &str) -> Result<Interpreter, String> {
    let candidates = candidates(path, source);
    let Some(preferred) = candidates.first() else {
        return Err(format!(
            "`{path}` is not a script: it has no `#!` line, and no extension such as `.py`, `.sh` \
             or `.js`"
        ));
    };

    for candidate in &candidates {
        if let Ok(program) = which::which_in(&candidate.program, Some(search_path), "/") {
            return Ok(Interpreter {
                program: program.to_string_lossy().into_owned(),
                options: candidate.options.clone(),
            });
        }
    }
    Err(format!(
        "`{path}` needs the program `{}`, which is not in the script's `PATH` ({search_path})",
        preferred.program
    ))
}

fn candidates(path: &str, source: &[u8]) -> Vec<Interpreter> {
    let mut candidates = Vec::new();
    candidates.extend(read_shebang(source));

    for (extensions, programs) in BY_EXTENSION {
        if has_extension(Path::new(path), extensions) {
            candidates.extend(programs.iter().map(|program| Interpreter {
                program: (*program).to_owned(),
                options: Vec::new(),
            }));
        }
    }
    candidates
}

/// Reads a `#!` line. Only the program's name counts, since its folder is that of the author's
/// machine.
fn read_shebang(source: &[u8]) -> Option<Interpreter> {
    let line = source
        .strip_prefix(b"#!")?
        .split(|byte| *byte == b'\n')
        .next()?;
    let mut words = str::from_utf8(line).ok()?.split_whitespace();

    let mut program = words.next()?.rsplit('/').next()?;
    if program == "env" {
        let word = words.find(|word| !word.starts_with('-') && !word.contains('='))?;
        program = word.rsplit('/').next()?;
    }
    Some(Interpreter {
        program: program.to_owned(),
        options: words.map(str::to_owned).collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shebang_gives_a_name_and_options() {
        for (line, words) in [
            ("#!/bin/bash -eu\r\necho", "bash -eu"),
            ("#! /usr/bin/env python3", "python3"),
            (
                "#!/usr/bin/env -S A=1 node --no-warnings",
                "node --no-warnings",
            ),
            ("#!/Users/ann/venv/bin/python\n", "python"),
        ] {
            let mut found = read_shebang(line.as_bytes()).unwrap();
            found.options.insert(0, found.program);
            assert_eq!(found.options.join(" "), words);
        }
        assert!(read_shebang(b"#!\n").is_none());
    }
}
