//! What goes into the machine and what comes out of it: signals, effects and transitions.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_plan::ModelId;
use stipule_plan::policy::{Contract, Port};
use stipule_rollout::{Assignment, Sample};

use crate::capability::CallError;
use crate::event::Event;
use crate::gateway::{Reply, Request, Tool};
use crate::skill_context::SkillContext;
use crate::{Estimate, Failure, Path, Timestamp, store};

/// Something that has happened outside the machine.
#[derive(Debug)]
pub enum Signal {
    /// An [`Effect::Turn`] has ended.
    TurnFinished {
        /// The work that requested the turn.
        path: Path,
        /// The reply, or why no model gave one.
        result: Result<TurnResult, Failure>,
        /// The requests that were sent for the turn and never answered.
        lost: Estimate,
    },
    /// An [`Effect::Call`] has ended.
    CallFinished {
        /// The work that made the call.
        path: Path,
        /// What the adapter returned.
        result: Result<Value, CallError>,
        /// The files that the call has stored for its result.
        files: Vec<FileRef>,
    },
    /// An [`Effect::ReadText`] has ended.
    TextRead {
        /// The digest of the file.
        digest: Digest,
        /// The file's text, or why it has none.
        text: Result<Arc<str>, String>,
    },
    /// An [`Effect::Resolve`] has ended.
    ArgsResolved {
        /// The work that is about to make a call.
        path: Path,
        /// The arguments as the call would really use them.
        args: Result<Value, CallError>,
    },
    /// The time of an [`Effect::Wake`] has come.
    TimerFired {
        /// The work that asked to be woken.
        path: Path,
        /// The time that it asked for.
        at: Timestamp,
    },
    /// Somebody has left a request in the run's inbox, such as an answer or an external event.
    Inbox(store::InboxRequest),
    /// A rollout has picked the version that the machine asked about.
    Assigned(Assignment),
}

/// Something to be done outside the machine, once the events that come with it are durable.
#[derive(Debug)]
pub enum Effect {
    /// Asks a model for one turn.
    Turn(Box<Turn>),
    /// Calls a capability.
    Call {
        /// The work that makes the call.
        path: Path,
        /// Policy's permission for the call, which holds its capability and its arguments.
        port: Port,
        /// The key to send with a write.
        idempotency_key: Option<String>,
        /// When the call is to be abandoned.
        deadline: Option<Timestamp>,
        /// The step's skills, if the capability works on them.
        skills: Option<Box<SkillContext>>,
        /// The files in the arguments that the call may open.
        files: Vec<FileRef>,
    },
    /// Reads the text of a file, for an expression.
    ReadText(FileRef),
    /// Asks a capability's adapter how it would really use some arguments.
    Resolve {
        /// The work that is about to make the call.
        path: Path,
        /// The capability's contract.
        contract: Arc<Contract>,
        /// The arguments as the step or the model gave them.
        args: Value,
    },
    /// Signals the machine at a point in time.
    Wake {
        /// The work to wake.
        path: Path,
        /// When to wake it.
        at: Timestamp,
    },
}

/// Everything that the machine has decided since its driver last asked.
#[derive(Debug, Default)]
pub struct Transition {
    /// The events to append to the log, in one commit.
    pub events: Vec<Event>,
    /// The effects to perform after that commit.
    pub effects: Vec<Effect>,
    /// The samples for the guards of rollouts, which belong in the same commit.
    pub samples: Vec<Sample>,
    /// The scores that monitors have given, which belong in the same commit.
    pub feedback: Vec<store::Feedback>,
    /// The shadows and judges that are to follow, which belong in the same commit.
    pub follow_ups: Vec<store::FollowUp>,
}

/// What the executor needs in order to get one turn answered.
#[derive(Debug)]
pub struct Turn {
    /// The work that requests the turn.
    pub path: Path,
    /// The model to ask, followed by its fallbacks.
    pub models: Arc<[Arc<ModelId>]>,
    /// The request for the gateway. The executor fills in its tools and its sink for deltas.
    pub request: Request,
    /// The capabilities that the model may call.
    pub tools: Vec<ToolOffer>,
    /// The tools as the model has seen them earlier in this conversation. They replace `tools`.
    pub earlier_tools: Option<Vec<Tool>>,
    /// How old a cached answer may be. Without this, the cache is not used.
    pub max_cache_age: Option<Duration>,
    /// The rollout whose candidate model this turn asks. Its answers are cached apart from all
    /// others.
    pub candidate_of: Option<u32>,
    /// When the turn is to be abandoned.
    pub deadline: Option<Timestamp>,
    /// The turn's share of its budgets.
    pub allowance: Allowance,
    /// How often earlier drivers requested this turn, and stopped before it was answered.
    pub interrupted_requests: u32,
}

/// A capability that is offered to a model as a tool.
#[derive(Debug)]
pub struct ToolOffer {
    /// The capability's contract.
    pub contract: Arc<Contract>,
    /// The names of the arguments that the step pins, which the model is not shown.
    pub pinned_args: Vec<String>,
}

/// How much a turn may lose to unanswered requests before it stops trying.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    /// The limit in US dollars, which is infinite if no budget has one.
    pub usd: f64,
    /// The limit in tokens, which is infinite if no budget has one.
    pub tokens: f64,
}

/// A model's reply, with how the executor got it.
#[derive(Debug, Default)]
pub struct TurnResult {
    /// The reply as the gateway or the cache gave it.
    pub reply: Reply,
    /// The cost in US dollars, if it is known.
    pub cost: Option<f64>,
    /// The fallback that answered, if the first model did not.
    pub fallback: Option<Arc<ModelId>>,
    /// Whether the reply came from the response cache.
    pub is_cached: bool,
    /// How long the successful request took.
    pub latency: Duration,
    /// The tools that the model was shown.
    pub tools: Vec<Tool>,
}
