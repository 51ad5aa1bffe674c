//! What the log stores about the start and the end of a call to a capability.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Failure;
use crate::serialization::{group_unit_variants, is_default};

/// A call that a step or a model wants to make, before policy has been evaluated.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CallProposal {
    /// The name of the capability.
    pub capability: String,
    /// The exact arguments that policy sees and the adapter is sent.
    pub args: Value,
    /// What the call's result is for.
    pub purpose: CallPurpose,
    /// A name for the call that stays the same in another attempt, or when the call is made again
    /// after it failed.
    pub identity: String,
    /// The key that is sent with a write. A read has none.
    #[serde(default, skip_serializing_if = "is_default")]
    pub idempotency_key: Option<String>,
    /// Whether the call can reach nothing but the files of its step's skills.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_sandboxed: bool,
}

/// What a call's result is for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallPurpose {
    /// The result is the output of a `call` step.
    Step,
    /// The result is the skill's context entry of this name.
    Context(String),
    /// The result is added to the step's system prompt.
    Guidance,
    /// The result goes back to the model, which gave the call this id.
    Tool(String),
}

/// How a call ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallEnding {
    /// The call was made, and had this result.
    Succeeded(Value),
    /// The call was not sent, because the same write had been made already, with this result.
    Reused(Value),
    /// The call was not sent, and a rehearsal's script supplied this result.
    Scripted(Value),
    /// The call was allowed, but has no result.
    Failed {
        /// Why the call failed.
        failure: Failure,
        /// Whether the call was sent.
        outcome: CallOutcome,
    },
    /// The call was not allowed.
    Denied {
        /// Why the call was denied.
        failure: Failure,
        /// The rule of policy that denied the call, if one did.
        rule: Option<String>,
    },
}

/// What is known about the effect of a call on the outside world.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Outcome", transform = group_unit_variants(&["in_doubt"]))]
pub enum CallOutcome {
    /// The call was not sent.
    NotSent,
    /// The call was sent, and succeeded.
    Succeeded,
    /// The call was sent, and failed.
    Failed,
    /// The call was sent, and it is not known how it ended.
    InDoubt,
}
