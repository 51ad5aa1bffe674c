//! Catching the placeholders of shells and other tools, which would be sent as they are written.

use stipule_contracts::yaml::{Kind, Node};
use stipule_contracts::{Report, Schema};
use stipule_plan::expression::Expression;

use super::code_words::code_words;

const CREDENTIAL_WORDS: [&str; 4] = ["key", "password", "secret", "token"];

/// Where a text stands. That decides how likely its braces and dollars are to be meant for the
/// receiver.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Site {
    /// A URL, a query, a header or `auth`.
    Field,
    /// A value of `env`, which may be a program's output format.
    Variable,
    /// A body or a command's word, which may be GraphQL, JSON or a template for the receiver to
    /// fill in.
    Payload,
    /// A word that a shell or another interpreter reads.
    Code,
}

struct Placeholder<'a> {
    written: &'a str,
    /// The expression that was meant.
    meant: String,
}

struct Search<'a> {
    site: Site,
    /// The arguments that the capability declares.
    arguments: &'a [&'a str],
}

/// Reports `${TOKEN}`, `$TOKEN` and `{{ token }}` in a URL, a query, headers or `auth`.
pub(super) fn check(node: &Node, report: &Report) {
    Search {
        site: Site::Field,
        arguments: &[],
    }
    .check(node, report);
}

pub(super) fn check_env(node: &Node, report: &Report) {
    Search {
        site: Site::Variable,
        arguments: &[],
    }
    .check(node, report);
}

pub(super) fn check_command(command: &Node, input: Option<&Schema>, report: &Report) {
    let Ok(words) = command.list() else { return };
    let texts: Vec<_> = words
        .iter()
        .map(|word| word.text().unwrap_or_default())
        .collect();
    let arguments = declared(input);

    for (word, is_code) in words.iter().zip(code_words(&texts)) {
        let site = if is_code { Site::Code } else { Site::Payload };
        Search {
            site,
            arguments: &arguments,
        }
        .check(word, report);
    }
}

/// Reports what [`check`] does not, in an `http` binding: the placeholders of its body, and `{id}`
/// for an argument.
pub(super) fn check_request(http: &Node, input: Option<&Schema>, report: &Report) {
    let arguments = declared(input);
    if let Some(body) = http.get("body") {
        Search {
            site: Site::Payload,
            arguments: &arguments,
        }
        .check(body, report);
    }
    if let Some(url) = http.get("url") {
        check_url(url, &arguments, report);
    }

    for node in ["query", "headers", "body"]
        .iter()
        .filter_map(|key| http.get(key))
        .flat_map(texts)
    {
        let written = node.text().unwrap_or_default();
        if let Some(name) = written
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'))
            && arguments.contains(&name)
            && !is_credential(name)
        {
            complain(
                node,
                &Placeholder {
                    written,
                    meant: format!("args.{name}"),
                },
                report,
            );
        }
    }
}

/// Reports `{id}` and `:id`, which API references write for the parts of an address.
pub(super) fn check_url(url: &Node, arguments: &[&str], report: &Report) {
    let Ok(expression) = url.excerpt().and_then(Expression::embedded) else {
        return;
    };
    let search = Search {
        site: Site::Field,
        arguments,
    };

    let mut is_in_query = false;
    for text in expression.own_text() {
        let is_reported = search.first_in(text).is_some();
        for (start, sign) in text.match_indices(['?', '{', ':']) {
            is_in_query |= sign == "?";
            let (before, rest) = text.split_at(start);
            let Some(name) = leading_name(&rest[1..]) else {
                continue;
            };

            // A query may hold GraphQL or a selection of fields, as in `query={id}` and
            // `fields=posts{id}`.
            let is_value = before.ends_with('=') && !before.ends_with("query=");
            let written = if sign == "{"
                && rest[1 + name.len()..].starts_with('}')
                && (!is_in_query || is_value)
            {
                &rest[..name.len() + 2]
            } else if sign == ":" && before.ends_with('/') && arguments.contains(&name) {
                &rest[..=name.len()]
            } else {
                continue;
            };
            if !is_reported {
                complain(
                    url,
                    &Placeholder {
                        written,
                        meant: search.meaning_of(name),
                    },
                    report,
                );
            }
        }
    }
}

impl Search<'_> {
    fn check(&self, node: &Node, report: &Report) {
        for node in texts(node) {
            // A malformed expression is reported where the text is read.
            let Ok(expression) = node.excerpt().and_then(Expression::embedded) else {
                continue;
            };
            for placeholder in expression
                .own_text()
                .into_iter()
                .filter_map(|text| self.first_in(text))
            {
                complain(node, &placeholder, report);
            }
        }
    }

    fn first_in<'t>(&self, text: &'t str) -> Option<Placeholder<'t>> {
        for (start, _) in text.match_indices(['$', '{']) {
            let mut found = self.in_double_braces(&text[start..]);
            if found.is_none() && self.site != Site::Code {
                found = self
                    .in_dollar_braces(&text[start..])
                    .or_else(|| self.in_single_braces(text, start))
                    .or_else(|| self.bare_variable(text, start));
            }
            if found.is_some() {
                return found;
            }
        }
        None
    }

    /// Finds `${NAME}`, also as `${NAME:-default}`, `${env:NAME}` and `${args.name}`.
    fn in_dollar_braces<'t>(&self, text: &'t str) -> Option<Placeholder<'t>> {
        let (written, inner) = enclosed(text, "${", "}")?;
        if is_of_binding(inner) {
            return Some(Placeholder {
                written,
                meant: inner.to_owned(),
            });
        }

        let variable = inner.trim_start_matches("env:").trim_start_matches("env.");
        let name = leading_name(variable)?;
        if self.arguments.contains(&name) {
            return Some(Placeholder {
                written,
                meant: format!("args.{name}"),
            });
        }
        if self.site == Site::Payload
            && variable == inner
            && !is_upper_case(name)
            && !is_credential(name)
        {
            return None;
        }
        Some(Placeholder {
            written,
            meant: format!("secrets.{name}"),
        })
    }

    /// Finds `{{ args.id }}` and `{{token}}`, but not Go's `{{.Id}}` and `{{end}}`.
    fn in_double_braces<'t>(&self, text: &'t str) -> Option<Placeholder<'t>> {
        let (written, inner) = enclosed(text, "{{", "}}")?;
        if is_of_binding(inner) {
            return Some(Placeholder {
                written,
                meant: inner.to_owned(),
            });
        }
        if self.site == Site::Code || inner == "end" {
            return None;
        }

        if let Some(name) = inner.strip_prefix("env.").and_then(leading_name) {
            return Some(Placeholder {
                written,
                meant: format!("secrets.{name}"),
            });
        }
        let name = inner.strip_prefix("input.").unwrap_or(inner);
        let is_suspect =
            self.site == Site::Field || self.arguments.contains(&name) || is_credential(name);
        if is_suspect && leading_name(name) == Some(name) {
            return Some(Placeholder {
                written,
                meant: self.meaning_of(name),
            });
        }
        None
    }

    /// Finds `{args.id}` and `Bearer {token}`. GraphQL and jq select a field with `{token}`, so
    /// that counts only in a field.
    fn in_single_braces<'t>(&self, text: &'t str, start: usize) -> Option<Placeholder<'t>> {
        let (written, inner) = enclosed(&text[start..], "{", "}")?;
        if is_of_binding(inner)
            && inner
                .split('.')
                .all(|name| leading_name(name) == Some(name))
        {
            return Some(Placeholder {
                written,
                meant: inner.to_owned(),
            });
        }

        let starts_word = start == 0 || text[..start].ends_with([' ', '=', '/']);
        let is_tight = leading_name(inner) == Some(inner) && written.len() == inner.len() + 2;
        if self.site == Site::Field && starts_word && is_tight && is_credential(inner) {
            return Some(Placeholder {
                written,
                meant: self.meaning_of(inner),
            });
        }
        None
    }

    /// Finds `$NAME`. OData has `$filter` and `$value` in its addresses, so a name in lower case
    /// counts only as a credential.
    fn bare_variable<'t>(&self, text: &'t str, start: usize) -> Option<Placeholder<'t>> {
        let (before, rest) = text.split_at(start);
        let name = leading_name(rest.strip_prefix('$')?)?;
        let (written, after) = rest.split_at(1 + name.len());

        let is_placeholder = if self.site == Site::Payload {
            // GraphQL declares its variables, as in `query($TOKEN: String)`.
            let is_whole = before.is_empty() && (after.is_empty() || after.starts_with('/'));
            is_upper_case(name)
                && (is_whole || is_credential(name))
                && !text.contains(&format!("{written}:"))
        } else {
            let starts_word = !before.ends_with(char::is_alphanumeric);
            let is_parameter_name = after.starts_with('=');
            (is_upper_case(name) && starts_word) || (is_credential(name) && !is_parameter_name)
        };
        is_placeholder.then(|| Placeholder {
            written,
            meant: format!("secrets.{name}"),
        })
    }

    fn meaning_of(&self, name: &str) -> String {
        if !self.arguments.contains(&name) && (is_credential(name) || is_upper_case(name)) {
            format!("secrets.{}", name.to_ascii_uppercase())
        } else {
            format!("args.{name}")
        }
    }
}

fn complain(node: &Node, Placeholder { written, meant }: &Placeholder<'_>, report: &Report) {
    let error = node.invalid(format!(
        "`{written}` is not filled in here; write `${{{{ {meant} }}}}`"
    ));
    report.add(error.help(format!(
        "to send those very characters, write `${{{{ '{written}' }}}}`"
    )));
}

fn texts(node: &Node) -> Vec<&Node> {
    match &node.kind {
        Kind::Text(_) => vec![node],
        Kind::List(items) => items.iter().flat_map(texts).collect(),
        Kind::Map(map) => map.values().flat_map(|entry| texts(&entry.value)).collect(),
        Kind::Literal { .. } => Vec::new(),
    }
}

fn declared(input: Option<&Schema>) -> Vec<&str> {
    let Some(schema) = input else {
        return Vec::new();
    };
    let root = schema.root();
    root.declared()
        .chain(root.target().iter().flat_map(|target| target.declared()))
        .collect()
}

/// Returns the start of a text from `open` to `close`, and what stands between them.
fn enclosed<'t>(text: &'t str, open: &str, close: &str) -> Option<(&'t str, &'t str)> {
    let (inner, after) = text.strip_prefix(open)?.split_once(close)?;
    Some((&text[..text.len() - after.len()], inner.trim()))
}

fn is_upper_case(name: &str) -> bool {
    name.len() > 1 && !name.contains(char::is_lowercase)
}

fn is_credential(name: &str) -> bool {
    CREDENTIAL_WORDS
        .iter()
        .any(|word| name.to_ascii_lowercase().ends_with(word))
}

fn is_of_binding(expression: &str) -> bool {
    ["args.", "secrets.", "vars."]
        .iter()
        .any(|root| expression.starts_with(root))
}

fn leading_name(text: &str) -> Option<&str> {
    let name = text
        .split(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .next()?;
    name.starts_with(|first: char| !first.is_ascii_digit())
        .then_some(name)
}
