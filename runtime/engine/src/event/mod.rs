//! The events that make up a run's log.
//!
//! These types are the stored format, and every later release must read what an earlier one wrote.
//! Add variants and defaulted fields, but never change or reuse one.

mod call;
mod edit;
mod encoding;
mod fork;
mod header;
mod review;
mod wait;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_plan::ModelId;
pub use stipule_plan::{ConcurrencyGroup, WhenBusy};
use stipule_rollout::Assignment;

pub use self::call::{CallEnding, CallOutcome, CallProposal, CallPurpose};
pub use self::edit::Edit;
pub use self::encoding::{decode, encode};
pub use self::fork::{CarriedItem, CarriedLoop, ItemError, KeptDetails, LoopSummary};
pub(crate) use self::header::FIRST_RELEASE;
pub use self::header::{RunHeader, SkillPin};
pub use self::review::ReviewScore;
pub(crate) use self::review::feedback_of_reviews;
pub use self::wait::{Answer, ExternalEvent, HumanRequest, HumanResponse, Subject, WaitKind};
use crate::gateway::{Reply, Tool};
use crate::serialization::is_default;
use crate::skill_context::SkillUse;
use crate::{Failure, Path, RunId, Status, Timestamp};

/// A fact, with when and where it happened.
#[derive(Clone, Debug)]
pub struct Event {
    /// When the machine recorded the fact.
    pub at: Timestamp,
    /// The work that the fact is about. Facts about the whole run are at the root.
    pub path: Path,
    /// What happened.
    pub fact: Fact,
}

/// Something that has happened in a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    // Facts about the whole run.
    /// The run was created. Every log begins with this.
    Admitted(Box<RunHeader>),
    /// A new driver has taken over. If the run had failed, the work that failed it is open again.
    Resumed {
        /// The version of stipule that the new driver runs.
        runtime_version: String,
        /// The model that replaces all others from here on, if there is one.
        #[serde(default, skip_serializing_if = "is_default")]
        forced_model: Option<String>,
    },
    /// Nothing can go on until one of the run's waits ends.
    Paused,
    /// Somebody cancelled the run.
    Cancelled {
        /// The name of whoever cancelled it.
        by: String,
    },
    /// The driver was asked to stop, as at Ctrl-C or a shutdown, and has released the run.
    Stopped,
    /// That run is a fork of this one, and shares its record of writes.
    Forked(RunId),
    /// A rollout has decided which version of a skill the run gets.
    Assigned(Box<Assignment>),
    /// A call has returned these files, which the run now holds.
    FilesAdded(Vec<FileRef>),
    /// A fork brings these items from its parent, and keeps them when their loop starts.
    ItemsCarried {
        /// The path of the loop.
        step: Path,
        /// The items that succeeded.
        carried: Box<CarriedLoop>,
    },

    // Facts about a step, an item or a round.
    /// The step is skipped, because its `when` is false.
    Skipped,
    /// The step is skipped, because the approval at that path was not given.
    HeldBack(Path),
    /// A fork takes the result of this step, item or round over from its parent.
    Kept {
        /// The step's status in the parent.
        status: Status,
        /// The step's output in the parent.
        output: Value,
        /// The step's failure in the parent.
        failure: Option<Failure>,
        /// The approval that was not given, if that is why the step was skipped.
        #[serde(default, skip_serializing_if = "is_default")]
        held_back_by: Option<Path>,
        /// An approval inside the step's child workflow that was not given, and that holds later
        /// steps back.
        #[serde(default, skip_serializing_if = "is_default")]
        refused_inside: Option<Path>,
        /// What else is known of a loop or an item.
        #[serde(default, skip_serializing_if = "is_default")]
        details: Option<Box<KeptDetails>>,
    },
    /// The step's `for_each` has been evaluated.
    LoopStarted {
        /// The items that the step runs for.
        items: Vec<Value>,
    },
    /// Every item has ended. The step's output is the list of their outputs.
    LoopEnded {
        /// The failure of the earliest item that failed. Such an item's output is null.
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
    },
    /// An attempt begins.
    Started(Box<AttemptStart>),
    /// The attempt has failed, and another will follow.
    RetryScheduled {
        /// Why the attempt failed.
        failure: Failure,
        /// When the next attempt begins, in milliseconds since 1970.
        at: u64,
    },
    /// The work has succeeded, with this output.
    Succeeded(Value),
    /// The work has failed, and has no attempt left.
    Failed {
        /// Why the work failed.
        failure: Failure,
        /// Whether the run goes on regardless.
        #[serde(default, skip_serializing_if = "is_default")]
        tolerated: bool,
    },

    // Facts about a conversation with a model.
    /// The skill's `prompt` template has made this first user message.
    Prompted(String),
    /// The attempt uses this version of a skill, beside the skill that its step runs.
    SkillUsed(Box<SkillUse>),
    /// This model is about to be asked for a turn.
    TurnRequested(Arc<ModelId>),
    /// A model has replied.
    TurnAnswered {
        /// The reply, without the reasoning at the start of its text.
        reply: Reply,
        /// The reasoning that the model wrote before its answer.
        #[serde(default, skip_serializing_if = "is_default")]
        reasoning: Option<String>,
        /// The turn's cost in US dollars, if it is known.
        #[serde(default, skip_serializing_if = "is_default")]
        cost: Option<f64>,
        /// The fallback that answered, if the model that was asked was not available.
        #[serde(rename = "stand_in", default, skip_serializing_if = "is_default")]
        fallback: Option<Arc<ModelId>>,
        /// Whether the reply came from the response cache.
        #[serde(default, skip_serializing_if = "is_default")]
        is_cached: bool,
        /// The provider's own time, without retries and queues. Only rollouts and rehearsals record
        /// it.
        #[serde(default, skip_serializing_if = "is_default")]
        millis: u64,
    },
    /// The model has called one of these tools, and is shown the same ones for the rest of its
    /// conversation.
    ToolsOffered(Vec<Tool>),
    /// The model is shown at most this many bytes of each tool result that it has yet to read.
    ResultsShortened(usize),
    /// Requests of the turn were sent and never answered, so the provider may have charged for
    /// them.
    RequestsLost(Estimate),
    /// The answer was invalid, and the model is sent this request to repair it.
    RepairAsked(String),

    // Facts about a call. A path has one call open at a time, so they refer to its latest.
    /// A call has been opened, with its final arguments.
    CallProposed(Box<CallProposal>),
    /// Policy allows the call, now or once it is approved.
    CallAllowed {
        /// The rule that allows the call, as it is shown to people.
        rule: String,
        /// The key under which the rule's calls are counted.
        rule_key: String,
    },
    /// The call is about to be sent. From here until it ends, a write may have been applied.
    CallSent,
    /// The call is over.
    CallEnded(Box<CallEnding>),

    // Facts about waits. A path has one wait open at a time.
    /// The work waits for a person.
    WaitOpened(Box<HumanRequest>),
    /// A person has answered, which ends the wait.
    WaitAnswered(Box<HumanResponse>),
    /// The work waits for an external event.
    EventAwaited {
        /// The subject of the events that can end the wait.
        subject: Subject,
        /// When the wait times out, in milliseconds since 1970.
        expires_at: u64,
        /// The schema that the event's data must fit, if there is one.
        #[serde(default, skip_serializing_if = "is_default")]
        schema: Option<Box<Value>>,
    },
    /// An external event has been put in the run's mailbox. This fact is at the root.
    EventReceived(Box<ExternalEvent>),
    /// The work has taken an event out of the mailbox, which ends its wait.
    EventTaken {
        /// The id of the event.
        id: String,
    },
    /// The work waits for a point in time.
    TimerSet {
        /// When the wait ends, in milliseconds since 1970.
        at: u64,
    },
}

/// The number of a rollout, and the key by which it assigns a version to a run.
pub type AssignmentKey = (u32, Digest);

/// What an attempt starts with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AttemptStart {
    /// The kind of work that the attempt does.
    #[serde(rename = "by")]
    pub kind: StepKind,
    /// The evaluated input of the step.
    pub input: Value,
    /// The steps whose decisions the input was made from.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream: Vec<Path>,
    /// The arguments that the step pins, for each capability of its skill.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub scope: Map<String, Value>,
    /// The rollout and the key by which the skill's version was picked.
    #[serde(rename = "lot", default, skip_serializing_if = "is_default")]
    pub assignment_key: Option<AssignmentKey>,
    /// How rollouts have affected the choice of the model, unless the assignment says that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub model_reason: Option<Box<str>>,
}

/// The kinds of work that have attempts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// The step runs a skill. The text is the reference of one of the run's pins.
    Skill(String),
    /// The step calls a capability.
    Call,
    /// The step asks a person for approval.
    Approval,
    /// The step waits for an event.
    Wait,
    /// The step waits for a time.
    Sleep,
    /// The step runs a child workflow.
    Workflow,
}

/// An estimate of what requests that were never answered may have used.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The number of such requests.
    pub requests: u64,
    /// Their input and output tokens together.
    pub tokens: u64,
    /// Their cost in US dollars. It is absent if a model's price is unknown.
    pub usd: Option<f64>,
}

impl Default for Estimate {
    fn default() -> Self {
        Self {
            requests: 0,
            tokens: 0,
            usd: Some(0.0),
        }
    }
}

impl Estimate {
    /// Returns whether the requests are known to have cost nothing, as with a model that is free.
    pub(crate) fn is_free(&self) -> bool {
        self.usd == Some(0.0)
    }
}
