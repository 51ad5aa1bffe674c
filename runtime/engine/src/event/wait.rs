//! What the log stores about waits: requests to people, their answers, and external events.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_plan::policy::{Approval, Principal};

use super::{Edit, ReviewScore};
use crate::Path;
use crate::serialization::{group_unit_variants, is_default};

/// Something that a run asks a person to decide.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HumanRequest {
    /// The kind of answer that is needed.
    pub kind: WaitKind,
    /// The text that the person is shown.
    pub message: String,
    /// Who may answer.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
    /// When the wait times out, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<u64>,
    /// The `approval` steps that came before a write in doubt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approval_steps: Vec<Path>,
    /// The values that the person is shown, by their labels.
    #[serde(default, skip_serializing_if = "is_default")]
    pub show: Option<Value>,
    /// The value that the person may correct.
    #[serde(default, skip_serializing_if = "is_default")]
    pub edit: Option<Edit>,
}

/// The reasons for which a run waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = group_unit_variants(&[]))]
pub enum WaitKind {
    /// A step or a call needs approval.
    Approval,
    /// Somebody has to find out whether a write was applied.
    InDoubt,
    /// A `wait` step needs its event.
    Event,
    /// A `sleep` step needs its time to come.
    Timer,
}

impl WaitKind {
    /// Returns the name that the kind has in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Approval => "approval",
            Self::InDoubt => "in_doubt",
            Self::Event => "event",
            Self::Timer => "timer",
        }
    }

    /// Returns whether it is a person's answer that ends such a wait.
    pub fn is_for_person(self) -> bool {
        matches!(self, Self::Approval | Self::InDoubt)
    }
}

/// A person's answer to a wait, with who gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Response")]
pub struct HumanResponse {
    /// The principal that answered.
    pub by: Principal,
    /// What the person decided.
    pub answer: Answer,
    /// The person's comment.
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
    /// A number that distinguishes this response from an equal one, so that its sender can find out
    /// whether it counted.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub receipt: Option<u32>,
    /// What the answer says of the decisions that proposed the approved value. The commit that
    /// records the answer stores these as feedback.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(skip)]
    pub scores: Vec<ReviewScore>,
}

/// What a person can decide about an approval or a write in doubt.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = group_unit_variants(&["retry"]))]
pub enum Answer {
    /// The step or the call may go ahead.
    Approve,
    /// The step may go ahead, with this value in place of the one that it proposed.
    Correct(Value),
    /// The step or the call must not go ahead.
    Reject,
    /// The call in doubt was applied, with this result.
    Output(Value),
    /// The call in doubt was not applied, and is to be sent again.
    Retry,
    /// The call in doubt is to count as failed.
    Fail,
}

impl Answer {
    /// Describes what a person did who gave this answer, as the end of a sentence.
    pub fn describe(&self) -> &'static str {
        match self {
            Self::Approve => "approved it",
            Self::Correct(_) => "corrected and approved it",
            Self::Reject => "rejected it",
            Self::Output(_) => "marked it as applied",
            Self::Retry => "chose to retry it",
            Self::Fail => "marked it as failed",
        }
    }

    /// Returns the kind of wait that this answer can end.
    pub fn wait_kind(&self) -> WaitKind {
        match self {
            Self::Approve | Self::Correct(_) | Self::Reject => WaitKind::Approval,
            Self::Output(_) | Self::Retry | Self::Fail => WaitKind::InDoubt,
        }
    }
}

/// A message to a run that names no wait. Any wait for its subject can take it, now or later.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExternalEvent {
    /// The store's id for the event. A run ignores an id that it has received before.
    pub id: String,
    /// What the event is about.
    pub subject: Subject,
    /// The data that the wait receives.
    pub data: Value,
    /// The name of the principal that sent the event.
    pub sender: String,
    /// The id that the sender gave the event, if any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub senders_id: Option<String>,
    /// When the event was stored, in milliseconds since 1970. This decides a race with a deadline.
    pub sent_at: u64,
}

/// What an external event is about. An event matches a wait if their subjects are equal.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Subject {
    /// The name of the kind of event, such as `customer.replied`.
    pub name: String,
    /// The thing that the event concerns, such as the number of a ticket.
    pub key: String,
}
