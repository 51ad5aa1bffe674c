//! Which external events a run waits for: what its store must know, and what a sender is told.

use std::sync::OnceLock;

use indexmap::IndexSet;
use serde_json::Value;
use stipule_contracts::Schema;

use super::RunState;
use crate::Timestamp;
use crate::event::{Event, Fact, Subject};

/// The events that can end one wait.
#[derive(Clone, Debug)]
pub(crate) struct AwaitedEvent {
    pub subject: Subject,
    schema: Option<Box<Value>>,
    /// Reading a log must not compile the schema of every wait that the run has ever had.
    compiled: OnceLock<Result<Schema, String>>,
}

/// How a run's open waits would take an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EventFit {
    /// No wait is open for the event's subject.
    NotAwaited,
    /// A wait would take it.
    Fits,
    /// Its data breaks the schema of every wait for its subject. The text says how, for the oldest.
    Unfit(String),
}

/// What one commit changes in the events that a run listens for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Listening {
    /// The subjects of the waits that it opens. The run may already listen for them.
    pub started: Vec<Subject>,
    /// The subjects for which it leaves no wait open.
    pub stopped: Vec<Subject>,
    /// The ids of the events that waits take in it.
    pub taken: Vec<String>,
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

impl RunState {
    /// Returns how the run's open waits would take an event that is sent at the time `now`.
    pub fn event_fit(&self, subject: &Subject, data: &Value, now: Timestamp) -> EventFit {
        let mut fit = EventFit::NotAwaited;
        for (_, awaited) in self.open_waits.for_subject(subject, now) {
            match awaited.admit(data) {
                Ok(_) => return EventFit::Fits,
                Err(reason) if fit == EventFit::NotAwaited => fit = EventFit::Unfit(reason),
                Err(_) => {}
            }
        }
        fit
    }

    /// Returns what the `events` that have led to this state change in what the run listens for.
    pub fn listening_after(&self, events: &[Event]) -> Listening {
        let mut listening = Listening::default();
        if self.subjects.is_empty() {
            return listening;
        }

        let mut opened = IndexSet::new();
        let mut closed = IndexSet::new();
        for event in events {
            match &event.fact {
                Fact::EventAwaited { subject, .. } => {
                    opened.insert(subject);
                }
                Fact::EventTaken { id } => {
                    listening.taken.push(id.clone());
                    closed.extend(self.subjects.get(&event.path));
                }
                Fact::Failed { .. } | Fact::RetryScheduled { .. } => {
                    closed.extend(self.subjects.get(&event.path));
                }
                Fact::Cancelled { .. } => closed.extend(self.subjects.values()),
                _ => {}
            }
        }

        for subject in opened {
            if self.open_waits.has_subject(subject) {
                listening.started.push(subject.clone());
            }
        }
        for subject in closed {
            if !self.open_waits.has_subject(subject) {
                listening.stopped.push(subject.clone());
            }
        }
        listening
    }
}
