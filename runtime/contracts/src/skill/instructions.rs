//! Instructions are the same for every input, so a placeholder in them would reach the model as it
//! is written.

use std::ops::Range;
use std::sync::Arc;

use crate::schema::Place;
use crate::{Code, Diagnostic, Placeholder, Schema, Source};

pub(super) fn unfilled_placeholders(
    source: &Arc<Source>,
    input: Option<&Schema>,
) -> Vec<Diagnostic> {
    let places = input
        .map(|schema| Place::reachable(&[schema.root()], Place::in_place))
        .unwrap_or_default();
    let fields: Vec<_> = places.iter().flat_map(Place::declared).collect();

    let mut found = Vec::new();
    for Passage { range, is_fenced } in passages(source.text()) {
        let passage = source.span(range);
        for placeholder in Placeholder::all_in(passage.text()) {
            let has_member = placeholder.expression.len() > placeholder.root.len();
            let reads_context = placeholder.root == "context" && has_member;
            let is_ours =
                placeholder.reads_input() || reads_context || fields.contains(&placeholder.root);

            // Braces around any other name may be meant as they are, as in instructions about a
            // template language.
            if !is_ours {
                continue;
            }

            // A block of code may show any syntax, but it is also where people put the text to work
            // on.
            if is_fenced && !placeholder.is_mustache && placeholder.text != passage.text().trim() {
                continue;
            }

            let message = format!(
                "instructions are not a template, so `{}` is never filled in",
                placeholder.text
            );
            let meant = placeholder.meant(if reads_context { &["context"] } else { &[] });
            let help = format!(
                "leave it out, since the model gets the input after the instructions, or write `{{{{ {meant} }}}}` in a file that \
                 `prompt` names in skill.yaml; if you mean these characters, put them between backticks"
            );
            found.push(
                Diagnostic::error(
                    Code::InvalidExpression,
                    message,
                    &passage.part(placeholder.range),
                )
                .help(help),
            );
        }
    }
    found
}

/// A part of one line of Markdown that is not inline code.
struct Passage {
    range: Range<usize>,
    is_fenced: bool,
}

fn passages(text: &str) -> Vec<Passage> {
    let mut passages = Vec::new();
    let mut is_fenced = false;
    let mut offset = 0;

    for line in text.split_inclusive('\n') {
        let start = line.trim_start();
        if (start.starts_with("```") && !start.trim_start_matches('`').contains('`'))
            || start.starts_with("~~~")
        {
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
