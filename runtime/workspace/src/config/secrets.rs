//! Keeps diagnostics from repeating a secret that was written into `stipule.yaml` by mistake.

use stipule_source::yaml::{Node, Read};
use stipule_source::{Diagnostic, Source, Span};

const ADVICE: &str = "do not put the secret itself in this file";
/// A line with one of these keys probably holds a secret.
const SECRET_KEYS: [&str; 7] = [
    "api_key:",
    "api-key:",
    "apikey:",
    "authorization:",
    "token:",
    "password:",
    "secret:",
];
/// These are parts of secrets themselves, so a line with one holds a secret whatever else it has.
const SECRET_MARKS: [&str; 2] = ["whsec_", "hooks.slack.com/"];

/// Reads the value of `key`, which names the environment variable that holds a secret. The error
/// does not show the value, which may be the secret itself.
pub(super) fn read_variable_name(node: &Node, key: &str, example: &str) -> Read<String> {
    let name = node.string()?;
    if is_variable_name(&name) && !looks_like_secret(&name) {
        return Ok(name);
    }

    let message =
        format!("`{key}` must be the name of an environment variable, such as `{example}`");
    Err(misplaced_secret(node, key, &message))
}

/// Returns an error at the value of `key` that does not show the value, which may be a secret.
pub(super) fn misplaced_secret(node: &Node, key: &str, message: &str) -> Diagnostic {
    with_excerpt(node.invalid(message), &format!("{key}: …")).help(ADVICE)
}

fn is_variable_name(text: &str) -> bool {
    let is_allowed = |character: char| character.is_ascii_alphanumeric() || character == '_';
    !text.is_empty() && text.chars().all(is_allowed)
}

/// Some secrets have only letters and digits, but no variable has such a long name with lower case
/// and digits in it.
fn looks_like_secret(text: &str) -> bool {
    text.len() >= 30 && text.contains(char::is_lowercase) && text.contains(char::is_numeric)
}

/// Returns the diagnostic without its excerpt, if the excerpt seems to hold a secret.
pub(super) fn conceal_secrets(mut diagnostic: Diagnostic) -> Diagnostic {
    let is_concealed = diagnostic.help.as_deref() == Some(ADVICE);
    if is_concealed || !touches_line(&diagnostic.span, has_secret) {
        return diagnostic;
    }

    if has_url_with_password(&diagnostic.message) {
        diagnostic.message = "this address must not contain a password".to_owned();
    }

    // A mistake that only shares its line with a secret URL has another cure.
    if has_secret(diagnostic.span.text()) || touches_line(&diagnostic.span, has_secret_key) {
        diagnostic.help = match &diagnostic.help {
            Some(help) => Some(format!("{help}; {ADVICE}")),
            None => Some(ADVICE.to_owned()),
        };
    }
    with_excerpt(diagnostic, "…")
}

/// Returns whether `test` holds for any line that `span` touches.
fn touches_line(span: &Span, test: fn(&str) -> bool) -> bool {
    let line_count = span.text().lines().count().max(1);
    let lines = span.source().text().lines();
    lines.skip(span.line() - 1).take(line_count).any(test)
}

fn has_secret(line: &str) -> bool {
    let has_secret_mark = SECRET_MARKS.iter().any(|mark| line.contains(mark));
    has_url_with_password(line) || has_secret_mark || has_secret_key(line)
}

fn has_secret_key(line: &str) -> bool {
    let lower_case = line.to_lowercase();
    SECRET_KEYS.iter().any(|key| lower_case.contains(key)) && !line.contains("${{")
}

fn has_url_with_password(text: &str) -> bool {
    for after_scheme in text.split("://").skip(1) {
        if let Some((user_info, _)) = after_scheme.split_once('@')
            && user_info.contains(':')
            && !user_info.contains(' ')
        {
            return true;
        }
    }
    false
}

/// Makes the diagnostic show `excerpt` in place of the file's text, at the same line number.
fn with_excerpt(diagnostic: Diagnostic, excerpt: &str) -> Diagnostic {
    let blank_lines = "\n".repeat(diagnostic.span.line() - 1);
    let path = diagnostic.span.source().path();
    let source = Source::new(path, &format!("{blank_lines}{excerpt}"));

    Diagnostic {
        span: source.span(blank_lines.len()..source.text().len()),
        related: Vec::new(),
        ..diagnostic
    }
}
