//! Reads the `secret` of a webhook, which names one environment variable or several.

use stipule_source::yaml::{Node, Read};
use stipule_webhooks::{Key, KeyError, Scheme};

use super::secrets::misplaced_secret;
use super::variables::{from_environment, members};
use crate::env_file;
use crate::error::{Error, Result};

/// The environment variables that hold a webhook's keys. There are two while one is replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct WebhookSecret {
    variables: Vec<String>,
}

impl WebhookSecret {
    pub(super) fn read(node: &Node) -> Read<Self> {
        let variables = match node.list() {
            Ok([]) => return Err(node.invalid("`secret` must name at least one secret")),
            Ok(items) => items.iter().map(read_reference).collect::<Read<_>>()?,
            Err(_) => vec![read_reference(node)?],
        };
        Ok(Self { variables })
    }

    pub(crate) fn variables(&self) -> &[String] {
        &self.variables
    }

    /// Returns the key of each variable that is set. Fails if none is, or if one holds no key.
    ///
    /// Unsetting the old variable is how a key is retired, so that is no error.
    pub(super) fn keys(&self, scheme: Scheme) -> Result<Vec<Key>> {
        let mut keys = Vec::new();
        for variable in &self.variables {
            if let Some(secret) = from_environment(variable) {
                let key = Key::new(scheme, &secret);
                keys.push(key.map_err(|error| unusable_secret(variable, &error))?);
            }
        }

        if keys.is_empty() {
            return Err(unset_secret(&self.variables[0]));
        }
        Ok(keys)
    }
}

/// Returns the error for a secret whose variable has no value.
pub(super) fn unset_secret(variable: &str) -> Error {
    let message = format!("the environment variable `{variable}` is not set, or is empty");
    Error::not_configured(message).with_help(env_file::how_to_set(variable))
}

fn unusable_secret(variable: &str, error: &KeyError) -> Error {
    Error::not_configured(format!(
        "the secret in `{variable}` cannot be used: {error}"
    ))
    .with_help("copy the whole secret, or make one with `echo whsec_$(openssl rand -base64 32)`")
}

/// Reads `${{ secrets.NAME }}`, and returns the name. Any other text may be the secret itself.
fn read_reference(node: &Node) -> Read<String> {
    let mut written = node.text().unwrap_or_default().to_owned();
    written.retain(|character| !character.is_whitespace());

    if let [(name, _)] = &members(node, "secrets")[..]
        && written == format!("${{{{secrets.{name}}}}}")
    {
        return Ok(name.clone());
    }
    let message = "`secret` must be `${{ secrets.NAME }}`, or a list of those";
    Err(misplaced_secret(node, "secret", message))
}
