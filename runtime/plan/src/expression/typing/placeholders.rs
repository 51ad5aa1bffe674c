//! Finding plain text that names a value in another tool's syntax, and so is never filled in.

use stipule_contracts::Placeholder;
use stipule_contracts::types::Variant;
use stipule_source::Code;

use super::TypeEnv;
use super::computed::shapes;
use super::typer::Typer;
use crate::expression::placeholders::{Dialect, locate_within, plain_text, unfilled};
use crate::expression::tree::Expr;

impl Typer<'_> {
    /// Checks a literal, if it is text outside any expression.
    pub(super) fn check_plain_text(&self, expr: &Expr, env: &TypeEnv<'_>) {
        let Some(text) = plain_text(expr, self.source) else {
            return;
        };
        let is_template = self.dialect == Dialect::Template;
        if self.source.span.source().is_stored() || (is_template && self.is_in_raw_block(expr)) {
            return;
        }

        for placeholder in Placeholder::find_all(text) {
            let names = env.visible_names();
            let names_a_value = names.contains(&placeholder.root)
                || placeholder.reads_input()
                || is_input_property(placeholder.root, env);
            if names_a_value {
                let span = locate_within(expr, placeholder.range.clone(), self.source);
                let error = unfilled(&placeholder, &names, self.dialect, &span);
                self.report.add(error);
            }
        }

        let is_whole_text = text.len() == self.source.text.len();
        if !is_template && is_whole_text && is_bare_path(text, env) {
            let message = format!("`{text}` is plain text here, not an expression");
            let help =
                format!("write `${{{{ {text} }}}}`; for literal text, write `${{{{ '{text}' }}}}`");
            let error = self.error(Code::InvalidExpression, message, &expr.range);
            self.report.add(error.help(help));
        }
    }

    /// Says whether the tag just before a text is `{% raw %}`.
    fn is_in_raw_block(&self, expr: &Expr) -> bool {
        let before = self.source.text[..expr.range.start].trim_end();
        let Some(unclosed) = before.strip_suffix("%}") else {
            return false;
        };
        let tag = unclosed.rsplit("{%").next().unwrap_or_default();
        tag.trim_matches(['-', '+']).trim() == "raw"
    }
}

/// Says whether the input declares a property of this name.
fn is_input_property(name: &str, env: &TypeEnv<'_>) -> bool {
    let Some(input) = env.get("input") else {
        return false;
    };
    shapes(&input)
        .iter()
        .filter_map(Variant::as_object)
        .any(|object| object.fields.contains_key(name))
}

/// Says whether a text is only `input.NAME` or `steps.NAME.output`, perhaps with more names after
/// it.
fn is_bare_path(text: &str, env: &TypeEnv<'_>) -> bool {
    let is_path_character = |c: char| c.is_alphanumeric() || c == '_' || c == '.';
    if !text.chars().all(is_path_character) {
        return false;
    }

    let names: Vec<_> = text.split('.').collect();
    match names.as_slice() {
        ["input", name, ..] => is_input_property(name, env),
        ["steps", _, "output", ..] => env.visible_names().contains(&"steps"),
        _ => false,
    }
}
