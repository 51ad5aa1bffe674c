//! The facts that make up a run's log.
//!
//! These types are the stored format. Add variants and defaulted fields; never change or reuse one.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::{Digest, SkillId, Version, json};
use stipule_plan::{Arm, ModelId};

use crate::gateway::Reply;
use crate::{Failure, Path, Timestamp};

#[derive(Clone, Debug)]
pub struct Event {
    pub at: Timestamp,
    pub path: Path,
    pub fact: Fact,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fact {
    Admitted(Box<Admission>),
    /// A new driver has taken over. If the run had failed, the work that failed it is open again.
    Resumed {
        runtime_version: String,
        #[serde(default, skip_serializing_if = "is_default")]
        forced_model: Option<String>,
    },
    Cancelled {
        by: String,
    },
    Skipped,
    LoopStarted {
        items: Vec<Value>,
    },
    /// The loop's output is its items' outputs. With a failure, some of those are null.
    LoopEnded {
        #[serde(default, skip_serializing_if = "is_default")]
        failure: Option<Failure>,
    },
    SkillStarted(Box<SkillStart>),
    TurnRequested(std::sync::Arc<ModelId>),
    TurnAnswered {
        reply: Reply,
        /// In US dollars, if it is known.
        #[serde(default, skip_serializing_if = "is_default")]
        cost: Option<f64>,
    },
    /// The answer was invalid, and this is what the model is told.
    RepairAsked(String),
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
pub struct Admission {
    pub workflow: String,
    pub workflow_digest: Digest,
    pub steps: Vec<String>,
    pub skills: Vec<Pin>,
    pub input: Value,
    pub principal: String,
    pub runtime_version: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub forced_model: Option<String>,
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
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SkillStart {
    /// The reference of one of the run's pins.
    pub skill: String,
    pub input: Value,
    /// The user's turn, if the skill's `prompt` made it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rendered: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream: Vec<Path>,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// The events of one commit as they are stored: a JSON list of `[time, path, fact]`.
pub fn encode(events: &[Event]) -> serde_json::Result<String> {
    serde_json::to_string(&events.iter().map(|event| (event.at.0, &event.path, &event.fact)).collect::<Vec<_>>())
}

pub fn decode(entry: &str) -> serde_json::Result<impl Iterator<Item = Event> + use<>> {
    let events: Vec<(u64, Path, Fact)> = json::parse_trusted(entry)?;
    Ok(events.into_iter().map(|(at, path, fact)| Event { at: Timestamp(at), path, fact }))
}
