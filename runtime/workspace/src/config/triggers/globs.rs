//! Reads the `glob` of a watched folder, in the forms in which people type it.

use std::path::Path;

use globset::{GlobBuilder, GlobMatcher};
use stipule_source::yaml::{Node, Read};

/// Reads a text with one or more patterns, or a list of those. `folder` is the folder's path.
pub(super) fn read(node: &Node, folder: &str) -> Read<Vec<GlobMatcher>> {
    let mut globs = Vec::new();
    for item in node.each(Ok)? {
        for pattern in split(&without_spaces_in_braces(item.text()?)) {
            globs.push(compile(pattern, folder, item)?);
        }
    }
    if globs.is_empty() {
        return Err(node.invalid("`glob` needs at least one pattern, such as `*.pdf`"));
    }
    Ok(globs)
}

/// Turns `*.{txt, md}` into `*.{txt,md}`.
fn without_spaces_in_braces(text: &str) -> String {
    let mut result = String::new();
    let mut depth = 0_usize;
    for character in text.chars() {
        if depth > 0 && character == ' ' && result.ends_with(['{', ',']) {
            continue;
        }
        if depth > 0 && matches!(character, ',' | '}') {
            result.truncate(result.trim_end().len());
        }
        match character {
            '{' => depth += 1,
            '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
        result.push(character);
    }
    result
}

/// Splits `*.txt, *.md` or `*.txt *.md`. A name such as `Smith, J*.pdf` stays whole.
fn split(text: &str) -> Vec<&str> {
    let mut depth = 0_usize;
    let is_separator = |character| {
        match character {
            '{' | '[' => depth += 1,
            '}' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        depth == 0 && matches!(character, ',' | ';' | '|')
    };
    let mut parts: Vec<_> = text.split(is_separator).map(str::trim).collect();
    parts.retain(|part| !part.is_empty());
    if parts.len() > 1 && parts.iter().all(|part| part.contains(['*', '.'])) {
        return parts;
    }

    let words: Vec<_> = text.split_whitespace().collect();
    if words.len() > 1 && words.iter().all(|word| word.contains("*.")) {
        return words;
    }
    vec![text.trim().trim_end_matches([',', ';'])]
}

fn compile(pattern: &str, folder: &str, node: &Node) -> Read<GlobMatcher> {
    let pattern = pattern.trim_start_matches("./");
    let folder = Path::new(folder.trim_start_matches("./"));
    if !folder.as_os_str().is_empty()
        && let Ok(rest) = Path::new(pattern).strip_prefix(folder)
        && !rest.as_os_str().is_empty()
    {
        let error =
            node.invalid("a pattern starts within the folder, so it must not repeat `path`");
        return Err(error.help(format!(
            "write `{}`, or `**/{pattern}` for a subfolder of that name",
            rest.display()
        )));
    }

    if pattern.is_empty() || pattern.starts_with(['/', '.']) || pattern.ends_with('/') {
        let error = node.invalid("this pattern matches no file that a trigger takes");
        return Err(error.help(
            "write a pattern for the paths within the folder, such as `*.pdf` or `**/*.{png,jpg}`",
        ));
    }

    // Scanners and cameras write `SCAN.PDF`.
    let glob = GlobBuilder::new(pattern)
        .case_insensitive(true)
        .literal_separator(true)
        .build();
    match glob {
        Ok(glob) => Ok(glob.compile_matcher()),
        Err(error) => Err(node.invalid(error.to_string())),
    }
}
