//! Catching the placeholders of shells and other tools, which would be sent as they are written.

use stipule_contracts::Report;
use stipule_contracts::yaml::{Kind, Node};
use stipule_plan::expression::Expression;

const CREDENTIAL_WORDS: [&str; 4] = ["key", "password", "secret", "token"];

struct Placeholder<'a> {
    written: &'a str,
    /// The expression that was meant.
    meant: String,
}

/// Reports `${TOKEN}`, `$TOKEN` and `{{ secrets.TOKEN }}` in each text of a node.
pub(super) fn check(node: &Node, report: &Report) {
    match &node.kind {
        Kind::Text(_) => check_text(node, report),
        Kind::List(items) => {
            for item in items {
                check(item, report);
            }
        }
        Kind::Map(map) => {
            for entry in map.values() {
                check(&entry.value, report);
            }
        }
        Kind::Literal { .. } => {}
    }
}

fn check_text(node: &Node, report: &Report) {
    // A malformed expression is reported where the text is read.
    let Ok(expression) = node.excerpt().and_then(Expression::embedded) else { return };

    for Placeholder { written, meant } in expression.own_text().into_iter().filter_map(first_placeholder) {
        let error = node.invalid(format!("`{written}` is not filled in here; write `${{{{ {meant} }}}}`"));
        report.add(error.help(format!("to send those very characters, write `${{{{ '{written}' }}}}`")));
    }
}

fn first_placeholder(text: &str) -> Option<Placeholder<'_>> {
    for (start, _) in text.match_indices(['$', '{']) {
        let (before, rest) = text.split_at(start);
        let found = in_braces(rest).or_else(|| in_double_braces(rest)).or_else(|| bare_variable(before, rest));
        if found.is_some() {
            return found;
        }
    }
    None
}

/// Finds `${NAME}`, also as `${NAME:-default}`, `${env:NAME}` and `${args.name}`.
fn in_braces(text: &str) -> Option<Placeholder<'_>> {
    let (inner, after) = text.strip_prefix("${")?.split_once('}')?;
    let written = &text[..text.len() - after.len()];

    let inner = inner.trim();
    if is_of_binding(inner) {
        return Some(Placeholder { written, meant: inner.to_owned() });
    }
    let name = leading_name(inner.trim_start_matches("env:").trim_start_matches("env."))?;
    Some(Placeholder { written, meant: format!("secrets.{name}") })
}

fn in_double_braces(text: &str) -> Option<Placeholder<'_>> {
    let (inner, after) = text.strip_prefix("{{")?.split_once("}}")?;
    if !is_of_binding(inner.trim()) {
        return None;
    }
    Some(Placeholder { written: &text[..text.len() - after.len()], meant: inner.trim().to_owned() })
}

/// Finds `$NAME`. OData has `$filter` and `$value` in its addresses, so a name in lower case counts only as a credential.
fn bare_variable<'a>(before: &str, text: &'a str) -> Option<Placeholder<'a>> {
    let name = leading_name(text.strip_prefix('$')?)?;

    let is_upper_case = name.len() > 1 && !name.contains(char::is_lowercase);
    let starts_word = !before.ends_with(char::is_alphanumeric);
    let is_credential = CREDENTIAL_WORDS.iter().any(|word| name.to_ascii_lowercase().ends_with(word));
    let is_parameter_name = text[1 + name.len()..].starts_with('=');

    if (is_upper_case && starts_word) || (is_credential && !is_parameter_name) {
        Some(Placeholder { written: &text[..=name.len()], meant: format!("secrets.{name}") })
    } else {
        None
    }
}

fn is_of_binding(expression: &str) -> bool {
    ["args.", "secrets.", "vars."].iter().any(|root| expression.starts_with(root))
}

fn leading_name(text: &str) -> Option<&str> {
    let name = text.split(|character: char| !character.is_ascii_alphanumeric() && character != '_').next()?;
    name.starts_with(|first: char| !first.is_ascii_digit()).then_some(name)
}
