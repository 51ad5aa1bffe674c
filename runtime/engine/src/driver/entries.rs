//! Passing messages from the store to the machine, and decisions from the machine to the store.

use stipule_contracts::Digest;

use crate::event::{self, Event, Fact};
use crate::store::{Entry, InboxMessage, StoreError};
use crate::{Machine, RunState, Signal, Status, Timestamp, Transition};

/// Gives the machine each message, in order.
pub(super) fn read_messages(machine: &mut Machine, messages: &[InboxMessage]) {
    for message in messages {
        machine.decide(Signal::Inbox(message.request.clone()), Timestamp::now());
    }
}

/// Returns the entry that commits a transition, which has led to `state`.
pub(super) fn transition_entry(
    transition: &Transition,
    state: &RunState,
    answered: &[InboxMessage],
) -> Result<Entry, StoreError> {
    Ok(Entry {
        samples: transition.samples.clone(),
        ..events_entry(&transition.events, state, state.status(), answered)?
    })
}

/// Returns the entry that commits some events, which have led to `state`, under a given status.
pub(super) fn events_entry(
    events: &[Event],
    state: &RunState,
    status: Status,
    answered: &[InboxMessage],
) -> Result<Entry, StoreError> {
    let mut entry = status_entry(state, status);
    if !events.is_empty() {
        entry.events = Some(event::encode(events)?);
        entry.blobs = files_in(events);
    }
    entry.read_up_to = answered.last().map(|message| message.number);
    Ok(entry)
}

/// Returns the digest of each file that the run gets with these events.
pub(super) fn files_in(events: &[Event]) -> Vec<Digest> {
    let mut digests = Vec::new();
    for event in events {
        let files = match &event.fact {
            Fact::Admitted(header) => &header.files,
            Fact::FilesAdded(files) => files,
            _ => continue,
        };
        digests.extend(files.iter().map(|file| file.digest.clone()));
    }
    digests
}

/// Returns an entry that releases a run unchanged, with the status that its log gives it.
pub(super) fn unchanged_entry(state: &RunState) -> Entry {
    let status = match state.status() {
        Status::Running => Status::Interrupted,
        at_rest => at_rest,
    };
    status_entry(state, status)
}

fn status_entry(state: &RunState, status: Status) -> Entry {
    Entry {
        wake_at: state.wake_at(),
        is_asking: state.is_asking(),
        ..Entry::of(status)
    }
}
