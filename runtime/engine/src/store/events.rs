//! External events, and the runs that listen for them.
//!
//! An event is stored first and matched later. Sending one copies it into the inbox of every run
//! that listens for its subject. A run that starts to listen gets a copy of each event for that
//! subject that was stored after the run was admitted, except for those that are spent for it:
//!
//! - It has taken the event already.
//! - It is a fork, and its parent had taken the event. A fork counts as admitted with its parent.
//! - Another run of its queue has taken the event, and it is a latecomer to that queue: it had to
//!   wait for its turn, it is a fork, or it has joined again after a failure.
//!
//! The run of a firing counts as admitted when the firing was stored.
//!
//! A run may get a copy more than once, and ignores an id that it has received before.
//!
//! An event whose id is known is a repeat, unless it [replaces](KnownEvent::gives_way_to) the stored
//! one. That is then erased, and the new one is stored under the next [`replacement_id`].

use std::collections::HashMap;
use std::time::Duration;

use async_trait::async_trait;
use serde_json::json;
use stipule_contracts::{Digest, Schema};
use stipule_source::json;

use super::{InboxRequest, StoreError};
use crate::event::{ExternalEvent, Subject};
use crate::{Path, RunId, Timestamp};

/// An event is kept for this long, and beyond that while a run that was admitted before it is
/// unfinished.
pub const EVENT_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

/// The part of a store that holds external events.
#[async_trait]
pub trait EventLog: Send + Sync {
    /// Stores an event, and puts it into the inbox of each run that waits for it.
    ///
    /// The event's `id` must be unique among all subjects, so make it with [`event_id`].
    async fn send_event(&self, event: ExternalEvent) -> Result<Sending, StoreError>;

    /// Returns one page of events, newest first. Events whose data has been erased are left out.
    async fn events(&self, query: EventQuery) -> Result<Vec<StoredEvent>, StoreError>;

    /// Returns a run that waits for any of these subjects at `now`, with that subject.
    async fn find_listener(
        &self,
        subjects: Vec<String>,
        now: Timestamp,
    ) -> Result<Option<(RunId, String)>, StoreError>;
}

/// The outcome of sending an event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sending {
    /// The event is stored.
    Stored {
        /// The runs that now have it in their inboxes, in the order of their ids.
        woken: Vec<RunId>,
    },
    /// An event with this id is stored already, so nothing was done.
    Repeated,
    /// Runs wait for the subject, and none of them accepts the data. Nothing was stored.
    Refused(Mismatch),
}

/// The reason why one wait does not accept an event's data.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mismatch {
    /// The run that waits.
    pub run: RunId,
    /// The path of the step that waits.
    pub step: String,
    /// How the data breaks that step's schema.
    pub violations: String,
}

/// The conditions that listed events must all meet, and the page to return.
#[derive(Clone, Debug, Default)]
pub struct EventQuery {
    /// Keeps the events with this name.
    pub name: Option<String>,
    /// Keeps the events with this key.
    pub key: Option<String>,
    /// Starts the page after the event with this `number`.
    pub before: Option<i64>,
    /// The largest number of events to return.
    pub limit: u32,
}

/// An event as a list shows it.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    /// The event's place in the store, which [`EventQuery::before`] takes.
    pub number: i64,
    /// The event as it was sent.
    pub event: ExternalEvent,
    /// The runs that have taken it, in the order of their ids.
    pub taken_by: Vec<RunId>,
}

/// What one commit changes about the events that a run waits for.
#[derive(Clone, Debug, Default)]
pub struct Listening {
    /// The waits that start to listen. Each replaces any earlier wait of its step.
    pub started: Vec<Listener>,
    /// The steps that no longer listen.
    pub stopped: Vec<Path>,
    /// The ids of the events that the run has taken.
    pub taken: Vec<String>,
    /// In a run's first entry, the number of the latest event when the run was asked for, if that
    /// was earlier. The run gets the later events, and is a latecomer if there are any already.
    pub events_after: Option<i64>,
}

/// One step that waits for an event.
#[derive(Clone, Debug)]
pub struct Listener {
    /// The step that waits.
    pub step: Path,
    /// The subject, as [`subject_digest`] gives it.
    pub subject: Digest,
    /// The JSON Schema that the data must fit, as text.
    pub schema: Option<String>,
    /// The wait's deadline. Only an event that is sent before it can end the wait.
    pub expires_at: Timestamp,
}

/// What [`choose_receivers`] needs of a listener that a store has kept.
#[derive(Clone, Debug)]
pub struct StoredListener {
    /// The run that waits.
    pub run: RunId,
    /// The path of the step that waits.
    pub step: String,
    /// The JSON Schema that the data must fit, as text.
    pub schema: Option<String>,
}

/// The latest event that a store has for a sender's id.
#[derive(Clone, Debug)]
pub struct KnownEvent {
    /// The id under which it is stored.
    pub id: String,
    /// The text of its [`InboxRequest`], unless that has been erased.
    pub request: Option<String>,
    /// Whether any run has taken it.
    pub is_taken: bool,
}

impl KnownEvent {
    /// Returns whether `event` is no repeat of it, but a correction: no run has taken it, every
    /// open wait refuses it, and the data differs.
    pub fn gives_way_to(&self, event: &ExternalEvent, listeners: &[StoredListener]) -> bool {
        let request = self.request.as_deref().map(json::parse_trusted);
        let Some(Ok(InboxRequest::Event(stored))) = request else {
            return false;
        };
        !self.is_taken
            && !json::is_same(&stored.data, &event.data)
            && matches!(choose_receivers(&stored, listeners), Sending::Refused(_))
    }
}

impl Listening {
    /// Returns whether nothing changes.
    pub fn is_empty(&self) -> bool {
        self.started.is_empty() && self.stopped.is_empty() && self.taken.is_empty()
    }

    /// Returns the subjects of the waits that start to listen, each once.
    pub fn new_subjects(&self) -> Vec<&str> {
        let mut subjects = Vec::new();
        for listener in &self.started {
            subjects.push(listener.subject.as_str());
        }
        subjects.sort_unstable();
        subjects.dedup();
        subjects
    }
}

impl StoredEvent {
    /// Reads an event that is stored as the text of its [`InboxRequest`].
    pub fn parse(number: i64, request: &str, taken_by: Vec<RunId>) -> Result<Self, StoreError> {
        let InboxRequest::Event(event) = json::parse_trusted(request)? else {
            return Err(StoreError::Damaged(format!("event {number} is no event")));
        };
        Ok(Self {
            number,
            event,
            taken_by,
        })
    }
}

/// Returns the id under which an event is stored. The sender's own id is a repeat only within its
/// subject. Without one, the event gets an id that no other has.
pub fn event_id(subject: &Subject, senders_id: Option<&str>) -> String {
    match senders_id {
        Some(id) => Digest::of(&json!([subject.name, subject.key, id])).to_string(),
        None => format!("{:032x}", fastrand::u128(..)),
    }
}

/// Returns the id of the event that replaces another. It needs its own, since a run that has
/// received the other would ignore it.
pub fn replacement_id(replaced: &str) -> String {
    Digest::of(&json!([replaced])).to_string()
}

/// Returns the form in which a subject is indexed. It has a fixed length and no odd characters.
pub fn subject_digest(subject: &Subject) -> Digest {
    Digest::of(&json!([subject.name, subject.key]))
}

/// Decides what becomes of a new event, given the waits for its subject that have not timed out.
/// The result is never [`Sending::Repeated`].
pub fn choose_receivers(event: &ExternalEvent, listeners: &[StoredListener]) -> Sending {
    // Runs of one workflow have the same schema, so each is compiled only once.
    let mut verdicts = HashMap::new();
    let mut woken = Vec::new();
    let mut mismatch = None;

    for listener in listeners {
        let mut verdict = &None;
        if let Some(schema) = &listener.schema {
            let check = || violations(schema, event);
            verdict = verdicts.entry(schema).or_insert_with(check);
        }

        match verdict {
            None => woken.push(listener.run.clone()),
            Some(violations) if mismatch.is_none() => {
                mismatch = Some(Mismatch {
                    run: listener.run.clone(),
                    step: listener.step.clone(),
                    violations: violations.clone(),
                });
            }
            Some(_) => {}
        }
    }

    if let Some(mismatch) = mismatch
        && woken.is_empty()
    {
        return Sending::Refused(mismatch);
    }
    woken.sort_unstable_by(|left, right| left.0.cmp(&right.0));
    woken.dedup();
    Sending::Stored { woken }
}

/// Describes how an event's data breaks a schema. A schema that cannot be read refuses nothing
/// here, since the run validates the data again.
fn violations(schema: &str, event: &ExternalEvent) -> Option<String> {
    let document = json::parse_trusted(schema).ok()?;
    let schema = Schema::new(document).ok()?;
    let violations = schema.admit(event.data.clone()).err()?;
    Some(violations.to_string())
}
