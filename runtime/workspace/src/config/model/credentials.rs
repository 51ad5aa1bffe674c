//! Reads a model's credentials: `api_key_env`, `api_key_command`, and `headers` that read
//! `secrets`.

use stipule_capabilities::Program;
use stipule_models::Api;
use stipule_plan::expression::Expression;
use stipule_source::Report;
use stipule_source::yaml::{Fields, Kind, Node, Read};

use super::{GatewayConfig, Provider};
use crate::config::binding::BindingReader;
use crate::config::secrets::read_variable_name;
use crate::config::{members, remote};

/// Returns the environment variables that may hold the model's key.
pub(super) fn read_key_variables(
    fields: &mut Fields<'_>,
    provider: Provider,
    gateway: &GatewayConfig,
) -> Vec<String> {
    // An agent is given its key through `env`.
    if provider == Provider::Command {
        return Vec::new();
    }

    let configured = fields.optional("api_key_env", |node| {
        read_variable_name(node, "api_key_env", "OPENROUTER_API_KEY")
    });
    match configured {
        Some(name) if name == "none" => Vec::new(),
        Some(name) => vec![name],
        None if has_other_key_source(fields.node(), gateway) => Vec::new(),
        None => default_key_variables(provider),
    }
}

/// Returns the environment variables that the provider's own SDK takes its key from.
pub(super) fn default_key_variables(provider: Provider) -> Vec<String> {
    let names: &[&str] = match provider {
        Provider::Remote(Api::Responses) => &["OPENAI_API_KEY"],
        Provider::Remote(Api::Messages) => &["ANTHROPIC_API_KEY"],
        Provider::Remote(Api::Gemini) => &["GEMINI_API_KEY", "GOOGLE_API_KEY"],
        _ => &[],
    };
    names.iter().map(ToString::to_string).collect()
}

/// Returns whether a header or a command supplies the key, so that no variable has to.
fn has_other_key_source(model: &Node, gateway: &GatewayConfig) -> bool {
    let GatewayConfig::Remote(settings) = gateway else {
        return false;
    };
    let has_key_header = headers(model)
        .iter()
        .any(|(name, _)| name.eq_ignore_ascii_case(&settings.key_header));
    has_key_header || remote::has_key_command(model)
}

/// Reads `api_key_command`, the program that prints the model's key.
pub(super) fn read_key_command(
    fields: &mut Fields<'_>,
    bindings: &BindingReader<'_>,
) -> Option<Program> {
    let node = fields.get("api_key_command")?;

    if let Some(variable) = fields.node().get("api_key_env")
        && variable.text().is_ok_and(|name| name != "none")
    {
        let error = node.invalid("a model cannot have both `api_key_command` and `api_key_env`");
        fields.report().add(error);
    }
    bindings.check_secret_names(node);
    bindings.check_placeholders_in_command(node);

    let words = fields.report().keep(read_command_words(node))?;
    Some(Program {
        words,
        env: None,
        folder: bindings.project_root().to_owned(),
    })
}

fn read_command_words(command: &Node) -> Read<Vec<Expression>> {
    let help =
        "no shell is used, so write the command as a list: `[gcloud, auth, print-access-token]`";

    let words = command.list().map_err(|error| error.help(help))?;
    if words.is_empty() {
        let error = command.invalid("a command must start with a program");
        return Err(error.help(help));
    }
    words
        .iter()
        .map(|word| Expression::embedded(word.excerpt()?))
        .collect()
}

/// Fills in the `vars` of the headers that read no secret.
pub(super) fn fill_public_headers(model: &mut Node, bindings: &BindingReader<'_>) -> Read<()> {
    let Kind::Map(keys) = &mut model.kind else {
        return Ok(());
    };
    let Some(headers) = keys.get_mut("headers") else {
        return Ok(());
    };
    let Kind::Map(entries) = &mut headers.value.kind else {
        // One expression may give the whole map.
        headers.value = bindings.variables.fill(&headers.value)?;
        return Ok(());
    };

    for entry in entries.values_mut() {
        if reads_secrets(&entry.value) {
            bindings.check_secret_names(&entry.value);
        } else {
            entry.value = bindings.variables.fill(&entry.value)?;
        }
    }
    Ok(())
}

/// Returns the name and the expression of each header that reads `secrets`.
pub(super) fn read_secret_headers(fields: &Fields<'_>) -> Vec<(String, Expression)> {
    let mut secret_headers = Vec::new();
    for (name, value) in headers(fields.node()) {
        if !reads_secrets(value) {
            continue;
        }
        let parsed = value.excerpt().and_then(Expression::embedded);
        if let Some(expression) = fields.report().keep(parsed) {
            secret_headers.push((name.to_owned(), expression));
        }
    }
    secret_headers
}

fn reads_secrets(value: &Node) -> bool {
    !members(value, "secrets").is_empty()
}

/// Returns the name and the value of each of a model's `headers`.
fn headers(model: &Node) -> Vec<(&str, &Node)> {
    let Some(Ok(entries)) = model.get("headers").map(Node::map) else {
        return Vec::new();
    };
    entries
        .iter()
        .map(|(name, entry)| (name.as_str(), &entry.value))
        .collect()
}

/// Reports `${TOKEN}` and `$TOKEN`, which other tools fill in, but which would be sent literally.
pub(super) fn check_shell_variables(model: &Node, report: &Report) {
    for (_, value) in headers(model) {
        check_shell_variable(value, "secrets", report);
    }
    if let Some(base_url) = model.get("base_url") {
        check_shell_variable(base_url, "vars", report);
    }
}

/// Reports a shell variable in `value`, and suggests the member of `root` with the same name.
fn check_shell_variable(value: &Node, root: &str, report: &Report) {
    if let Ok(text) = value.text()
        && let Some(name) = find_shell_variable(text)
    {
        let error = value.invalid(format!(
            "the variable `{name}` uses shell syntax, so it is not filled in"
        ));
        report.add(error.help(format!("write `${{{{ {root}.{name} }}}}`")));
    }
}

/// Returns the name of the first shell variable in `text`.
fn find_shell_variable(text: &str) -> Option<&str> {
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
        let starts_word = start == 0 || text[..start].ends_with(' ');
        let ends_text = name.len() == rest.len();
        let is_upper_case =
            name.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase);
        if starts_word && ends_text && is_upper_case {
            return Some(name);
        }
    }
    None
}

/// Returns the letters, digits and underscores that `text` starts with.
fn leading_name(text: &str) -> &str {
    let end = text
        .find(|character: char| !character.is_ascii_alphanumeric() && character != '_')
        .unwrap_or(text.len());
    &text[..end]
}
