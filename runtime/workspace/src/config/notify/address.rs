//! Reads the `url` of a destination, all or part of which may be a secret.

use serde_json::{Value, json};
use stipule_plan::expression::Expression;
use stipule_source::yaml::{Node, Read};
use url::Url;

use crate::config::secrets::misplaced_secret;
use crate::config::variables::{Variables, from_environment, members};
use crate::config::webhook_secret::unset_secret;
use crate::error::{Error, Result};

const SLACK_HOST: &str = "hooks.slack.com";

/// A destination's URL. No message quotes more of it than its host.
#[derive(Clone)]
pub(super) struct Address {
    written: String,
    kind: AddressKind,
}

#[derive(Clone)]
enum AddressKind {
    /// It is known when the file is read.
    Fixed(Url),
    /// It reads secrets, which only a process that sends notices needs to have.
    Secret {
        expression: Expression,
        /// The name of each secret, and whether it is required.
        secrets: Vec<(String, bool)>,
        vars: Value,
    },
}

impl Address {
    pub(super) fn read(node: &Node, variables: &Variables) -> Read<Self> {
        let written = node.string()?;
        let secrets = members(node, "secrets");
        if secrets.is_empty() {
            let kind = AddressKind::Fixed(read_fixed(&variables.fill(node)?)?);
            return Ok(Self { written, kind });
        }

        let expression = Expression::embedded(node.excerpt()?)?;
        let unknown_names = expression.unknown_names(&["vars", "secrets"]);
        if let Some(error) = unknown_names.into_iter().next() {
            return Err(error);
        }
        variables.require(&expression)?;

        let kind = AddressKind::Secret {
            expression,
            secrets,
            vars: variables.0["vars"].clone(),
        };
        Ok(Self { written, kind })
    }

    /// Returns the text in `stipule.yaml`, without the spaces that a formatter may change.
    pub(super) fn as_written(&self) -> String {
        self.written.split_whitespace().collect()
    }

    /// Returns the host, or the names of the secrets that the URL is made of.
    pub(super) fn describe(&self) -> String {
        match &self.kind {
            AddressKind::Fixed(url) => {
                let host = url.host_str().unwrap_or_default();
                match url.port() {
                    Some(port) => format!("{host}:{port}"),
                    None => host.to_owned(),
                }
            }
            AddressKind::Secret { .. } => self.secret_variables().join("+"),
        }
    }

    pub(super) fn secret_variables(&self) -> Vec<String> {
        match &self.kind {
            AddressKind::Fixed(_) => Vec::new(),
            AddressKind::Secret { secrets, .. } => {
                secrets.iter().map(|(name, _)| name.clone()).collect()
            }
        }
    }

    /// Returns the URL, with its secrets read from the environment.
    pub(super) fn resolve(&self) -> Result<Url> {
        let (expression, secrets, vars) = match &self.kind {
            AddressKind::Fixed(url) => return Ok(url.clone()),
            AddressKind::Secret {
                expression,
                secrets,
                vars,
            } => (expression, secrets, vars),
        };

        let mut scope = json!({"vars": vars, "secrets": {}});
        for (name, is_required) in secrets {
            match from_environment(name) {
                Some(value) => scope["secrets"][name] = value.into(),
                None if *is_required => return Err(unset_secret(name)),
                None => {}
            }
        }

        // The evaluator's own error could quote a secret.
        let value = expression.evaluate(&scope).unwrap_or_default();
        value.as_str().and_then(parse_http_url).ok_or_else(|| {
            let names = self.describe();
            Error::not_configured(format!("the `url` from `{names}` is not an HTTP URL"))
                .with_help("it must start with `https://` or `http://`")
        })
    }
}

/// Parses a URL, if its scheme is `http` or `https`.
pub(super) fn parse_http_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok()?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}

fn read_fixed(node: &Node) -> Read<Url> {
    let Some(url) = parse_http_url(node.text()?) else {
        let error = misplaced_secret(node, "url", "`url` must be an HTTP URL");
        return Err(error.help("start it with `https://`, or write `${{ secrets.NAME }}`"));
    };

    if url.host_str() == Some(SLACK_HOST) {
        let message = "a Slack URL is a secret, so write it as `${{ secrets.SLACK_URL }}`";
        return Err(misplaced_secret(node, "url", message));
    }
    if url.password().is_some() {
        let message = "this URL has a password, so write it as `${{ secrets.NAME }}`";
        return Err(misplaced_secret(node, "url", message));
    }
    Ok(url)
}
