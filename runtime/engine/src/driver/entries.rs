//! Passing messages from the store to the machine, and decisions from the machine to the store.

use stipule_contracts::Digest;

use super::listeners::Listeners;
use super::notices::notices_of;
use crate::event::{self, Event, Fact, RunHeader, WhenBusy};
use crate::store::decisions::DecisionIndexer;
use crate::store::{Entry, IfBusy, InboxMessage, InboxRequest, Queue, StoreError};
use crate::{Machine, Observer, Progress, RunState, Signal, Status, Timestamp, Transition};

/// What a run's next entry depends on, as of the last entry that was made for it.
#[derive(Default)]
pub(super) struct EntryContext {
    pub listeners: Listeners,
    pub indexer: DecisionIndexer,
}

impl EntryContext {
    /// Returns the context after a stored run's events, which have led to `state`.
    pub(super) fn after(events: &[Event], state: &RunState) -> Self {
        Self {
            listeners: Listeners::of(state),
            indexer: DecisionIndexer::after(events, state),
        }
    }

    /// Tells an observer of the decisions that have been indexed. Call this once they are durable.
    pub(super) fn report_decisions(&mut self, observer: &Observer) {
        let rows = self.indexer.take_latest();
        if !rows.is_empty() {
            observer(Progress::Indexed(&rows));
        }
    }
}

/// Gives the machine each message, in order.
pub(super) fn read_messages(machine: &mut Machine, messages: &[InboxMessage]) {
    for message in messages {
        machine.decide(Signal::Inbox(message.request.clone()), Timestamp::now());
    }
}

/// Gives the machine the external events among some messages. This comes before whatever could let
/// a wait time out, so that an event that was sent in time wins. The machine ignores these events
/// when it reads all the messages later.
pub(super) fn read_external_events(machine: &mut Machine, messages: &[InboxMessage]) {
    for message in messages {
        match message.request {
            InboxRequest::Event(_) => {
                machine.decide(Signal::Inbox(message.request.clone()), Timestamp::now());
            }
            // A run must not take an event that was sent after it was cancelled.
            InboxRequest::Cancel { .. } => break,
            InboxRequest::Answer { .. } | InboxRequest::Fork { .. } => {}
        }
    }
}

/// Returns the entry that commits a transition, which has led to `state`.
pub(super) fn transition_entry(
    transition: &Transition,
    state: &RunState,
    answered: &[InboxMessage],
    context: &mut EntryContext,
) -> Result<Entry, StoreError> {
    let status = state.status();
    let mut entry = events_entry(&transition.events, state, status, answered, context)?;
    entry.samples.clone_from(&transition.samples);
    entry.feedback.extend_from_slice(&transition.feedback);
    entry.follow_ups.clone_from(&transition.follow_ups);
    Ok(entry)
}

/// Returns the entry that commits some events, which have led to `state`, under a given status.
pub(super) fn events_entry(
    events: &[Event],
    state: &RunState,
    status: Status,
    answered: &[InboxMessage],
    context: &mut EntryContext,
) -> Result<Entry, StoreError> {
    let mut entry = status_entry(state, status);
    if !events.is_empty() {
        entry.events = Some(event::encode(events)?);
        entry.blobs = files_in(events);
        entry.listening = context.listeners.update(events, state);
        entry.decisions = context.indexer.index(events, state);
        entry.notices = notices_of(events, state);
        entry.feedback.extend(event::feedback_of_reviews(events));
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
        queue: queue_of(&state.header),
        ..Entry::of(status)
    }
}

/// Returns the queue in which a run takes turns.
pub(super) fn queue_of(header: &RunHeader) -> Option<Queue> {
    let group = header.concurrency.as_ref()?;
    Some(Queue::new(&header.workflow, &group.key, group.limit))
}

/// Returns what the store does with a new run if its queue is busy. `admission` has the events that
/// record the run and start no work.
pub(super) fn if_busy(header: &RunHeader, admission: &[Event]) -> Result<IfBusy, StoreError> {
    // A fork is a repair of work that has been accepted, so it is never turned away.
    match &header.concurrency {
        Some(group) if group.when_busy == WhenBusy::Queue || header.parent.is_some() => {
            Ok(IfBusy::Wait(event::encode(admission)?))
        }
        _ => Ok(IfBusy::Reject),
    }
}
