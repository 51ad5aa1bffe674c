//! Not repeating a secret that has been written into `stipule.yaml` by mistake.

use stipule_contracts::yaml::{Node, Read};
use stipule_contracts::{Diagnostic, Source};

const ADVICE: &str = "keep the secret itself out of this file";
const KEYS_OF_SECRETS: [&str; 6] = [
    "api_key:",
    "api-key:",
    "apikey:",
    "authorization:",
    "token:",
    "password:",
];

/// The value of a `key` that names the environment variable with a secret in it.
pub(super) fn variable_name(node: &Node, key: &str, example: &str) -> Read<String> {
    let name = node.string()?;
    // Some secrets are only letters and digits, but no variable's name is that long in both cases.
    let is_secret =
        name.len() >= 30 && name.contains(char::is_lowercase) && name.contains(char::is_numeric);
    if !name.is_empty() && !is_secret && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    {
        return Ok(name);
    }
    let error = node.invalid(format!(
        "`{key}` takes the name of an environment variable, such as `{example}`"
    ));
    Err(showing(error, &format!("{key}: …")).help(ADVICE))
}

/// Without its excerpt, if that seems to have a secret.
pub(super) fn concealed(found: Diagnostic) -> Diagnostic {
    let has_password = |text: &str| {
        text.split("://").skip(1).any(|rest| {
            rest.split_once('@')
                .is_some_and(|(user, _)| user.contains(':') && !user.contains(' '))
        })
    };
    let is_secret = |line: &str| {
        let lower_case = line.to_lowercase();
        has_password(line)
            || (KEYS_OF_SECRETS.iter().any(|key| lower_case.contains(key)) && !line.contains("${{"))
    };
    let lines = found
        .span
        .source()
        .text()
        .lines()
        .skip(found.span.line() - 1);
    if !lines
        .take(found.span.text().lines().count().max(1))
        .any(is_secret)
    {
        return found;
    }
    let message = if has_password(&found.message) {
        "an address with a password does not belong here".to_owned()
    } else {
        found.message.clone()
    };
    let help = Some(
        found
            .help
            .as_ref()
            .map_or_else(|| ADVICE.to_owned(), |help| format!("{help}; {ADVICE}")),
    );
    showing(
        Diagnostic {
            message,
            help,
            ..found
        },
        "…",
    )
}

fn showing(found: Diagnostic, excerpt: &str) -> Diagnostic {
    let before = found.span.line() - 1;
    let source = Source::new(
        found.span.source().path(),
        &format!("{}{excerpt}", "\n".repeat(before)),
    );
    Diagnostic {
        span: source.span(before..source.text().len()),
        related: Vec::new(),
        ..found
    }
}
