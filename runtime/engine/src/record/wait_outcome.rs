//! How each of a run's waits for an event has ended.

use std::collections::HashMap;

use serde::Serialize;

use crate::event::{Event, Fact};
use crate::{FailureKind, Path, Timestamp};

/// One attempt of a `wait` step that has taken an event, or has timed out.
#[derive(Clone, Debug, Serialize)]
pub struct WaitOutcome {
    /// The step that has waited.
    pub step: Path,
    /// The name of the event that it has waited for.
    pub event: String,
    /// The key of that event.
    pub key: String,
    /// The deadline of the wait.
    pub expires_at: Timestamp,
    /// The event that has ended the wait, or nothing if it has timed out.
    pub taken: Option<TakenEvent>,
}

/// Where an event that has ended a wait came from.
#[derive(Clone, Debug, Serialize)]
pub struct TakenEvent {
    /// The id that the sender has given.
    pub id: Option<String>,
    /// The principal that has sent it.
    pub sender: String,
    /// When it was sent.
    pub sent_at: Timestamp,
}

impl WaitOutcome {
    /// Returns the outcomes that a log has, in the order in which the waits have ended.
    pub fn all_in<'a>(log: impl IntoIterator<Item = &'a Event>) -> Vec<Self> {
        let mut received = HashMap::new();
        let mut open = HashMap::new();
        let mut outcomes = Vec::new();

        for Event { path, fact, at } in log {
            match fact {
                Fact::EventReceived(event) => {
                    let taken = TakenEvent {
                        id: event.senders_id.clone(),
                        sender: event.sender.clone(),
                        sent_at: Timestamp(event.sent_at),
                    };
                    received.insert(&event.id, taken);
                }
                Fact::EventAwaited {
                    subject,
                    expires_at,
                    ..
                } => {
                    let wait = Self {
                        step: path.clone(),
                        event: subject.name.clone(),
                        key: subject.key.clone(),
                        expires_at: Timestamp(*expires_at),
                        taken: None,
                    };
                    open.insert(path, wait);
                }
                Fact::EventTaken { id } => {
                    if let Some(wait) = open.remove(path) {
                        let taken = received.remove(id);
                        outcomes.push(Self { taken, ..wait });
                    }
                }
                // A wait that is given up early fails with the kind of another step's failure.
                Fact::Failed { failure, .. } | Fact::RetryScheduled { failure, .. } => {
                    if let Some(wait) = open.remove(path)
                        && failure.kind == FailureKind::Timeout
                        && wait.expires_at <= *at
                    {
                        outcomes.push(wait);
                    }
                }
                _ => {}
            }
        }
        outcomes
    }
}
