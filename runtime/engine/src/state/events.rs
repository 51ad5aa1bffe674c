//! Which external events can end a wait.

use std::sync::OnceLock;

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_contracts::Schema;

use super::mailbox::Mailbox;
use crate::Timestamp;
use crate::event::Subject;

/// A wait describes at most this many of the events that it has passed over.
const MAX_PASSED_OVER: usize = 10;

/// An event that has not ended a wait, because of its data.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct PassedOver {
    /// The id that the sender has given.
    pub id: Option<String>,
    /// The principal that has sent it.
    pub sender: String,
    /// When it was sent.
    pub sent_at: Timestamp,
    /// How its data breaks the schema.
    pub reason: String,
}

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

    /// Returns the first events of a mailbox that have this subject, and do not fit the schema.
    pub(super) fn passed_over(&self, mailbox: &Mailbox) -> Vec<PassedOver> {
        let mut passed_over = Vec::new();
        for event in mailbox.unread(&self.subject).take(MAX_PASSED_OVER) {
            if let Err(reason) = self.admit(&event.data) {
                passed_over.push(PassedOver {
                    id: event.senders_id.clone(),
                    sender: event.sender.clone(),
                    sent_at: event.sent_at,
                    reason,
                });
            }
        }
        passed_over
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
