//! Examines the Markdown of a skill's instructions.

use std::ops::Range;
use std::sync::Arc;

use stipule_source::{Code, Diagnostic, Source, Span};

use crate::schema::Place;
use crate::{Placeholder, Schema};

/// Returns an error for each placeholder that names the skill's input or context.
///
/// Instructions are the same for every input, so a placeholder in them would reach the model as it
/// is written.
pub(super) fn unfilled_placeholders(
    source: &Arc<Source>,
    input_schema: Option<&Schema>,
) -> Vec<Diagnostic> {
    let input_fields = input_schema.map(field_names).unwrap_or_default();

    let mut errors = Vec::new();
    for passage in passages(source.text()) {
        let span = source.span(passage.range);
        for placeholder in Placeholder::find_all(span.text()) {
            // Braces around any other name may be meant as they are, as in instructions about a
            // template language.
            let names_our_data = placeholder.reads_input()
                || reads_context(&placeholder)
                || input_fields.contains(&placeholder.root);
            if !names_our_data {
                continue;
            }

            // A block of code may show any syntax, but it is also where people put the text to work
            // on.
            let fills_the_line = placeholder.text == span.text().trim();
            if passage.is_fenced && !placeholder.is_mustache && !fills_the_line {
                continue;
            }

            errors.push(unfilled_error(&placeholder, &span));
        }
    }
    errors
}

/// Returns the properties that any branch of a schema declares at its top.
fn field_names(schema: &Schema) -> Vec<&str> {
    let places = Place::reachable(&[schema.root()], Place::in_place);
    places.iter().flat_map(Place::declared).collect()
}

fn reads_context(placeholder: &Placeholder<'_>) -> bool {
    let has_member = placeholder.expression.len() > placeholder.root.len();
    placeholder.root == "context" && has_member
}

fn unfilled_error(placeholder: &Placeholder<'_>, passage: &Span) -> Diagnostic {
    let expression = if reads_context(placeholder) {
        placeholder.expression.to_owned()
    } else {
        placeholder.intended_expression(&[])
    };

    let message = format!(
        "instructions are not a template, so `{}` is never filled in",
        placeholder.text
    );
    let help = format!(
        "remove it, because the model receives the input after the instructions, or write `{{{{ \
         {expression} }}}}` in a template file and set `prompt` in skill.yaml to that file; for \
         literal text, put it between backticks"
    );
    let span = passage.part(placeholder.range.clone());
    Diagnostic::error(Code::InvalidExpression, message, &span).help(help)
}

/// A part of one line of Markdown that is not inline code.
struct Passage {
    range: Range<usize>,
    /// Whether the line is in a fenced block of code.
    is_fenced: bool,
}

fn passages(text: &str) -> Vec<Passage> {
    let mut passages = Vec::new();
    let mut is_fenced = false;
    let mut offset = 0;

    for line in text.split_inclusive('\n') {
        if is_fence(line) {
            is_fenced = !is_fenced;
        }

        for (index, part) in line.split_inclusive('`').enumerate() {
            let is_inline_code = index % 2 == 1 && part.ends_with('`');
            if !is_inline_code {
                passages.push(Passage {
                    range: offset..offset + part.len(),
                    is_fenced,
                });
            }
            offset += part.len();
        }
    }
    passages
}

/// Returns whether a line opens or closes a block of code.
fn is_fence(line: &str) -> bool {
    let line = line.trim_start();
    let has_later_backtick = line.trim_start_matches('`').contains('`');
    (line.starts_with("```") && !has_later_backtick) || line.starts_with("~~~")
}

/// Returns what follows the front matter of a text, or all of it if it has none.
pub(super) fn without_frontmatter(text: &str) -> &str {
    let is_delimiter = |line: &str| line.trim_end() == "---";
    let trimmed = text.trim_start();
    let mut lines = trimmed.split_inclusive('\n');

    let mut offset = match lines.next() {
        Some(first) if is_delimiter(first) => first.len(),
        _ => return text,
    };
    for line in lines {
        offset += line.len();
        if is_delimiter(line) {
            return &trimmed[offset..];
        }
    }
    text
}
