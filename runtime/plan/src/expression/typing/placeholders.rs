//! Plain text that names a value in another tool's syntax, and so would never be filled in.

use serde_json::Value;
use stipule_contracts::types::Variant;
use stipule_contracts::{Code, Placeholder};

use super::access::shapes;
use super::{Names, Typer};
use crate::expression::placeholders::unfilled;
use crate::expression::tree::Expr;

impl Typer<'_> {
    pub(super) fn check_plain_text(&self, value: &Value, expr: &Expr, names: &Names<'_>) {
        // A string inside an expression has quotes around it, and is the way to write such
        // characters.
        let Some(text) = value.as_str() else { return };
        if self.source.text.get(expr.range.clone()) != Some(text)
            || self.source.span.source().is_stored()
        {
            return;
        }
        if self.is_template && self.is_in_raw_block(expr) {
            return;
        }

        for placeholder in Placeholder::all_in(text) {
            let visible = names.visible();
            if !visible.contains(&placeholder.root)
                && !placeholder.reads_input()
                && !is_input(placeholder.root, names)
            {
                continue;
            }

            let start = expr.range.start;
            let span = self
                .source
                .locate(start + placeholder.range.start..start + placeholder.range.end);
            self.report
                .add(unfilled(&placeholder, &visible, self.is_template, &span));
        }

        if !self.is_template && text.len() == self.source.text.len() && is_bare_path(text, names) {
            let message = format!("`{text}` is plain text here, not the value that it names");
            let help = format!(
                "write `${{{{ {text} }}}}`; if you mean these characters, write `${{{{ '{text}' }}}}`"
            );
            self.report.add(
                self.diagnostic(Code::InvalidExpression, message, &expr.range)
                    .help(help),
            );
        }
    }

    fn is_in_raw_block(&self, expr: &Expr) -> bool {
        let tag = self.source.text[..expr.range.start]
            .trim_end()
            .strip_suffix("%}")
            .unwrap_or_default();
        let keyword = tag.rsplit("{%").next().unwrap_or_default();
        keyword.trim_matches(['-', '+']).trim() == "raw"
    }
}

/// Returns whether the input declares a property of this name.
fn is_input(name: &str, names: &Names<'_>) -> bool {
    let Some(input) = names.get("input") else {
        return false;
    };
    shapes(&input)
        .iter()
        .filter_map(Variant::as_object)
        .any(|object| object.fields.contains_key(name))
}

/// Returns whether a text is only `input.NAME` or `steps.NAME.output`, perhaps with more names
/// after it.
fn is_bare_path(text: &str, names: &Names<'_>) -> bool {
    if !text
        .chars()
        .all(|c| c.is_alphanumeric() || c == '_' || c == '.')
    {
        return false;
    }
    match text.split('.').collect::<Vec<_>>()[..] {
        ["input", name, ..] => is_input(name, names),
        ["steps", _, "output", ..] => names.visible().contains(&"steps"),
        _ => false,
    }
}
