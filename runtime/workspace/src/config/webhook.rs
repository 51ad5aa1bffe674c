//! Reads the `webhook` of a trigger, which says how its requests are verified.

use stipule_source::Report;
use stipule_source::yaml::{Fields, Node, Read};
use stipule_webhooks::{Scheme, Verifier};

use super::webhook_secret::WebhookSecret;
use crate::error::Result;

/// How the requests of one webhook are verified.
#[derive(Clone, Debug)]
pub struct WebhookConfig {
    /// How the sender authenticates its requests.
    pub scheme: Scheme,
    pub(crate) secret: WebhookSecret,
    token_header: Option<String>,
}

impl WebhookConfig {
    /// Makes the verifier. Fails if the environment has no usable secret for it.
    pub fn verifier(&self) -> Result<Verifier> {
        let verifier = Verifier::new(self.scheme, self.secret.keys(self.scheme)?);
        match &self.token_header {
            Some(name) => Ok(verifier.with_token_header(name)),
            None => Ok(verifier),
        }
    }
}

/// Reads the value of a trigger's `webhook` key, as it is written.
pub(super) fn read(node: &Node, report: &Report) -> Option<WebhookConfig> {
    Fields::read(node, "`webhook`", report, |fields| {
        let scheme = fields.required("verify", |node| node.word("scheme", Scheme::NAMES));
        let secret = fields.required("secret", WebhookSecret::read);
        let token_header = fields.optional("header", |node| read_token_header(node, scheme));

        Some(WebhookConfig {
            scheme: scheme?,
            secret: secret?,
            token_header,
        })
    })
}

fn read_token_header(node: &Node, scheme: Option<Scheme>) -> Read<String> {
    if scheme.is_some_and(|scheme| scheme != Scheme::Token) {
        let error = node.invalid("`header` is only for `verify: token`");
        return Err(error.help("remove it, since the other schemes have headers of their own"));
    }

    let name = node.string()?;
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    if name.is_empty() || !name.bytes().all(is_allowed) {
        return Err(node.invalid("`header` must be a header's name, such as `X-Gitlab-Token`"));
    }
    Ok(name)
}
