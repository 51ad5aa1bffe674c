//! What bindings may read, and the scrubbing that keeps the secret part of it inside them.

use std::sync::Arc;

use async_trait::async_trait;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, Value, json};
use stipule_contracts::json;
use stipule_engine::Capability;
use stipule_engine::capability::{CallError, Description, Envelope};
use stipule_plan::expression::{EvalError, Expression, Formula, Piece, With};

const REDACTED: &str = "[redacted]";
/// Hiding anything shorter would garble results, and protect nothing.
const SHORTEST_SECRET: usize = 4;
const QUOTED_CHARS: usize = 500;
const ALL_BUT_UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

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
    /// Each secret in each spelling that it may come back in, longest first.
    hidden: Vec<String>,
}

impl Environment {
    /// `others` are secrets that no binding may read but that a tool could still come by, such as models' keys.
    pub fn new(secrets: Map<String, Value>, others: &[String], vars: &Value) -> Arc<Self> {
        let all = secrets
            .values()
            .filter_map(Value::as_str)
            .chain(others.iter().map(String::as_str))
            .filter(|it| it.len() >= SHORTEST_SECRET);
        let spellings = |secret: &str| {
            let (quoted, encoded) = (json!(secret).to_string(), percent_encoded(secret));
            let escaped = quoted[1..quoted.len() - 1].to_owned();
            let in_query: String = reqwest::Url::parse_with_params("http://h", [("", secret)])
                .iter()
                .filter_map(|url| url.query()?.get(1..))
                .collect();
            // A long run of digits is rounded when it is read as a number.
            let as_number =
                json::parse(secret).ok().filter(Value::is_number).map(|it| it.to_string()).unwrap_or_default();
            let in_path = percent_encoded_path(secret);
            [
                secret.to_owned(),
                escaped.replace('/', "\\/"),
                escaped,
                encoded.to_lowercase(),
                encoded,
                in_query,
                in_path,
                as_number,
            ]
        };
        let mut hidden: Vec<_> = all.flat_map(spellings).filter(|it| it.len() >= SHORTEST_SECRET).collect();
        hidden.sort_by_key(|text| std::cmp::Reverse(text.len()));
        Arc::new(Self { names: json!({"secrets": secrets, "vars": vars}), hidden })
    }

    /// An adapter from which no secret comes back, whatever the other side echoes.
    pub fn seal(self: &Arc<Self>, adapter: impl Capability + 'static) -> Arc<dyn Capability> {
        Arc::new(Sealed { adapter, environment: Arc::clone(self) })
    }

    pub(crate) fn evaluate(&self, formula: &Formula, args: &Value) -> Result<Value, CallError> {
        let reads_secrets = formula.expressions().iter().any(|it| it.mentions("secrets"));
        formula.evaluate(&With(&self.names, "args", args)).map_err(|error| unbound(&error, reads_secrets))
    }

    pub(crate) fn pieces(&self, expression: &Expression, args: &Value) -> Result<Vec<Piece>, CallError> {
        expression
            .pieces(&With(&self.names, "args", args))
            .map_err(|error| unbound(&error, expression.mentions("secrets")))
    }

    /// A map of names to text, without the entries that are null.
    pub(crate) fn pairs(&self, formula: Option<&Formula>, args: &Value) -> Result<Vec<(String, String)>, CallError> {
        let Some(Value::Object(map)) = formula.map(|formula| self.evaluate(formula, args)).transpose()? else {
            return Ok(Vec::new());
        };
        let each = |(name, value): (String, Value)| {
            let values = if let Value::Array(items) = value { items } else { vec![value] };
            values
                .into_iter()
                .filter(|value| !value.is_null())
                .map(move |value| (name.clone(), json::to_text(&value).into_owned()))
        };
        Ok(map.into_iter().flat_map(each).collect())
    }

    /// The other side's words, for a message. They are scrubbed first, since half a secret would not be found.
    pub(crate) fn quote(&self, bytes: &[u8]) -> String {
        json::shorten(self.scrub(&String::from_utf8_lossy(bytes)).trim(), QUOTED_CHARS)
    }

    /// The same, but their end, which is where a program says what went wrong.
    pub(crate) fn quote_end(&self, bytes: &[u8]) -> String {
        let text = self.scrub(&String::from_utf8_lossy(bytes));
        text[text.ceil_char_boundary(text.len().saturating_sub(QUOTED_CHARS))..].trim().to_owned()
    }

    pub(crate) fn scrub(&self, text: &str) -> String {
        self.hidden.iter().fold(text.to_owned(), |text, secret| {
            if text.contains(secret) { text.replace(secret, REDACTED) } else { text }
        })
    }

    fn scrub_value(&self, value: Value) -> Value {
        match value {
            _ if self.hidden.is_empty() => value,
            Value::String(text) => self.scrub(&text).into(),
            Value::Number(number) if self.hidden.contains(&number.to_string()) => REDACTED.into(),
            Value::Array(items) => items.into_iter().map(|item| self.scrub_value(item)).collect(),
            Value::Object(map) => {
                map.into_iter().map(|(key, value)| (self.scrub(&key), self.scrub_value(value))).collect()
            }
            other => other,
        }
    }

    fn scrub_error(&self, error: CallError) -> CallError {
        match error {
            CallError::NotApplied(message) => CallError::NotApplied(self.scrub(&message)),
            CallError::Unknown(message) => CallError::Unknown(self.scrub(&message)),
            late @ CallError::TimedOut(_) => late,
        }
    }
}

/// An evaluation's error quotes the start of a value, which could be the start of a secret.
fn unbound(error: &EvalError, reads_secrets: bool) -> CallError {
    let why = if reads_secrets { "an expression that reads a secret fails".to_owned() } else { error.to_string() };
    CallError::NotApplied(format!("its binding cannot be filled in: {why}"))
}

struct Sealed<C> {
    adapter: C,
    environment: Arc<Environment>,
}

#[async_trait]
impl<C: Capability> Capability for Sealed<C> {
    async fn call(&self, args: &Value, envelope: Envelope<'_>) -> Result<Value, CallError> {
        let result = self.adapter.call(args, envelope).await;
        result.map(|value| self.environment.scrub_value(value)).map_err(|error| self.environment.scrub_error(error))
    }

    async fn probe(&self) -> Result<String, CallError> {
        self.adapter.probe().await.map_err(|error| self.environment.scrub_error(error))
    }

    async fn describe(&self) -> Result<Description, CallError> {
        let Description { text, input_schema } =
            self.adapter.describe().await.map_err(|error| self.environment.scrub_error(error))?;
        Ok(Description {
            text: text.map(|text| self.environment.scrub(&text)),
            input_schema: input_schema.map(|it| self.environment.scrub_value(it)),
        })
    }
}
