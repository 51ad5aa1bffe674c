//! What bindings may read, and how they quote the other side without its echoes of a secret.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use stipule_contracts::json;
use stipule_engine::capability::CallError;
use stipule_plan::expression::{EvalError, Expression, Formula, Piece, With};
use stipule_redaction::Redactor;

use crate::auth::TokenSources;
use crate::process::hide_proxy_passwords;

const QUOTED_CHARS: usize = 500;
const ALL_BUT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');

pub(crate) fn percent_encoded(text: &str) -> String {
    utf8_percent_encode(text, ALL_BUT_UNRESERVED).to_string()
}

/// A webhook's secret is often several segments of a path.
pub(crate) fn percent_encoded_path(text: &str) -> String {
    percent_encoded(text).replace("%2F", "/")
}

pub struct Environment {
    /// `{"secrets": …, "vars": …}`
    names: Value,
    redactor: Redactor,
    token_sources: TokenSources,
}

impl Environment {
    /// The secrets are added to `redactor`, which may also hide some that no binding can read, such
    /// as models' keys.
    pub fn new(secrets: Map<String, Value>, vars: &Value, redactor: &Redactor) -> Arc<Self> {
        for secret in secrets.values().filter_map(Value::as_str) {
            redactor.add(secret);
        }
        hide_proxy_passwords(redactor);

        Arc::new(Self {
            names: json!({"secrets": secrets, "vars": vars}),
            redactor: redactor.clone(),
            token_sources: TokenSources::default(),
        })
    }

    pub(crate) fn redactor(&self) -> &Redactor {
        &self.redactor
    }

    pub(crate) fn token_sources(&self) -> &TokenSources {
        &self.token_sources
    }

    pub(crate) fn evaluate(&self, formula: &Formula, args: &Value) -> Result<Value, CallError> {
        let reads_secrets = formula
            .expressions()
            .iter()
            .any(|it| it.mentions("secrets"));
        formula
            .evaluate(&With(&self.names, "args", args))
            .map_err(|error| unbound(&error, reads_secrets))
    }

    pub(crate) fn pieces(
        &self,
        expression: &Expression,
        args: &Value,
    ) -> Result<Vec<Piece>, CallError> {
        expression
            .pieces(&With(&self.names, "args", args))
            .map_err(|error| unbound(&error, expression.mentions("secrets")))
    }

    /// A map of names to text, without the entries that are null.
    pub(crate) fn pairs(
        &self,
        formula: Option<&Formula>,
        args: &Value,
    ) -> Result<Vec<(String, String)>, CallError> {
        let Some(Value::Object(map)) = formula
            .map(|formula| self.evaluate(formula, args))
            .transpose()?
        else {
            return Ok(Vec::new());
        };
        let each = |(name, value): (String, Value)| {
            let values = if let Value::Array(items) = value {
                items
            } else {
                vec![value]
            };
            values
                .into_iter()
                .filter(|value| !value.is_null())
                .map(move |value| (name.clone(), json::to_text(&value).into_owned()))
        };
        Ok(map.into_iter().flat_map(each).collect())
    }

    /// The other side's words, for a message. They are redacted first, since half a secret would
    /// not be found.
    pub(crate) fn quote(&self, bytes: &[u8]) -> String {
        json::shorten(
            self.redactor.redact(&String::from_utf8_lossy(bytes)).trim(),
            QUOTED_CHARS,
        )
    }

    /// The same after a colon, or nothing if the other side has said nothing.
    pub(crate) fn quote_after_colon(&self, words: &str) -> String {
        let quoted = self.quote(words.as_bytes());
        if quoted.is_empty() {
            quoted
        } else {
            format!(": {quoted}")
        }
    }

    /// The same, but their end, which is where a program says what went wrong.
    pub(crate) fn quote_end(&self, bytes: &[u8]) -> String {
        let text = self.redactor.redact(&String::from_utf8_lossy(bytes));
        text[text.ceil_char_boundary(text.len().saturating_sub(QUOTED_CHARS))..]
            .trim()
            .to_owned()
    }
}

/// An evaluation's error quotes the start of a value, which could be the start of a secret.
fn unbound(error: &EvalError, reads_secrets: bool) -> CallError {
    let why = if reads_secrets {
        "an expression that reads a secret fails".to_owned()
    } else {
        error.to_string()
    };
    CallError::NotApplied(format!("its binding cannot be filled in: {why}"))
}
