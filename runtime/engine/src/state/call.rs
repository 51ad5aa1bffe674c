//! The state of one call to a capability, from its proposal to its end.

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::Value;

use crate::Failure;
use crate::event::{
    Answer, CallEnding, CallOutcome, CallProposal, CallPurpose, Fact, HumanResponse,
};
use crate::serialization::is_default;

/// A call to a capability, and its outcome.
#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Call")]
pub struct CallRecord {
    /// The name of the capability.
    pub capability: String,
    /// The exact arguments of the call.
    pub args: Value,
    /// Whether policy allowed the call.
    pub allowed: bool,
    /// The rule of policy that allowed or denied the call.
    pub rule: Option<String>,
    /// The person who approved the call.
    pub approved_by: Option<String>,
    /// The person who resolved the call when it was in doubt.
    pub resolved_by: Option<String>,
    /// The key that is sent with a write. A read has none.
    pub idempotency_key: Option<String>,
    /// What is known about the call's effect.
    pub outcome: CallOutcome,
    /// The call's result, or null if it has none.
    pub result: Value,
    /// Why the call failed or was denied.
    pub error: Option<Failure>,
    /// Whether a fixture or a recorded result took the place of the real call.
    #[serde(skip_serializing_if = "is_default")]
    pub scripted: bool,
    /// Whether the call can reach nothing but the files of its step's skills.
    #[serde(skip)]
    pub(crate) is_sandboxed: bool,
    #[serde(skip)]
    pub(crate) purpose: CallPurpose,
    /// A name for the call that is the same in every attempt.
    #[serde(skip)]
    pub(crate) identity: String,
    /// What `max_calls` counts. Resending a call keeps its ticket, but making it again within one
    /// attempt takes a new one.
    #[serde(skip)]
    pub(crate) ticket: String,
    #[serde(skip)]
    pub(crate) stage: CallStage,
    /// The key of the rule that allowed the call.
    #[serde(skip)]
    pub(crate) rule_key: Option<String>,
    /// How often the call has been sent since a person last said that it was not applied.
    #[serde(skip)]
    pub(crate) send_count: u32,
    /// Whether the call was recorded as failed by stipule 0.1.0, which assumed that no command or
    /// tool that reported an error had had an effect.
    #[serde(skip)]
    pub(crate) is_failure_unproved: bool,
}

/// How far a call has come.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum CallStage {
    /// The call has its arguments, and has not been sent.
    Proposed,
    /// The call waits for a person to approve it, or to say what became of it.
    Waiting,
    /// A person has answered, and the machine has yet to act on that.
    Answered(Box<HumanResponse>),
    /// The call has been sent, and has no result yet.
    Sent,
    /// The call is over.
    Ended,
}

impl CallRecord {
    /// Creates a call that the attempt has proposed `repeats` times before.
    pub(super) fn new(proposal: &CallProposal, repeats: usize) -> Self {
        Self {
            capability: proposal.capability.clone(),
            args: proposal.args.clone(),
            allowed: false,
            rule: None,
            approved_by: None,
            resolved_by: None,
            idempotency_key: proposal.idempotency_key.clone(),
            outcome: CallOutcome::NotSent,
            result: Value::Null,
            error: None,
            scripted: false,
            is_sandboxed: proposal.is_sandboxed,
            purpose: proposal.purpose.clone(),
            identity: proposal.identity.clone(),
            ticket: format!("{}/{repeats}", proposal.identity),
            stage: CallStage::Proposed,
            rule_key: None,
            send_count: 0,
            is_failure_unproved: false,
        }
    }

    /// Returns whether a model asked for the call.
    pub fn is_tool(&self) -> bool {
        matches!(self.purpose, CallPurpose::Tool(_))
    }

    /// Returns whether the call changes something, as opposed to only reading.
    pub(crate) fn is_write(&self) -> bool {
        self.idempotency_key.is_some()
    }

    /// Returns whether the call is a write that was applied, or may have been.
    pub fn may_have_written(&self) -> bool {
        self.is_write() && matches!(self.outcome, CallOutcome::Succeeded | CallOutcome::InDoubt)
    }

    pub(super) fn apply(&mut self, fact: &Fact) {
        match fact {
            Fact::CallAllowed { rule, rule_key } => {
                self.allowed = true;
                self.rule = Some(rule.clone());
                self.rule_key = Some(rule_key.clone());
            }
            Fact::CallSent => {
                self.stage = CallStage::Sent;
                self.outcome = CallOutcome::InDoubt;
                self.send_count += 1;
            }
            Fact::WaitOpened(_) => self.stage = CallStage::Waiting,
            Fact::WaitAnswered(response) => {
                self.stage = CallStage::Answered(response.clone());
                self.apply_response(response);
            }
            Fact::CallEnded(ending) => {
                self.stage = CallStage::Ended;
                self.apply_ending((**ending).clone());
            }
            _ => {}
        }
    }

    fn apply_response(&mut self, response: &HumanResponse) {
        let person = Some(response.by.name().to_owned());
        match response.answer {
            Answer::Approve | Answer::Correct(_) => self.approved_by = person,
            Answer::Reject => {}
            Answer::Output(_) | Answer::Fail => self.resolved_by = person,
            Answer::Retry => {
                self.resolved_by = person;
                self.outcome = CallOutcome::NotSent;
                self.send_count = 0;
            }
        }
    }

    fn apply_ending(&mut self, ending: CallEnding) {
        match ending {
            CallEnding::Succeeded(result) => {
                self.outcome = CallOutcome::Succeeded;
                self.result = result;
            }
            CallEnding::Reused(result) => {
                self.allowed = true;
                self.result = result;
            }
            CallEnding::Scripted(result) => {
                self.allowed = true;
                self.scripted = true;
                self.result = result;
            }
            CallEnding::Failed { failure, outcome } => {
                self.outcome = outcome;
                self.error = Some(failure);
            }
            CallEnding::Denied { failure, rule } => {
                self.allowed = false;
                self.rule = rule;
                self.error = Some(failure);
            }
        }
    }
}
