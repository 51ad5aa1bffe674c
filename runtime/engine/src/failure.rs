//! Why a step or a run failed.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_contracts::Digest;
use stipule_plan::expression::EvalError;

use crate::Path;
use crate::serialization::{group_unit_variants, is_default};

/// The reason why a call, a step or a run failed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Failure {
    /// The kind of failure, for programs to match on.
    pub kind: FailureKind,
    /// What went wrong, for people to read.
    pub message: String,
    /// The step where the failure began. It is absent if the workflow's own `output` failed.
    pub step: Option<Path>,
    /// Whether a person decided that the work has failed. No `retry` overrules that.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_decision: bool,
    /// Whether the provider could not be used at all, which says nothing about the skill.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_outage: bool,
    /// The file whose text an expression needs. Such a failure is never recorded.
    #[serde(skip)]
    pub(crate) unread_file: Option<Box<Digest>>,
}

/// The kinds of failure that programs can tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = group_unit_variants(&[]))]
pub enum FailureKind {
    /// An input or a call's arguments did not fit what takes them.
    InvalidInput,
    /// An answer or an output did not fit its schema.
    InvalidOutput,
    /// The model's answer was cut off at the token limit.
    Truncated,
    /// The model refused to answer.
    Refused,
    /// The model's provider failed.
    Provider,
    /// A call to a capability failed.
    Capability,
    /// Policy or the runtime did not allow the work.
    Denied,
    /// A person rejected the work.
    Rejected,
    /// A budget is spent.
    Budget,
    /// The work ran out of time.
    Timeout,
    /// The work reached a limit on turns, rounds, items or size.
    Limit,
    /// An expression could not be evaluated.
    Expression,
    /// The condition of an `assert` step did not hold.
    Assertion,
}

impl Failure {
    /// Creates a failure that belongs to no step yet.
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            step: None,
            by_decision: false,
            is_outage: false,
            unread_file: None,
        }
    }

    /// Creates a failure that a person has decided on.
    pub(crate) fn decided(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            by_decision: true,
            ..Self::new(kind, message)
        }
    }

    /// Returns whether another attempt might succeed.
    pub(crate) fn is_transient(&self) -> bool {
        if self.by_decision {
            return false;
        }
        matches!(
            self.kind,
            FailureKind::InvalidOutput
                | FailureKind::Truncated
                | FailureKind::Refused
                | FailureKind::Provider
                | FailureKind::Capability
                | FailureKind::Timeout
        )
    }

    /// Attributes the failure to the step at `path`, unless it belongs to a step already.
    pub(crate) fn at(mut self, path: &Path) -> Self {
        if self.step.is_none() && !path.is_root() {
            self.step = Some(path.clone());
        }
        self
    }
}

impl From<EvalError> for Failure {
    fn from(error: EvalError) -> Self {
        let kind = match error {
            EvalError::Limit(_) => FailureKind::Limit,
            _ => FailureKind::Expression,
        };
        let mut failure = Self::new(kind, error.to_string());
        if let EvalError::FileNotRead(digest) = error {
            failure.unread_file = Some(Box::new(digest));
        }
        failure
    }
}

impl fmt::Display for FailureKind {
    /// Writes the name that the kind has in JSON.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
