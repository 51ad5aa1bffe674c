//! The open waits of a run, with the one clock that all of their deadlines share.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;
use stipule_plan::policy::Approval;

use super::call::CallRecord;
use super::events::{AwaitedEvent, PassedOver};
use super::mailbox::Mailbox;
use crate::event::{Edit, HumanRequest, Subject, WaitKind};
use crate::serialization::is_default;
use crate::{Path, Timestamp};

/// Something that a run waits for: a person's answer, an event or a time.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Wait {
    /// The step that waits.
    pub step: Path,
    /// What it waits for.
    pub kind: WaitKind,
    /// The text that a person is shown.
    pub message: String,
    /// Who may answer.
    #[serde(flatten)]
    pub approval: Approval,
    /// When the wait times out, or the sleep ends.
    pub expires_at: Option<Timestamp>,
    /// The number of this request among all that the run has made to people, from 1. An event
    /// and a timer have none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub number: u32,
    /// The call that is to be approved, or is in doubt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<HeldCall>,
    /// The `approval` steps that came before a write in doubt.
    #[serde(skip)]
    pub approval_steps: Vec<Path>,
    /// The values that an approval shows, by their labels.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub show: Option<Value>,
    /// The value that an approval lets a person correct.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub edit: Option<Edit>,
    /// The name of the event that the step waits for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<String>,
    /// The key of that event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The first few events with that name and key whose data does not fit the step's schema.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub passed_over: Vec<PassedOver>,
}

impl Wait {
    /// Returns a wait that has none of the details of any kind.
    fn new(step: &Path, kind: WaitKind, message: String, expires_at: Option<Timestamp>) -> Self {
        Self {
            step: step.clone(),
            kind,
            message,
            approval: Approval::default(),
            expires_at,
            number: 0,
            call: None,
            approval_steps: Vec::new(),
            show: None,
            edit: None,
            event: None,
            key: None,
            passed_over: Vec::new(),
        }
    }
}

/// A call that waits for a person.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct HeldCall {
    /// The name of the capability.
    pub capability: String,
    /// The exact arguments of the call.
    pub args: Value,
}

impl From<&CallRecord> for HeldCall {
    fn from(call: &CallRecord) -> Self {
        Self {
            capability: call.capability.clone(),
            args: call.args.clone(),
        }
    }
}

/// A wait of any kind that has not ended.
#[derive(Clone, Debug)]
pub(crate) struct OpenWait {
    pub awaited: Awaited,
    /// When the wait ends if nothing else has ended it.
    pub deadline: Option<Timestamp>,
    /// The position of the wait among all that the run has opened.
    sequence: u32,
}

/// What can end a wait before its deadline.
#[derive(Clone, Debug)]
pub(crate) enum Awaited {
    /// A person's answer that names this exact wait ends it.
    Person(Box<Wait>),
    /// An external event with the right subject and data ends it.
    Event(AwaitedEvent),
    /// Nothing does: the wait is a timer.
    Deadline,
}

impl OpenWait {
    /// Returns the request, if this is a wait for a person.
    pub(crate) fn human_wait(&self) -> Option<&Wait> {
        match &self.awaited {
            Awaited::Person(wait) => Some(wait),
            Awaited::Event(_) | Awaited::Deadline => None,
        }
    }

    /// Describes the wait, which is at `path`, for a run's document.
    pub(super) fn describe(&self, path: &Path, mailbox: &Mailbox) -> Wait {
        match &self.awaited {
            Awaited::Person(wait) => (**wait).clone(),
            Awaited::Event(awaited) => {
                let Subject { name, key } = &awaited.subject;
                let message = format!("Waiting for the event `{name}` with the key `{key}`");
                Wait {
                    event: Some(name.clone()),
                    key: Some(key.clone()),
                    passed_over: awaited.passed_over(mailbox),
                    ..Wait::new(path, WaitKind::Event, message, self.deadline)
                }
            }
            Awaited::Deadline => {
                let message = format!("Sleeping until {}", self.deadline.unwrap_or_default());
                Wait::new(path, WaitKind::Timer, message, self.deadline)
            }
        }
    }

    /// Returns whether the wait's deadline has come by the time `now`.
    pub(crate) fn is_due(&self, now: Timestamp) -> bool {
        self.deadline.is_some_and(|deadline| deadline <= now)
    }
}

/// The open waits of a run, indexed so that no question about them takes a walk over all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Waits {
    by_path: HashMap<Path, OpenWait>,
    /// The paths of the waits, in the order in which they were opened.
    by_sequence: BTreeMap<u32, Path>,
    /// The deadline and the sequence number of each wait that has a deadline.
    deadlines: BTreeSet<(Timestamp, u32)>,
    /// The waits for each subject, by their sequence numbers.
    by_subject: HashMap<Subject, BTreeMap<u32, Path>>,
    /// How many waits of any kind the run has opened.
    total_opened: u32,
    /// How many requests the run has made to people.
    total_human_requests: u32,
    /// How many of those are open.
    open_human_requests: usize,
}

impl Waits {
    pub(crate) fn get(&self, path: &Path) -> Option<&OpenWait> {
        self.by_path.get(path)
    }

    /// Returns the open waits, oldest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Path, &OpenWait)> {
        self.by_sequence
            .values()
            .filter_map(|path| self.by_path.get_key_value(path))
    }

    /// Returns the waits for a subject that have not timed out by `time`, oldest first.
    pub(crate) fn for_subject(
        &self,
        subject: &Subject,
        time: Timestamp,
    ) -> impl Iterator<Item = (&Path, &AwaitedEvent)> {
        let paths = self.by_subject.get(subject).into_iter();
        paths.flat_map(BTreeMap::values).filter_map(move |path| {
            let wait = self.get(path)?;
            match &wait.awaited {
                Awaited::Event(awaited) if !wait.is_due(time) => Some((path, awaited)),
                _ => None,
            }
        })
    }

    pub(super) fn is_asking(&self) -> bool {
        self.open_human_requests > 0
    }

    /// Returns the earliest deadline, unless it is too far off for a store to hold.
    pub(super) fn first_deadline(&self) -> Option<Timestamp> {
        let &(deadline, _) = self.deadlines.first()?;
        (deadline < Timestamp::NEVER).then_some(deadline)
    }

    pub(super) fn open_for_person(
        &mut self,
        path: &Path,
        request: &HumanRequest,
        call: Option<HeldCall>,
    ) {
        self.total_human_requests += 1;
        let expires_at = request.expires_at.map(Timestamp);
        let wait = Wait {
            approval: request.approval.clone(),
            number: self.total_human_requests,
            call,
            approval_steps: request.approval_steps.clone(),
            show: request.show.clone(),
            edit: request.edit.clone(),
            ..Wait::new(path, request.kind, request.message.clone(), expires_at)
        };
        self.open(path, Awaited::Person(Box::new(wait)), expires_at);
    }

    pub(super) fn open_for_event(
        &mut self,
        path: &Path,
        awaited: AwaitedEvent,
        expires_at: Timestamp,
    ) {
        self.open(path, Awaited::Event(awaited), Some(expires_at));
    }

    pub(super) fn open_timer(&mut self, path: &Path, at: Timestamp) {
        self.open(path, Awaited::Deadline, Some(at));
    }

    /// Opens a wait in place of any that the path has.
    fn open(&mut self, path: &Path, awaited: Awaited, deadline: Option<Timestamp>) {
        self.close(path);
        self.total_opened += 1;
        let sequence = self.total_opened;

        if let Some(deadline) = deadline {
            self.deadlines.insert((deadline, sequence));
        }
        match &awaited {
            Awaited::Person(_) => self.open_human_requests += 1,
            Awaited::Event(awaited) => {
                let paths = self.by_subject.entry(awaited.subject.clone()).or_default();
                paths.insert(sequence, path.clone());
            }
            Awaited::Deadline => {}
        }

        let wait = OpenWait {
            awaited,
            deadline,
            sequence,
        };
        self.by_sequence.insert(sequence, path.clone());
        self.by_path.insert(path.clone(), wait);
    }

    pub(super) fn close(&mut self, path: &Path) {
        let Some(wait) = self.by_path.remove(path) else {
            return;
        };
        self.by_sequence.remove(&wait.sequence);

        if let Some(deadline) = wait.deadline {
            self.deadlines.remove(&(deadline, wait.sequence));
        }
        match &wait.awaited {
            Awaited::Person(_) => self.open_human_requests -= 1,
            Awaited::Event(awaited) => {
                if let Some(paths) = self.by_subject.get_mut(&awaited.subject) {
                    paths.remove(&wait.sequence);
                }
            }
            Awaited::Deadline => {}
        }
    }

    pub(super) fn close_all(&mut self) {
        self.by_path.clear();
        self.by_sequence.clear();
        self.deadlines.clear();
        self.by_subject.clear();
        self.open_human_requests = 0;
    }
}
