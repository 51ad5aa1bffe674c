//! Turns an error of the YAML parser into a diagnostic, with a hint for the common causes.

use std::sync::Arc;

use super::spaces;
use crate::json::MAX_DEPTH;
use crate::{Code, Diagnostic, Source, Span};

pub(super) const EXPRESSION_HINT: &str = "an expression is written \"${{ … }}\"";

/// Makes the diagnostic for the parser's `cause`, which it has found at the byte `offset`.
pub(super) fn malformed(source: &Arc<Source>, offset: usize, cause: &str) -> Diagnostic {
    let start = offset.min(source.text().trim_end().len());
    let span = source.span(start..start + 1);

    // The scanner reads brackets ahead, and so meets its own limit before we meet ours.
    if cause.contains("recursion limit") {
        return too_deep(&span);
    }
    if let Some(special_space) = spaces::find_near(source, &span) {
        return special_space;
    }

    let error = Diagnostic::error(Code::Syntax, format!("malformed YAML: {cause}"), &span);
    match hint(&span) {
        Some(hint) => error.help(hint),
        None => error,
    }
}

/// Makes the diagnostic for a list or a map that is nested too deeply.
pub(super) fn too_deep(span: &Span) -> Diagnostic {
    let message = format!("nested deeper than {MAX_DEPTH} levels");
    Diagnostic::error(Code::Limit, message, span)
}

/// Guesses what has caused a syntax error at `span`.
fn hint(span: &Span) -> Option<&'static str> {
    let text = span.source().text();
    if text.trim_start().starts_with("```") {
        return Some("remove the Markdown ``` lines around the YAML");
    }

    let line = span.line_text();
    if line.starts_with('\t') {
        return Some("indent with spaces, not tabs");
    }
    if line.contains("${{") {
        return Some(
            "an expression needs quotes if it is inside `{…}` or `[…]`, or contains `: `; write \
             \"${{ … }}\"",
        );
    }
    if line.contains("${") {
        return Some(EXPRESSION_HINT);
    }

    let mut lines_so_far = text[..span.range().end].lines();
    if lines_so_far.any(|line| line.trim_start().starts_with("//")) {
        return Some("a comment starts with `#`, not `//`");
    }
    None
}
