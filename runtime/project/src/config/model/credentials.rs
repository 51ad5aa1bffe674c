//! How a model proves who is calling: `api_key_env`, `api_key_command`, and `headers` that read
//! `secrets`.

use stipule_capabilities::Program;
use stipule_contracts::Report;
use stipule_contracts::yaml::{Fields, Kind, Node, Read};
use stipule_plan::expression::Expression;

use super::{Provider, Reach};
use crate::config::binding::Bindings;
use crate::config::secrets::variable_name;
use crate::config::{members, remote};

/// Returns the variables that may hold the model's key.
pub(super) fn key_variables(
    fields: &mut Fields<'_>,
    provider: Provider,
    reach: &Reach,
) -> Vec<String> {
    // An agent is given its key through `env`.
    if provider == Provider::Command {
        return Vec::new();
    }

    match fields.optional("api_key_env", |node| {
        variable_name(node, "api_key_env", "OPENROUTER_API_KEY")
    }) {
        Some(name) if name == "none" => Vec::new(),
        Some(name) => vec![name],
        None if has_key_otherwise(fields.node(), reach) => Vec::new(),
        None => remote::usual_keys(provider)
            .iter()
            .map(ToString::to_string)
            .collect(),
    }
}

fn has_key_otherwise(model: &Node, reach: &Reach) -> bool {
    let Reach::Remote(settings) = reach else {
        return false;
    };
    let has_key_header =
        headers(model).any(|(name, _)| name.eq_ignore_ascii_case(&settings.key_header));
    has_key_header || remote::has_key_command(model)
}

/// Without `bindings`, the model is a copy of another one, and takes over that one's program.
pub(super) fn key_command(
    fields: &mut Fields<'_>,
    bindings: Option<&Bindings<'_>>,
) -> Option<Program> {
    let node = fields.get("api_key_command")?;
    let bindings = bindings?;

    if fields
        .node()
        .get("api_key_env")
        .is_some_and(|name| name.text().is_ok_and(|name| name != "none"))
    {
        let error = node.invalid(
            "a model takes its key from `api_key_command` or from `api_key_env`, and not from both",
        );
        fields.report().add(error);
    }
    bindings.check_secret_names(node);
    bindings.check_placeholders_in_command(node);

    let words = fields.report().keep(words(node))?;
    Some(Program {
        words,
        env: None,
        folder: bindings.schemas.files.root().to_owned(),
    })
}

fn words(command: &Node) -> Read<Vec<Expression>> {
    let help = "no shell is used, so write each word: `[gcloud, auth, print-access-token]`";
    let list = command.list().map_err(|error| error.help(help))?;
    if list.is_empty() {
        return Err(command
            .invalid("a command starts with a program")
            .help(help));
    }
    list.iter()
        .map(|word| Expression::embedded(word.excerpt()?))
        .collect()
}

/// Fills in the `vars` of the headers that read no secret.
pub(super) fn fill_public_headers(model: &mut Node, bindings: &Bindings<'_>) -> Option<()> {
    let Kind::Map(keys) = &mut model.kind else {
        return Some(());
    };
    let Some(headers) = keys.get_mut("headers") else {
        return Some(());
    };

    let Kind::Map(entries) = &mut headers.value.kind else {
        headers.value = bindings
            .report
            .keep(bindings.variables.fill(&headers.value))?;
        return Some(());
    };
    for entry in entries.values_mut() {
        if reads_secrets(&entry.value) {
            bindings.check_secret_names(&entry.value);
        } else {
            entry.value = bindings
                .report
                .keep(bindings.variables.fill(&entry.value))?;
        }
    }
    Some(())
}

pub(super) fn secret_headers(fields: &Fields<'_>) -> Vec<(String, Expression)> {
    let mut found = Vec::new();
    for (name, value) in headers(fields.node()) {
        if reads_secrets(value)
            && let Some(expression) = fields
                .report()
                .keep(value.excerpt().and_then(Expression::embedded))
        {
            found.push((name.to_owned(), expression));
        }
    }
    found
}

fn reads_secrets(value: &Node) -> bool {
    !members(value, "secrets").is_empty()
}

fn headers(model: &Node) -> impl Iterator<Item = (&str, &Node)> {
    let entries = model.get("headers").and_then(|headers| headers.map().ok());
    entries
        .into_iter()
        .flatten()
        .map(|(name, entry)| (name.as_str(), &entry.value))
}

/// Reports `${TOKEN}` and `$TOKEN`, which other tools fill in, and which would be sent here as they
/// are.
pub(super) fn refuse_shell_variables(model: &Node, report: &Report) {
    let mut places: Vec<_> = headers(model)
        .map(|(_, value)| (value, "secrets"))
        .collect();
    if let Some(address) = model.get("base_url") {
        places.push((address, "vars"));
    }

    for (value, root) in places {
        if let Some(name) = value.text().ok().and_then(shell_variable) {
            let error = value.invalid(format!(
                "the variable `{name}` is written as in a shell, and is not filled in"
            ));
            report.add(error.help(format!("write `${{{{ {root}.{name} }}}}`")));
        }
    }
}

fn shell_variable(text: &str) -> Option<&str> {
    for (start, _) in text.match_indices('$') {
        let rest = &text[start + 1..];
        if let Some(braced) = rest.strip_prefix('{') {
            // Some editors write `${env:TOKEN}`.
            let name = leading_name(braced.trim_start_matches("env:"));
            if !name.is_empty() {
                return Some(name);
            }
            continue;
        }

        // A password may hold a dollar sign, so a name without braces must be a whole word in
        // capitals.
        let name = leading_name(rest);
        let is_whole_word =
            (start == 0 || text[..start].ends_with(' ')) && name.len() == rest.len();
        if is_whole_word
            && name.starts_with(char::is_uppercase)
            && !name.contains(char::is_lowercase)
        {
            return Some(name);
        }
    }
    None
}

fn leading_name(text: &str) -> &str {
    let end = text
        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(text.len());
    &text[..end]
}
