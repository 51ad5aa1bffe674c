//! Matches the paths of skills against the plain lines of `.autotrigger`.
//!
//! Those lines are read as one gitignore file, in which "ignored" means resident.

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::paths::prefixes;

/// A line of `.autotrigger` that is neither blank nor a comment.
pub(super) struct Line<'a> {
    /// The line's number, from 1.
    pub number: usize,
    /// The trimmed text.
    pub text: &'a str,
    /// The reason why the line cannot be used.
    pub error: Option<String>,
}

/// The rules of an `.autotrigger` file.
pub(super) struct Rules<'a> {
    /// Every line, including the `@` lines, which are not rules.
    pub lines: Vec<Line<'a>>,
    matcher: Gitignore,
}

impl<'a> Rules<'a> {
    /// Parses a file. A line with an error matches nothing.
    pub(super) fn parse(file: &'a str) -> Self {
        let mut builder = GitignoreBuilder::new("");
        _ = builder.case_insensitive(true);
        builder.allow_unclosed_class(false);

        let mut lines = Vec::new();
        for (index, text) in file.lines().map(str::trim).enumerate() {
            if text.is_empty() || text.starts_with('#') {
                continue;
            }
            lines.push(Line {
                number: index + 1,
                text,
                error: add_rule(&mut builder, text).err(),
            });
        }

        let matcher = builder.build().unwrap_or_else(|_| Gitignore::empty());
        Self { lines, matcher }
    }

    /// Returns whether the skill at `path` is resident.
    pub(super) fn includes(&self, path: &str) -> bool {
        self.including_rule(path).is_some()
    }

    /// Returns the rule that makes the skill at `path` resident. As in git, once a folder is
    /// included, nothing under it can be left out.
    pub(super) fn including_rule(&self, path: &str) -> Option<&str> {
        prefixes(path)
            .into_iter()
            .find_map(|folder| self.direct_rule(folder))
    }

    /// Returns the rule that includes this very folder, whatever holds for those above it.
    pub(super) fn direct_rule(&self, folder: &str) -> Option<&str> {
        let is_folder = true;
        match self.matcher.matched(folder, is_folder) {
            Match::Ignore(rule) => Some(rule.original()),
            Match::Whitelist(_) | Match::None => None,
        }
    }
}

fn add_rule(builder: &mut GitignoreBuilder, line: &str) -> Result<(), String> {
    if line.contains(char::REPLACEMENT_CHARACTER) {
        return Err("it is not UTF-8 text".to_owned());
    }
    if !line.starts_with('@') {
        builder
            .add_line(None, line)
            .map_err(|error| error.to_string())?;
    }
    Ok(())
}

/// Escapes a path, so that as a rule it has no wildcards or other special meaning.
pub(super) fn escape(path: &str) -> String {
    let mut escaped = String::new();
    if path.starts_with(['#', '!', '@']) {
        escaped.push('\\');
    }
    for character in path.chars() {
        if "*?[]{}\\".contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
