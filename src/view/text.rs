//! Makes untrusted text safe to print.

use stipule_source::json;

const MAX_BRIEF_CHARS: usize = 300;

/// Escapes control characters, so that text from a model, a server or an input cannot steer the
/// terminal. Newlines and tabs are kept.
pub(crate) fn escape_controls(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() && !matches!(character, '\n' | '\t') {
            escaped.extend(character.escape_default());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Escapes text as [`inert`] does, and shortens it to one line of limited length.
pub(crate) fn brief_text(text: &str) -> String {
    escape_controls(&json::shorten(text, MAX_BRIEF_CHARS)).replace('\n', "\\n")
}

/// Quotes a word if a shell would otherwise split or expand it.
pub(crate) fn shell_quote(word: &str) -> String {
    let is_safe = |character: char| character.is_alphanumeric() || "/._-".contains(character);
    if word.chars().all(is_safe) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}
