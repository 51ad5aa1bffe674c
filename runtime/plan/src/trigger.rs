//! What a trigger makes of a firing: whether it counts, and the input or the event that it gives.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::file::FileRef;
use stipule_source::yaml::Fields;

use crate::expression::{EvalError, Expression, Formula, Scope};
use crate::key_text;

/// The expressions of a trigger. They read the firing as `trigger`, and the project's `vars`.
#[derive(Clone, Debug, Default)]
pub struct TriggerMapping {
    /// A firing is filtered out unless this holds.
    pub when: Option<Expression>,
    /// The input of the run, or the data of the event.
    pub with: Option<Formula>,
    /// The key of the event.
    pub key: Option<Formula>,
    /// The object `{"vars": …}`, as its expressions see it.
    pub vars: Arc<Value>,
}

/// What a trigger makes of a firing that passes `when`.
pub struct MappedFiring {
    /// The input of the run, or the data of the event.
    pub input: Value,
    /// The key of the event, or empty text if the trigger has none.
    pub key: String,
}

struct FiringScope<'a> {
    vars: &'a Value,
    firing: &'a Value,
    file_text: Option<&'a str>,
}

impl TriggerMapping {
    /// Reads the keys `when`, `with` and `key` of a trigger.
    pub fn read(fields: &mut Fields<'_>, vars: Arc<Value>) -> Self {
        let report = fields.report();
        Self {
            when: fields.optional("when", |node| Expression::bare(node.excerpt()?)),
            with: fields.get("with").map(|node| Formula::read(node, report)),
            key: fields.get("key").map(|node| Formula::read(node, report)),
            vars,
        }
    }

    /// Evaluates its expressions for a firing. Returns nothing if `when` is false.
    ///
    /// `file_text` is the text of `trigger.file`. If that is needed and is not given, the error is
    /// [`EvalError::FileNotRead`].
    pub fn evaluate(
        &self,
        firing: &Value,
        file_text: Option<&str>,
    ) -> Result<Option<MappedFiring>, EvalError> {
        let scope = FiringScope {
            vars: &self.vars,
            firing,
            file_text,
        };
        if let Some(when) = &self.when
            && !when.holds(&scope).map_err(|error| failed("when", error))?
        {
            return Ok(None);
        }

        let mut mapped = MappedFiring {
            input: json!({}),
            key: String::new(),
        };
        if let Some(with) = &self.with {
            mapped.input = with
                .evaluate(&scope)
                .map_err(|error| failed("with", error))?;
        }
        if let Some(key) = &self.key {
            let value = key.evaluate(&scope).map_err(|error| failed("key", error))?;
            mapped.key =
                key_text(&value).map_err(|cause| failed("key", EvalError::Value(cause)))?;
        }
        Ok(Some(mapped))
    }
}

impl Scope for FiringScope<'_> {
    fn get(&self, name: &str) -> Option<&Value> {
        if name == "trigger" {
            return Some(self.firing);
        }
        self.vars.get(name)
    }

    /// A body can have the shape of a file, and a digest is no permission.
    fn file_text(&self, file: &FileRef) -> Result<&str, EvalError> {
        if FileRef::of(&self.firing["file"]).is_none_or(|own| own.digest != file.digest) {
            let message = "a trigger can read the text only of `trigger.file`";
            return Err(EvalError::Value(message.to_owned()));
        }
        self.file_text
            .ok_or_else(|| EvalError::FileNotRead(file.digest.clone()))
    }
}

/// Names the key whose expression has failed.
fn failed(key: &str, error: EvalError) -> EvalError {
    match error {
        EvalError::FileNotRead(_) => error,
        _ => EvalError::Value(format!("`{key}` failed: {error}")),
    }
}
