//! One call's life, from its proposal to its end.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::event::{Answer, Ending, Fact, Proposal, Purpose, Response};
use crate::{Failure, WaitKind};

/// It serialises as a decision shows it.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Call {
    pub capability: String,
    pub args: Value,
    pub allowed: bool,
    pub rule: Option<String>,
    pub approved_by: Option<String>,
    /// Who said what became of it, when it was in doubt.
    pub resolved_by: Option<String>,
    /// Only a write has one.
    pub idempotency_key: Option<String>,
    pub outcome: Outcome,
    pub result: Value,
    pub error: Option<Failure>,
    /// Whether a fixture or a record stood in for it.
    #[serde(skip_serializing_if = "crate::event::is_default")]
    pub scripted: bool,
    #[serde(skip)]
    pub(crate) purpose: Purpose,
    #[serde(skip)]
    pub(crate) identity: String,
    /// What `max_calls` counts: sending a call again takes no new one, but asking again does.
    #[serde(skip)]
    pub(crate) ticket: String,
    #[serde(skip)]
    pub(crate) stage: Stage,
    /// The key of the rule that allowed it.
    #[serde(skip)]
    pub(crate) rule_key: Option<String>,
    /// How often it has been sent since a person last said that it was not applied.
    #[serde(skip)]
    pub(crate) sendings: u32,
    /// It was recorded as failed by stipule 0.1.0, which took every error of a command or a tool
    /// for not applied.
    #[serde(skip)]
    pub(crate) is_failure_unproved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    NotSent,
    Succeeded,
    Failed,
    /// It was sent, and nothing says how it ended.
    InDoubt,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Stage {
    Proposed,
    Waiting(WaitKind),
    Answered(Box<Response>),
    Sent,
    Ended,
}

impl Call {
    pub(super) fn new(proposal: &Proposal, repeats: usize) -> Self {
        let Proposal {
            capability,
            args,
            purpose,
            identity,
            idempotency_key,
        } = proposal.clone();
        Self {
            capability,
            args,
            allowed: false,
            rule: None,
            approved_by: None,
            resolved_by: None,
            idempotency_key,
            outcome: Outcome::NotSent,
            result: Value::Null,
            error: None,
            scripted: false,
            purpose,
            ticket: format!("{identity}/{repeats}"),
            identity,
            stage: Stage::Proposed,
            rule_key: None,
            sendings: 0,
            is_failure_unproved: false,
        }
    }

    /// Whether the model has asked for it.
    pub fn is_tool(&self) -> bool {
        matches!(self.purpose, Purpose::Tool(_))
    }

    pub fn may_have_written(&self) -> bool {
        self.idempotency_key.is_some()
            && matches!(self.outcome, Outcome::Succeeded | Outcome::InDoubt)
    }

    pub(super) fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::CallAllowed { rule, rule_key } => {
                self.allowed = true;
                self.rule = Some(rule.clone());
                self.rule_key = Some(rule_key.clone());
            }
            Fact::CallSent => {
                self.stage = Stage::Sent;
                self.outcome = Outcome::InDoubt;
                self.sendings += 1;
            }
            Fact::WaitOpened(question) => self.stage = Stage::Waiting(question.kind),
            Fact::WaitAnswered(response) => {
                let by = Some(response.by.name().to_owned());
                match response.answer {
                    Answer::Approve => self.approved_by = by,
                    Answer::Reject => {}
                    Answer::Output(_) | Answer::Fail => self.resolved_by = by,
                    Answer::Retry => {
                        self.resolved_by = by;
                        self.outcome = Outcome::NotSent;
                        self.sendings = 0;
                    }
                }
                self.stage = Stage::Answered(response.clone());
            }
            Fact::CallEnded(ending) => {
                self.stage = Stage::Ended;
                match (**ending).clone() {
                    Ending::Succeeded(result) => {
                        (self.outcome, self.result) = (Outcome::Succeeded, result)
                    }
                    Ending::Reused(result) => (self.allowed, self.result) = (true, result),
                    Ending::Scripted(result) => {
                        (self.allowed, self.scripted, self.result) = (true, true, result)
                    }
                    Ending::Failed { failure, outcome } => {
                        (self.outcome, self.error) = (outcome, Some(failure))
                    }
                    Ending::Denied { failure, rule } => {
                        (self.allowed, self.rule, self.error) = (false, rule, Some(failure))
                    }
                }
            }
            _ => {}
        }
    }
}
