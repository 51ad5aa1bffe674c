//! Whether a rollout is under way, and how it ended.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The state of a rollout. While it is paused, the candidate gets no traffic. After a promotion,
/// there may still be a holdback.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "State")]
#[serde(rename_all = "snake_case")]
#[expect(
    missing_docs,
    reason = "variant docs would turn OpenAPI's `enum` into `oneOf`"
)]
pub enum RolloutState {
    Active,
    Paused,
    Promoted,
    RolledBack,
}

impl fmt::Display for RolloutState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Active => "active",
            Self::Paused => "paused",
            Self::Promoted => "promoted",
            Self::RolledBack => "rolled_back",
        })
    }
}

impl FromStr for RolloutState {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "active" => Ok(Self::Active),
            "paused" => Ok(Self::Paused),
            "promoted" => Ok(Self::Promoted),
            "rolled_back" => Ok(Self::RolledBack),
            _ => Err("a rollout is `active`, `paused`, `promoted` or `rolled_back`".to_owned()),
        }
    }
}
