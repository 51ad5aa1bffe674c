//! Refusing placeholders in another tool's syntax, where their form alone gives them away.
//!
//! `typing::placeholders` finds the others by the names that they use.

use stipule_contracts::yaml::{Node, Read};
use stipule_contracts::{Code, Diagnostic, Placeholder, Span};

use super::Expression;
use super::tree::Kind;

const WORKFLOW_NAMES: &[&str] = &["input", "steps", "item", "index", "previous"];
const JINJA_STATEMENTS: &[&str] = &["if", "for", "set"];

impl Expression {
    /// Reads sentences for a model or a person, in which double braces are almost never meant as
    /// they stand.
    pub(crate) fn prose(node: &Node) -> Read<Self> {
        node.check_prose()?;
        let expression = Self::embedded(node.excerpt()?)?;
        if !node.span.source().is_stored() {
            expression.refuse_jinja()?;
        }
        Ok(expression)
    }

    fn refuse_jinja(&self) -> Read<()> {
        let parts = if let Kind::Text(parts) = &self.root.kind {
            parts.as_slice()
        } else {
            std::slice::from_ref(&self.root)
        };

        for part in parts {
            // A string inside an expression has quotes around it.
            let Some(text) = part.as_str() else { continue };
            if self.source.text.get(part.range.clone()) != Some(text) {
                continue;
            }
            let locate = |start: usize, end: usize| {
                self.source
                    .locate(part.range.start + start..part.range.start + end)
            };

            for (offset, opening) in text.match_indices("{%") {
                let keyword = text[offset + opening.len()..]
                    .trim_start_matches(['-', ' '])
                    .split(' ')
                    .next();
                if keyword.is_some_and(|keyword| JINJA_STATEMENTS.contains(&keyword)) {
                    let span = locate(offset, offset + opening.len());
                    let message = "this text is not a Jinja template, so `{% … %}` does nothing";
                    return Err(Diagnostic::error(Code::InvalidExpression, message, &span).help(
                        "write `${{ a if test else b }}` or `${{ list | join(', ') }}`, or use a skill with a `prompt`; \
                         if you mean these characters, write `${{ '{%' }}`",
                    ));
                }
            }

            if let Some(placeholder) =
                Placeholder::all_in(text).find(|placeholder| placeholder.is_mustache)
            {
                let span = locate(placeholder.range.start, placeholder.range.end);
                return Err(unfilled(&placeholder, WORKFLOW_NAMES, false, &span));
            }
        }
        Ok(())
    }
}

/// Refuses `{input.name}` without quotes, which YAML reads as a map with one key and no value.
pub(super) fn check_map(node: &Node) -> Read<()> {
    let has_one_empty_entry = node
        .map()
        .is_ok_and(|map| map.len() == 1 && map[0].value.is_null());
    if has_one_empty_entry
        && let Some(placeholder) = Placeholder::all_in(node.span.text()).next()
        && placeholder.text == node.span.text()
    {
        return Err(unfilled(&placeholder, WORKFLOW_NAMES, false, &node.span));
    }
    Ok(())
}

pub(super) fn unfilled(
    placeholder: &Placeholder<'_>,
    names: &[&str],
    is_template: bool,
    span: &Span,
) -> Diagnostic {
    let open = if is_template { "{{" } else { "${{" };
    let message = format!(
        "`{}` is not an expression, so it is never filled in",
        placeholder.text
    );
    let help = format!(
        "write `{open} {} }}}}`; if you mean these characters, write `{open} {} }}}}`",
        placeholder.meant(names),
        placeholder.quoted()
    );
    Diagnostic::error(Code::InvalidExpression, message, span).help(help)
}
