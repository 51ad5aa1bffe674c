//! Evaluates a binding's expressions, which may read `args`, `secrets` and `vars`.

use std::sync::Arc;

use serde_json::{Map, Value, json};
use stipule_contracts::file::FileRef;
use stipule_engine::capability::CallError;
use stipule_plan::expression::{EvalError, Expression, Formula, Piece, With};
use stipule_source::json;
use stipule_support::Redactor;
use stipule_support::process::hide_proxy_passwords;

use crate::auth::oauth::TokenSources;
use crate::file_values::substitute;

/// What all of a project's bindings share: the values that they may read, the redactor, and the
/// OAuth tokens.
pub struct BindingEnvironment {
    /// This is an object with the keys `secrets` and `vars`.
    scope: Value,
    redactor: Redactor,
    token_sources: TokenSources,
}

impl BindingEnvironment {
    /// Makes an environment, and adds its secrets to `redactor`. The redactor may also hide some
    /// that no binding can read, such as models' keys.
    pub fn new(secrets: Map<String, Value>, vars: &Value, redactor: &Redactor) -> Arc<Self> {
        for secret in secrets.values().filter_map(Value::as_str) {
            redactor.add(secret);
        }
        hide_proxy_passwords(redactor);

        Arc::new(Self {
            scope: json!({"secrets": secrets, "vars": vars}),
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
        formula
            .evaluate(&With(&self.scope, "args", args))
            .map_err(|error| evaluation_error(&error, &formula.expressions()))
    }

    /// Evaluates a template piece by piece, so that the caller can escape what came from an
    /// argument or a secret.
    pub(crate) fn evaluate_pieces(
        &self,
        template: &Expression,
        args: &Value,
    ) -> Result<Vec<Piece>, CallError> {
        template
            .pieces(&With(&self.scope, "args", args))
            .map_err(|error| evaluation_error(&error, &[template]))
    }

    /// Evaluates a map such as `headers` to names and texts. A list gives a pair for each item, and
    /// a null gives none.
    pub(crate) fn evaluate_pairs(
        &self,
        formula: Option<&Formula>,
        args: &Value,
    ) -> Result<Vec<(String, String)>, CallError> {
        let Some(formula) = formula else {
            return Ok(Vec::new());
        };
        let map = self.evaluate(formula, args)?;

        // With `query: ${{ args.scan }}`, the map would be the file itself.
        if FileRef::of(&map).is_some() {
            substitute::check_none_left(&map.to_string(), args, "the request")?;
        }
        to_pairs(&map, args)
    }
}

/// Returns the names and texts of a map that has been evaluated with `args`.
pub(crate) fn to_pairs(map: &Value, args: &Value) -> Result<Vec<(String, String)>, CallError> {
    let Value::Object(map) = map else {
        return Ok(Vec::new());
    };

    let mut pairs = Vec::new();
    for (name, value) in map {
        let items = match value {
            Value::Array(items) => items.as_slice(),
            single => std::slice::from_ref(single),
        };
        for item in items {
            if !item.is_null() {
                let text = json::to_text(item).into_owned();
                substitute::check_none_left(&text, args, &format!("`{name}`"))?;
                pairs.push((name.clone(), text));
            }
        }
    }
    Ok(pairs)
}

/// An evaluation's error quotes the start of a value. That could be the start of a secret, so the
/// error is left out if any of the expressions reads one.
fn evaluation_error(error: &EvalError, expressions: &[&Expression]) -> CallError {
    let reads_secrets = expressions
        .iter()
        .any(|expression| expression.mentions("secrets"));
    let reason = if reads_secrets {
        "an expression that reads a secret failed".to_owned()
    } else {
        error.to_string()
    };
    CallError::NotApplied(format!(
        "cannot evaluate the capability's binding: {reason}"
    ))
}
