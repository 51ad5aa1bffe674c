//! Reports the placeholders of shells and other tools, which would be sent as they are written.

use stipule_contracts::Schema;
use stipule_plan::expression::Expression;
use stipule_source::Report;
use stipule_source::yaml::{Kind, Node};

use super::code_words::code_words;

const CREDENTIAL_WORDS: [&str; 4] = ["key", "password", "secret", "token"];

/// The place of a text in a binding. It decides how likely the text's braces and dollars are to be
/// meant for the receiver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    /// The text is in a URL, a query, a header or `auth`.
    Field,
    /// The text is a value of `env`, which may be a program's output format.
    Variable,
    /// The text is a body or a command's word, which may be GraphQL, JSON or a template for the
    /// receiver to fill in.
    Payload,
    /// The text is a word that a shell or another interpreter reads.
    Code,
}

/// A placeholder in another tool's syntax.
struct Placeholder<'a> {
    text: &'a str,
    /// The expression that was probably meant.
    suggestion: String,
}

impl<'a> Placeholder<'a> {
    fn new(text: &'a str, suggestion: impl Into<String>) -> Self {
        Self {
            text,
            suggestion: suggestion.into(),
        }
    }

    fn report_at(&self, node: &Node, report: &Report) {
        let Self { text, suggestion } = self;
        let message = format!("`{text}` is not filled in here; write `${{{{ {suggestion} }}}}`");
        let help = format!("to send it as literal text, write `${{{{ '{text}' }}}}`");
        report.add(node.invalid(message).help(help));
    }
}

/// Reports `${TOKEN}`, `$TOKEN` and `{{ token }}` in a URL, a query, headers or `auth`.
pub(super) fn check_field(node: &Node, report: &Report) {
    Scanner::new(Position::Field, &[]).check(node, report);
}

/// Reports the placeholders in the values of `env`.
pub(super) fn check_env(node: &Node, report: &Report) {
    Scanner::new(Position::Variable, &[]).check(node, report);
}

/// Reports the placeholders in the words of a command.
pub(super) fn check_command(command: &Node, input_schema: Option<&Schema>, report: &Report) {
    let Ok(words) = command.list() else { return };
    let texts: Vec<_> = words
        .iter()
        .map(|word| word.text().unwrap_or_default())
        .collect();
    let arguments = declared_arguments(input_schema);

    for (word, is_code) in words.iter().zip(code_words(&texts)) {
        let position = if is_code {
            Position::Code
        } else {
            Position::Payload
        };
        Scanner::new(position, &arguments).check(word, report);
    }
}

/// Reports what [`check_field`] does not, in an `http` binding: the placeholders of its body, and
/// `{id}` for an argument.
pub(super) fn check_request(http: &Node, input_schema: Option<&Schema>, report: &Report) {
    let arguments = declared_arguments(input_schema);

    if let Some(body) = http.get("body") {
        Scanner::new(Position::Payload, &arguments).check(body, report);
    }
    if let Some(url) = http.get("url") {
        check_url(url, &arguments, report);
    }
    for key in ["query", "headers", "body"] {
        if let Some(value) = http.get(key) {
            check_braced_arguments(value, &arguments, report);
        }
    }
}

/// Reports each text that is nothing but the name of an argument in braces.
fn check_braced_arguments(value: &Node, arguments: &[&str], report: &Report) {
    for node in text_nodes(value) {
        let text = node.text().unwrap_or_default();
        if let Some(rest) = text.strip_prefix('{')
            && let Some(name) = rest.strip_suffix('}')
            && arguments.contains(&name)
            && !is_credential(name)
        {
            Placeholder::new(text, format!("args.{name}")).report_at(node, report);
        }
    }
}

/// Reports `{id}` and `:id`, which API references write for the parts of an address.
pub(super) fn check_url(url: &Node, arguments: &[&str], report: &Report) {
    let Ok(expression) = url.excerpt().and_then(Expression::embedded) else {
        return;
    };
    let scanner = Scanner::new(Position::Field, arguments);

    let mut is_in_query = false;
    for text in expression.literal_parts() {
        let is_already_reported = scanner.find_first(text).is_some();

        for (start, sign) in text.match_indices(['?', '{', ':']) {
            let (before, rest) = text.split_at(start);
            let placeholder = match sign {
                "?" => {
                    is_in_query = true;
                    None
                }
                "{" if is_in_query && !starts_query_value(before) => None,
                "{" => scanner.match_braced_parameter(rest),
                _ if before.ends_with('/') => scanner.match_colon_parameter(rest),
                _ => None,
            };

            if let Some(placeholder) = placeholder
                && !is_already_reported
            {
                placeholder.report_at(url, report);
            }
        }
    }
}

/// Returns whether a plain value follows `before` in a query. Other braces there may be GraphQL or
/// a selection of fields, as in `query={id}` and `fields=posts{id}`.
fn starts_query_value(before: &str) -> bool {
    before.ends_with('=') && !before.ends_with("query=")
}

/// Finds the placeholders in texts at one position.
struct Scanner<'a> {
    position: Position,
    /// The arguments that the capability declares.
    arguments: &'a [&'a str],
}

impl<'a> Scanner<'a> {
    fn new(position: Position, arguments: &'a [&'a str]) -> Self {
        Self {
            position,
            arguments,
        }
    }

    /// Reports the first placeholder in each stretch of literal text under `value`.
    fn check(&self, value: &Node, report: &Report) {
        for node in text_nodes(value) {
            // A malformed expression is reported where the text is read.
            let Ok(expression) = node.excerpt().and_then(Expression::embedded) else {
                continue;
            };
            for text in expression.literal_parts() {
                if let Some(placeholder) = self.find_first(text) {
                    placeholder.report_at(node, report);
                }
            }
        }
    }

    fn find_first<'t>(&self, text: &'t str) -> Option<Placeholder<'t>> {
        text.match_indices(['$', '{'])
            .find_map(|(start, _)| self.match_at(text, start))
    }

    fn match_at<'t>(&self, text: &'t str, start: usize) -> Option<Placeholder<'t>> {
        let (before, rest) = text.split_at(start);

        if let Some(placeholder) = self.match_double_braces(rest) {
            return Some(placeholder);
        }
        if self.position == Position::Code {
            return None;
        }
        self.match_dollar_braces(rest)
            .or_else(|| self.match_single_braces(before, rest))
            .or_else(|| self.match_bare_variable(text, start))
    }

    /// Matches `${NAME}`, also as `${NAME:-default}`, `${env:NAME}` and `${args.name}`.
    fn match_dollar_braces<'t>(&self, rest: &'t str) -> Option<Placeholder<'t>> {
        let (whole, inner) = enclosed(rest, "${", "}")?;
        if has_binding_root(inner) {
            return Some(Placeholder::new(whole, inner));
        }

        let variable = inner.trim_start_matches("env:").trim_start_matches("env.");
        let name = leading_name(variable)?;
        if self.arguments.contains(&name) {
            return Some(Placeholder::new(whole, format!("args.{name}")));
        }

        let has_env_prefix = variable != inner;
        let looks_like_variable = has_env_prefix || is_upper_case(name) || is_credential(name);
        if self.position == Position::Payload && !looks_like_variable {
            return None;
        }
        Some(Placeholder::new(whole, format!("secrets.{name}")))
    }

    /// Matches `{{ args.id }}` and `{{token}}`, but not Go's `{{.Id}}` and `{{end}}`.
    fn match_double_braces<'t>(&self, rest: &'t str) -> Option<Placeholder<'t>> {
        let (whole, inner) = enclosed(rest, "{{", "}}")?;
        if has_binding_root(inner) {
            return Some(Placeholder::new(whole, inner));
        }
        if self.position == Position::Code || inner == "end" {
            return None;
        }
        if let Some(name) = inner.strip_prefix("env.").and_then(leading_name) {
            return Some(Placeholder::new(whole, format!("secrets.{name}")));
        }

        let name = inner.strip_prefix("input.").unwrap_or(inner);
        let is_suspect = self.position == Position::Field
            || self.arguments.contains(&name)
            || is_credential(name);
        if is_suspect && is_name(name) {
            return Some(Placeholder::new(whole, self.suggestion_for(name)));
        }
        None
    }

    /// Matches `{args.id}` and `Bearer {token}`. GraphQL and jq select a field with `{token}`, so
    /// that counts only at [`Position::Field`].
    fn match_single_braces<'t>(&self, before: &str, rest: &'t str) -> Option<Placeholder<'t>> {
        let (whole, inner) = enclosed(rest, "{", "}")?;
        if has_binding_root(inner) && inner.split('.').all(is_name) {
            return Some(Placeholder::new(whole, inner));
        }

        let starts_word = before.is_empty() || before.ends_with([' ', '=', '/']);
        let is_unpadded_name = is_name(inner) && whole.len() == inner.len() + "{}".len();
        if self.position == Position::Field
            && starts_word
            && is_unpadded_name
            && is_credential(inner)
        {
            return Some(Placeholder::new(whole, self.suggestion_for(inner)));
        }
        None
    }

    /// Matches `$NAME`. OData has `$filter` and `$value` in its addresses, so a name in lower case
    /// counts only if it is a credential's.
    fn match_bare_variable<'t>(&self, text: &'t str, start: usize) -> Option<Placeholder<'t>> {
        let (before, rest) = text.split_at(start);
        let name = leading_name(rest.strip_prefix('$')?)?;
        let (whole, after) = rest.split_at("$".len() + name.len());

        let is_placeholder = if self.position == Position::Payload {
            let stands_alone = before.is_empty() && (after.is_empty() || after.starts_with('/'));
            // GraphQL declares its variables, as in `query($TOKEN: String)`.
            let is_declared = text.contains(&format!("{whole}:"));
            is_upper_case(name) && (stands_alone || is_credential(name)) && !is_declared
        } else {
            let starts_word = !before.ends_with(char::is_alphanumeric);
            let is_parameter_name = after.starts_with('=');
            (is_upper_case(name) && starts_word) || (is_credential(name) && !is_parameter_name)
        };
        if !is_placeholder {
            return None;
        }
        Some(Placeholder::new(whole, format!("secrets.{name}")))
    }

    /// Matches `{id}` in a URL.
    fn match_braced_parameter<'t>(&self, rest: &'t str) -> Option<Placeholder<'t>> {
        let (name, _) = rest.strip_prefix('{')?.split_once('}')?;
        if !is_name(name) {
            return None;
        }
        let whole = &rest[..name.len() + "{}".len()];
        Some(Placeholder::new(whole, self.suggestion_for(name)))
    }

    /// Matches `:id` in a URL, if the capability has such an argument.
    fn match_colon_parameter<'t>(&self, rest: &'t str) -> Option<Placeholder<'t>> {
        let name = leading_name(rest.strip_prefix(':')?)?;
        if !self.arguments.contains(&name) {
            return None;
        }
        let whole = &rest[..":".len() + name.len()];
        Some(Placeholder::new(whole, self.suggestion_for(name)))
    }

    /// Returns the expression that a placeholder with this name probably stands for.
    fn suggestion_for(&self, name: &str) -> String {
        if !self.arguments.contains(&name) && (is_credential(name) || is_upper_case(name)) {
            format!("secrets.{}", name.to_ascii_uppercase())
        } else {
            format!("args.{name}")
        }
    }
}

/// Returns every text under a node, at any depth.
fn text_nodes(node: &Node) -> Vec<&Node> {
    match &node.kind {
        Kind::Text(_) => vec![node],
        Kind::List(items) => items.iter().flat_map(text_nodes).collect(),
        Kind::Map(map) => map
            .values()
            .flat_map(|entry| text_nodes(&entry.value))
            .collect(),
        Kind::Literal { .. } => Vec::new(),
    }
}

/// Returns the properties that a schema declares, itself or through a `$ref`.
fn declared_arguments(input_schema: Option<&Schema>) -> Vec<&str> {
    let Some(schema) = input_schema else {
        return Vec::new();
    };
    let root = schema.root();

    let mut names: Vec<_> = root.declared().collect();
    if let Some(target) = root.target() {
        names.extend(target.declared());
    }
    names
}

/// If `text` starts with `open`, returns its start through `close`, and the trimmed text between
/// the two.
fn enclosed<'t>(text: &'t str, open: &str, close: &str) -> Option<(&'t str, &'t str)> {
    let (inner, after) = text.strip_prefix(open)?.split_once(close)?;
    let whole = &text[..text.len() - after.len()];
    Some((whole, inner.trim()))
}

fn is_upper_case(name: &str) -> bool {
    name.len() > 1 && !name.contains(char::is_lowercase)
}

fn is_credential(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    CREDENTIAL_WORDS.iter().any(|word| name.ends_with(word))
}

/// Returns whether an expression starts with one of the names that a binding can read.
fn has_binding_root(expression: &str) -> bool {
    ["args.", "secrets.", "vars."]
        .iter()
        .any(|root| expression.starts_with(root))
}

fn is_name(text: &str) -> bool {
    leading_name(text) == Some(text)
}

/// Returns the identifier that `text` starts with.
fn leading_name(text: &str) -> Option<&str> {
    let end = text
        .find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .unwrap_or(text.len());
    let name = &text[..end];

    if name.is_empty() || name.starts_with(|first: char| first.is_ascii_digit()) {
        return None;
    }
    Some(name)
}
