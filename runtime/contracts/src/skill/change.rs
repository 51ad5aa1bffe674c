//! One difference between two versions of a skill.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use super::Bump;

/// One difference between two versions of a skill.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Change {
    /// The smallest bump that allows the change.
    pub bump: Bump,
    /// What has changed, for people to read.
    pub message: String,
    /// A value that one version accepts or gives, and that breaks the other's schema.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counterexample: Option<Value>,
}

impl Change {
    /// Makes a change that has no counterexample.
    pub fn new(bump: Bump, message: impl Into<String>) -> Self {
        Self {
            bump,
            message: message.into(),
            counterexample: None,
        }
    }
}
