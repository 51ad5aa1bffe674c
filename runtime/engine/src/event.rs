//! The facts that make up a run's log.
//!
//! These types are the stored format. Add variants and defaulted fields; never change or reuse one.

use schemars::JsonSchema;
use serde::de::Error;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stipule_contracts::{Digest, SkillId, Version, json};
use stipule_plan::policy::{Approval, Principal};
use stipule_plan::{Arm, ModelId};
use stipule_rollout::Assignment;

use crate::gateway::{Reply, Tool};
use crate::{Estimate, Failure, Outcome, Path, RunId, Status, Timestamp, WaitKind};

pub(crate) const FIRST_RELEASE: &str = "0.1.0";

#[derive(Clone, Debug)]
pub struct Event {
    pub at: Timestamp,
    pub path: Path,
    pub fact: Fact,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Admitted(Box<RunHeader>),
    /// A new driver has taken over. If the run had failed, the work that failed it is open again.
    Resumed {
        runtime_version: String,
        #[serde(default, skip_serializing_if = "is_default")]
        forced_model: Option<String>,
    },
    /// Nothing can go on until a person answers.
    Paused,
    Cancelled {
        by: String,
    },
    /// The driver was asked to stop, as at Ctrl-C or a shutdown, and has let the run go.
    Stopped,
    /// That run is a fork of this one, and shares its record of writes.
    Forked(RunId),
    /// A rollout has said which version the run gets.
    Assigned(Box<Assignment>),

    Skipped,
    /// It is skipped, because the approval at that path was not given.
    HeldBack(Path),
    /// A fork takes this step's result over from its parent.
    Kept {
        status: Status,
        output: Value,
        failure: Option<Failure>,
        #[serde(default, skip_serializing_if = "is_default")]
        held_back_by: Option<Path>,
        /// An approval inside the step's child workflow that was not given, and that holds later
        /// steps back.
        #[serde(default, skip_serializing_if = "is_default")]
        refused_inside: Option<Path>,
    },
    LoopStarted {
        items: Vec<Value>,
    },
    /// The loop's output is its items' outputs. With a failure, some of those are null.
    LoopEnded {
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
    },
    /// An attempt begins.
    Started(Box<Start>),
    /// The user's turn, as the skill's `prompt` made it.
    Prompted(String),
    TurnRequested(std::sync::Arc<ModelId>),
    TurnAnswered {
        reply: Reply,
        /// The thoughts that the model wrote before its answer. The reply's text is without them.
        #[serde(default, skip_serializing_if = "is_default")]
        reasoning: Option<String>,
        /// In US dollars, if it is known.
        #[serde(default, skip_serializing_if = "is_default")]
        cost: Option<f64>,
        /// The model that answered, if the one that was asked was not available.
        #[serde(default, skip_serializing_if = "is_default")]
        stand_in: Option<std::sync::Arc<ModelId>>,
        #[serde(default, skip_serializing_if = "is_default")]
        is_cached: bool,
        /// The provider's own time, without retries and queues. Only rollouts and rehearsals record
        /// it.
        #[serde(default, skip_serializing_if = "is_default")]
        millis: u64,
    },
    /// The model has called one of these tools, and is shown the same for the rest of its
    /// conversation.
    ToolsOffered(Vec<Tool>),
    /// The model sees at most so many bytes of each tool result that it has yet to read.
    ResultsShortened(usize),
    /// Requests of the turn were sent and never answered, so the provider may have charged for
    /// them.
    RequestsLost(Estimate),
    /// The answer was invalid, and this is what the model is told.
    RepairAsked(String),
    /// The facts about a call are about the path's latest, since it has one open at a time.
    CallProposed(Box<Proposal>),
    /// Policy lets the call through under this rule, now or once it is approved.
    CallAllowed {
        rule: String,
        rule_key: String,
    },
    /// The intent to send. From here until it ends, a write may have been applied.
    CallSent,
    CallEnded(Box<Ending>),
    WaitOpened(Box<Question>),
    WaitAnswered(Box<Response>),
    /// The attempt has failed, and the next begins at `at`.
    RetryScheduled {
        failure: Failure,
        at: u64,
    },
    Succeeded(Value),
    Failed {
        failure: Failure,
        /// Whether the run goes on regardless.
        #[serde(default, skip_serializing_if = "is_default")]
        tolerated: bool,
    },
}

/// What a run was asked to do, and the sources that it is pinned to.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunHeader {
    pub id: RunId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub parent: Option<RunId>,
    /// The run whose step this one tries a candidate on.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shadow_of: Option<RunId>,
    pub workflow: String,
    pub workflow_digest: Digest,
    pub steps: Vec<String>,
    pub skills: Vec<Pin>,
    /// Its child workflows, by the names that steps call them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workflows: Vec<(String, Digest)>,
    pub input: Value,
    pub principal: Principal,
    pub runtime_version: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced_model: Option<String>,
    /// What a fork has kept of its parent's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub language: Option<Language>,
    /// Whether this fork may send writes that the runs it is related to have sent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeats_writes: bool,
    /// The capabilities that passed the flow check only with an approval. They keep it, whatever
    /// policy says later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flows_needing_approval: Vec<String>,
    /// The W3C `traceparent` of whoever asked for the run, so that its spans join that trace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub traceparent: Option<String>,
}

/// A run's language skills.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Language {
    pub step: Path,
    pub resolved: Value,
}

impl RunHeader {
    /// Whether stipule 0.1.0 started the run. Its logs do not name a run's forks, or the approvals
    /// before a write.
    pub fn is_of_first_release(&self) -> bool {
        self.runtime_version == FIRST_RELEASE
    }

    pub fn pin(&self, reference: &str) -> Option<&Pin> {
        self.skills.iter().find(|pin| pin.reference == reference)
    }
}

/// What one of the workflow's references to a skill stood for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pin {
    pub reference: String,
    pub id: SkillId,
    pub version: Version,
    pub digest: Digest,
    pub briefing: Digest,
    pub arm: Arm,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollout: Option<u32>,
}

/// A rollout's number, and a key.
pub type AssignmentKey = (u32, Digest);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Start {
    #[serde(rename = "by")]
    pub doer: StepKind,
    pub input: Value,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream: Vec<Path>,
    /// For each capability of a skill, the arguments that are pinned.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub scope: Map<String, Value>,
    /// The rollout, and the key, that its version was picked by.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lot: Option<AssignmentKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    /// The reference of one of the run's pins.
    Skill(String),
    Call,
    Approval,
    Workflow,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub capability: String,
    pub args: Value,
    pub purpose: Purpose,
    /// The same for the same call in another attempt, or asked again after it failed.
    pub identity: String,
    /// Absent for a call that only reads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idempotency_key: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Step,
    /// The name of the context entry.
    Context(String),
    /// Composing what the step's system prompt gains.
    Guidance,
    /// The id that the model gave the call.
    Tool(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    Succeeded(Value),
    /// An earlier attempt made this very write, with this result.
    Reused(Value),
    /// It was not sent, and a rehearsal's script has given this result.
    Scripted(Value),
    Failed {
        failure: Failure,
        outcome: Outcome,
    },
    Denied {
        failure: Failure,
        rule: Option<String>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Question {
    pub kind: WaitKind,
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
    #[serde(default, skip_serializing_if = "is_default")]
    pub expires_at: Option<u64>,
    /// For a write in doubt, the `approval` steps that came before it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approval_steps: Vec<Path>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Response {
    pub by: Principal,
    pub answer: Answer,
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: Option<String>,
    /// Tells this answer from an equal one, so that its sender can find out whether it counted.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub receipt: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    Approve,
    Reject,
    /// The call in doubt was applied, with this result.
    Output(Value),
    /// It was not applied, and is to be sent again.
    Retry,
    Fail,
}

impl Answer {
    /// Says what a person did who gave this answer.
    pub fn in_words(&self) -> &'static str {
        match self {
            Self::Approve => "approved it",
            Self::Reject => "rejected it",
            Self::Output(_) => "said that it was applied",
            Self::Retry => "had it sent again",
            Self::Fail => "said that it failed",
        }
    }

    pub fn answers(&self) -> WaitKind {
        if matches!(self, Self::Approve | Self::Reject) {
            WaitKind::Approval
        } else {
            WaitKind::InDoubt
        }
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The events of one commit as they are stored: a JSON list of `[time, path, fact]`. A success
/// whose output is just what the model has said in the event before is null, and not that again.
pub fn encode(events: &[Event]) -> serde_json::Result<String> {
    let befores = [None].into_iter().chain(events.iter().map(Some));
    let triples = events
        .iter()
        .zip(befores)
        .map(|(Event { at, path, fact }, before)| {
            let is_as_said =
                matches!(fact, Fact::Succeeded(output) if said(before).as_ref() == Some(output));
            (at.0, path, (!is_as_said).then_some(fact))
        });
    let mut bytes = Vec::with_capacity(1 << 10);
    serde::Serializer::collect_seq(&mut serde_json::Serializer::new(&mut bytes), triples)?;
    String::from_utf8(bytes).map_err(Error::custom)
}

pub fn decode(entry: &str) -> serde_json::Result<Vec<Event>> {
    let mut events = Vec::new();
    for (at, path, fact) in json::parse_trusted::<Vec<(u64, Path, Option<Fact>)>>(entry)? {
        let fact = fact.or_else(|| said(events.last()).map(Fact::Succeeded));
        events.push(Event {
            at: Timestamp(at),
            path,
            fact: fact.ok_or_else(|| Error::custom("an output is missing"))?,
        });
    }
    Ok(events)
}

/// Stored entries depend on how this reads a text, so it repairs nothing.
fn said(event: Option<&Event>) -> Option<Value> {
    if let Fact::TurnAnswered { reply, .. } = &event?.fact {
        json::parse_unrepaired(&reply.text)
    } else {
        None
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stored_output_reads_back_as_the_run_saw_it() {
        let reply = Reply {
            text: "12345678901234567890123".to_owned(),
            ..Reply::default()
        };
        let answered = json!({"turn_answered": {"reply": reply}});
        let entry = json!([[1, "a", answered], [1, "a", null]]);

        let events = decode(&entry.to_string()).unwrap();
        assert!(matches!(&events[1].fact, Fact::Succeeded(output) if output.is_f64()));
    }
}
