//! The external events that a run has received, kept until a wait takes them.

use std::collections::{HashMap, VecDeque};

use serde_json::Value;

use crate::Timestamp;
use crate::event::{ExternalEvent, Subject};

/// A queue of external events for each subject.
#[derive(Clone, Debug, Default)]
pub(crate) struct Mailbox {
    /// The events that no wait has taken, oldest first.
    unread: HashMap<Subject, VecDeque<UnreadEvent>>,
    /// The subject of every event that the run has ever received, by the event's id.
    received: HashMap<String, Subject>,
}

/// An external event that no wait has taken yet.
#[derive(Clone, Debug)]
pub(crate) struct UnreadEvent {
    pub id: String,
    pub senders_id: Option<String>,
    pub sender: String,
    pub sent_at: Timestamp,
    pub data: Value,
}

impl Mailbox {
    /// Returns whether the run has received an event with this id, even if it has been taken since.
    pub(crate) fn has_received(&self, id: &str) -> bool {
        self.received.contains_key(id)
    }

    /// Returns the events for a subject that no wait has taken, oldest first.
    pub(crate) fn unread(&self, subject: &Subject) -> impl Iterator<Item = &UnreadEvent> {
        self.unread.get(subject).into_iter().flatten()
    }

    pub(super) fn add(&mut self, event: &ExternalEvent) {
        self.received
            .insert(event.id.clone(), event.subject.clone());

        let queue = self.unread.entry(event.subject.clone()).or_default();
        queue.push_back(UnreadEvent {
            id: event.id.clone(),
            senders_id: event.senders_id.clone(),
            sender: event.sender.clone(),
            sent_at: Timestamp(event.sent_at),
            data: event.data.clone(),
        });
    }

    /// Drops the events that no wait has taken, so that each can be received again.
    pub(super) fn forget_unread(&mut self) {
        for event in std::mem::take(&mut self.unread).into_values().flatten() {
            self.received.remove(&event.id);
        }
    }

    /// Removes an unread event, and returns its data.
    pub(super) fn take(&mut self, id: &str) -> Option<Value> {
        let subject = self.received.get(id)?;
        let queue = self.unread.get_mut(subject)?;
        let index = queue.iter().position(|event| event.id == id)?;
        queue.remove(index).map(|event| event.data)
    }
}
