//! Why a step or a run failed.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_plan::expression::EvalError;

use crate::Path;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
    /// Where it began. Absent if the workflow's own `output` failed.
    pub step: Option<Path>,
    /// A person has said so, and no `retry` overrules that.
    #[serde(default, skip_serializing_if = "crate::event::is_default")]
    pub by_decision: bool,
    /// The provider could not be used at all, which says nothing of the skill.
    #[serde(default, skip_serializing_if = "crate::event::is_default")]
    pub is_outage: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum FailureKind {
    InvalidInput,
    InvalidOutput,
    Truncated,
    Refused,
    Provider,
    Capability,
    Denied,
    Rejected,
    Budget,
    Timeout,
    Limit,
    Expression,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            step: None,
            by_decision: false,
            is_outage: false,
        }
    }

    /// Whether another attempt might go otherwise.
    pub(crate) fn is_passing(&self) -> bool {
        use FailureKind::*;
        !self.by_decision
            && matches!(
                self.kind,
                InvalidOutput | Truncated | Refused | Provider | Capability | Timeout
            )
    }

    /// Places a failure that has no place yet.
    pub(crate) fn at(self, path: &Path) -> Self {
        Self {
            step: self
                .step
                .or_else(|| (!path.is_root()).then(|| path.clone())),
            ..self
        }
    }
}

impl From<EvalError> for Failure {
    fn from(error: EvalError) -> Self {
        let kind = if matches!(error, EvalError::Limit(_)) {
            FailureKind::Limit
        } else {
            FailureKind::Expression
        };
        Self::new(kind, error.to_string())
    }
}

impl fmt::Display for FailureKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
