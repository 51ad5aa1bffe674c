//! Refusing placeholders in another tool's syntax, where their form alone gives them away.
//!
//! `typing::placeholders` finds the others by the names that they use.

use std::ops::Range;

use stipule_contracts::Placeholder;
use stipule_source::yaml::{Node, Read};
use stipule_source::{Code, Diagnostic, Excerpt, Span};

use super::Expression;
use super::tree::Expr;

const WORKFLOW_NAMES: &[&str] = &["input", "steps", "item", "index", "previous"];
const JINJA_STATEMENTS: &[&str] = &["if", "for", "set"];

/// How an expression is marked in a text.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Dialect {
    /// It is written `${{ … }}`.
    Workflow,
    /// It is written `{{ … }}`.
    Template,
}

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
        for part in self.root.text_parts() {
            let Some(text) = plain_text(part, &self.source) else {
                continue;
            };
            let locate = |range| locate_within(part, range, &self.source);

            if let Some(opening) = find_jinja_statement(text) {
                let message = "this text is not a Jinja template, so `{% … %}` does nothing";
                let help = "write `${{ a if test else b }}` or `${{ list | join(', ') }}`, or use \
                            a skill with a `prompt`; for literal text, write `${{ '{%' }}`";
                let error = Diagnostic::error(Code::InvalidExpression, message, &locate(opening));
                return Err(error.help(help));
            }

            let mustache = Placeholder::find_all(text).find(|placeholder| placeholder.is_mustache);
            if let Some(placeholder) = mustache {
                let span = locate(placeholder.range.clone());
                return Err(unfilled(
                    &placeholder,
                    WORKFLOW_NAMES,
                    Dialect::Workflow,
                    &span,
                ));
            }
        }
        Ok(())
    }
}

/// Returns the text of a literal that stands outside any expression.
///
/// A string inside an expression has quotes around it, and is the way to write such characters.
pub(super) fn plain_text<'a>(expr: &'a Expr, source: &Excerpt) -> Option<&'a str> {
    let text = expr.as_str()?;
    let is_unquoted = source.text.get(expr.range.clone()) == Some(text);
    is_unquoted.then_some(text)
}

/// Returns the place of a range that is counted from the start of a node.
pub(super) fn locate_within(expr: &Expr, range: Range<usize>, source: &Excerpt) -> Span {
    let offset = expr.range.start;
    source.locate(offset + range.start..offset + range.end)
}

/// Returns the range of the first `{%` that opens a Jinja statement.
fn find_jinja_statement(text: &str) -> Option<Range<usize>> {
    for (start, opening) in text.match_indices("{%") {
        let end = start + opening.len();
        let tag = text[end..].trim_start_matches(['-', ' ']);
        let keyword = tag.split(' ').next().unwrap_or_default();
        if JINJA_STATEMENTS.contains(&keyword) {
            return Some(start..end);
        }
    }
    None
}

/// Refuses `{input.name}` without quotes, which YAML reads as a map with one key and no value.
pub(super) fn check_map(node: &Node) -> Read<()> {
    let has_one_empty_entry = node
        .map()
        .is_ok_and(|map| map.len() == 1 && map[0].value.is_null());
    if has_one_empty_entry
        && let Some(placeholder) = Placeholder::find_all(node.span.text()).next()
        && placeholder.text == node.span.text()
    {
        return Err(unfilled(
            &placeholder,
            WORKFLOW_NAMES,
            Dialect::Workflow,
            &node.span,
        ));
    }
    Ok(())
}

/// Returns the error for a placeholder. `names` are those that an expression could read there.
pub(super) fn unfilled(
    placeholder: &Placeholder<'_>,
    names: &[&str],
    dialect: Dialect,
    span: &Span,
) -> Diagnostic {
    let open = match dialect {
        Dialect::Workflow => "${{",
        Dialect::Template => "{{",
    };
    let message = format!(
        "`{}` is not an expression, so it is never filled in",
        placeholder.text
    );
    let help = format!(
        "write `{open} {} }}}}`; for literal text, write `{open} {} }}}}`",
        placeholder.intended_expression(names),
        placeholder.quoted()
    );
    Diagnostic::error(Code::InvalidExpression, message, span).help(help)
}
