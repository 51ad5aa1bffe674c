//! Checks a SKILL.md against the Agent Skills specification, which other tools may enforce.

use std::path::Path;
use std::sync::Arc;

use stipule_source::{Code, Diagnostic, Files, Source, Span, suggest};

use super::file::folder_name;
use crate::frontmatter::{Document, Problem};

const KNOWN_KEYS: &[&str] = &[
    "name",
    "description",
    "license",
    "compatibility",
    "metadata",
    "allowed-tools",
];
const REQUIRED_KEYS: [&str; 2] = ["name", "description"];
/// The values of these keys may have at most so many characters.
const MAX_LENGTHS: [(&str, usize); 3] =
    [("name", 64), ("description", 1024), ("compatibility", 500)];

/// Returns every way in which a SKILL.md departs from the specification.
pub fn lint(files: &Files, path: &Path) -> Vec<Diagnostic> {
    let source = match files.open_found(path) {
        Ok(source) => source,
        Err(error) => return vec![error],
    };
    let document = Document::parse(&source);
    let mut linter = Linter {
        source: &source,
        document: &document,
        diagnostics: Vec::new(),
    };

    match &document.problem {
        Some(Problem::Missing) => {
            let message = "the file has no frontmatter with a `name` and a `description`";
            return vec![Diagnostic::error(
                Code::MissingKey,
                message,
                &linter.line(1),
            )];
        }
        Some(Problem::Unclosed) => {
            let message = "the frontmatter has no closing `---` line";
            return vec![Diagnostic::error(Code::Syntax, message, &linter.line(1))];
        }
        Some(Problem::InvalidYaml(error)) => {
            let help =
                "put a value in quotes if it contains `: ` or starts with a special character";
            linter.diagnostics.push(Diagnostic::clone(error).help(help));
        }
        None => {}
    }

    let absolute_path = std::path::absolute(files.root().join(path)).unwrap_or_default();
    linter.check_lengths();
    linter.check_name(&folder_name(&absolute_path));
    linter.check_unknown_keys();
    linter.diagnostics
}

struct Linter<'a> {
    source: &'a Arc<Source>,
    document: &'a Document<'a>,
    diagnostics: Vec<Diagnostic>,
}

impl Linter<'_> {
    /// Reports values that are too long, and required ones that are missing or empty.
    fn check_lengths(&mut self) {
        for (key, max_length) in MAX_LENGTHS {
            let Some(text) = self.document.text(key) else {
                if REQUIRED_KEYS.contains(&key) {
                    self.add_error(
                        Code::MissingKey,
                        key,
                        format!("the frontmatter needs a `{key}`"),
                    );
                }
                continue;
            };

            let length = text.chars().count();
            if length > max_length {
                let message =
                    format!("the `{key}` has {length} characters, but the maximum is {max_length}");
                self.add_error(Code::Limit, key, message);
            }
        }
    }

    fn check_name(&mut self, folder: &str) {
        let Some(name) = self.document.text("name") else {
            return;
        };

        if !name.split('-').all(is_lower_case_word) {
            let message = format!(
                "the name `{name}` must use only lower-case letters and digits, with single \
                 hyphens between them"
            );
            self.add_error(Code::InvalidValue, "name", message);
        }
        if name != folder {
            let message =
                format!("the name `{name}` does not match the name of its folder, `{folder}`");
            self.add_error(Code::InvalidValue, "name", message);
        }
    }

    fn check_unknown_keys(&mut self) {
        for (key, line_number) in self.document.keys() {
            if KNOWN_KEYS.contains(&key) {
                continue;
            }

            let message = format!("the Agent Skills format has no key `{key}`");
            let help = match suggest::closest(key, KNOWN_KEYS) {
                Some(closest) => format!("did you mean `{closest}`?"),
                None => {
                    "move it under `metadata`, because strict tools reject unknown keys".to_owned()
                }
            };
            let error = Diagnostic::error(Code::UnknownKey, message, &self.line(line_number));
            self.diagnostics.push(error.into_warning().help(help));
        }
    }

    /// Reports an error on the line of `key`, or on the first line if the key is missing.
    fn add_error(&mut self, code: Code, key: &str, message: String) {
        let line = self.line(self.document.line_number(key).unwrap_or(1));
        let error = Diagnostic::error(code, message, &line);
        self.diagnostics.push(error);
    }

    fn line(&self, number: usize) -> Span {
        line_span(self.source, number)
    }
}

/// Returns the place of a line. The first has the number 1.
pub(super) fn line_span(source: &Arc<Source>, number: usize) -> Span {
    let text = source.text();
    let lines_above = text.split_inclusive('\n').take(number - 1);
    let start = lines_above.map(str::len).sum();
    source.span(start..text.len()).first_line()
}

fn is_lower_case_word(word: &str) -> bool {
    let is_allowed = |character: char| character.is_alphanumeric() && !character.is_uppercase();
    !word.is_empty() && word.chars().all(is_allowed)
}
