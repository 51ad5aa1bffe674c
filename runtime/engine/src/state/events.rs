//! Which external events can end a wait.

use std::sync::OnceLock;

use serde_json::Value;
use stipule_contracts::Schema;

use crate::event::Subject;

/// The events that can end one wait.
#[derive(Clone, Debug)]
pub(crate) struct AwaitedEvent {
    pub subject: Subject,
    pub schema: Option<Box<Value>>,
    /// Reading a log must not compile the schema of every wait that the run has ever had.
    compiled: OnceLock<Result<Schema, String>>,
}

impl AwaitedEvent {
    pub(super) fn new(subject: Subject, schema: Option<Box<Value>>) -> Self {
        Self {
            subject,
            schema,
            compiled: OnceLock::new(),
        }
    }

    /// Returns an event's data as the step's output, or how it breaks the wait's schema.
    pub(crate) fn admit(&self, data: &Value) -> Result<Value, String> {
        let Some(document) = &self.schema else {
            return Ok(data.clone());
        };
        let compile = || Schema::new((**document).clone()).map_err(|error| error.to_string());
        let schema = self.compiled.get_or_init(compile).clone()?;
        schema
            .admit(data.clone())
            .map_err(|violations| violations.to_string())
    }
}
