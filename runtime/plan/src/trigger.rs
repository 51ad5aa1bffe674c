//! What a trigger makes of a firing: whether it counts, and the input or the event that it gives.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_source::yaml::Fields;

use crate::expression::{Expression, Formula, With};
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

    /// Says whether a firing passes `when`.
    pub fn accepts(&self, firing: &Value) -> Result<bool, String> {
        let Some(when) = &self.when else {
            return Ok(true);
        };
        when.holds(&With(&*self.vars, "trigger", firing))
            .map_err(|error| format!("`when` failed: {error}"))
    }

    /// Returns the input or the event data for a firing.
    pub fn input(&self, firing: &Value) -> Result<Value, String> {
        let Some(with) = &self.with else {
            return Ok(json!({}));
        };
        with.evaluate(&With(&*self.vars, "trigger", firing))
            .map_err(|error| format!("`with` failed: {error}"))
    }

    /// Returns the key of the event for a firing.
    pub fn event_key(&self, firing: &Value) -> Result<String, String> {
        let Some(key) = &self.key else {
            return Err("the trigger has no `key`".to_owned());
        };
        let value = key
            .evaluate(&With(&*self.vars, "trigger", firing))
            .map_err(|error| format!("`key` failed: {error}"))?;
        key_text(&value).map_err(|reason| format!("`key` failed: {reason}"))
    }
}
