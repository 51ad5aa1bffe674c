//! Evaluates policy for a call.
//!
//! Policy is evaluated each time that a call is sent, so that an edit takes effect during a wait,
//! after a crash and in a long run.

use std::borrow::Cow;

use stipule_plan::policy::{Approval, Grant, PolicyRequest, Port, Rule, Ruling};

use super::Machine;
use super::cursor::StepCursor;
use crate::CallRecord;

/// Policy's permission for a call.
pub(super) struct Permit {
    /// The proof of permission that the executor requires.
    pub port: Port,
    /// The rule that allows the call, as it is shown to people.
    pub rule: String,
    /// The key under which the rule's calls are counted.
    pub rule_key: String,
    /// The approval that the call still needs before it is sent.
    pub approval: Option<Approval>,
}

/// Policy's refusal of a call.
pub(super) struct Denial {
    /// The rule that denies the call, unless the reason is that no rule allows it.
    pub rule: Option<String>,
    pub reason: String,
}

impl Machine {
    /// Evaluates the current policy for a call. `planned` is the grant that the plan was checked
    /// with.
    pub(super) fn authorize(
        &self,
        cursor: &StepCursor,
        planned: &Grant,
        call: &CallRecord,
    ) -> Result<Permit, Denial> {
        let grant = self.current_grant(cursor, planned);

        match self.with_policy_input(cursor, &grant, call, |input| grant.judge(input)) {
            Ruling::Allowed {
                port,
                rule,
                approval,
            } => Ok(Permit {
                port,
                rule: rule.to_string(),
                rule_key: rule.key.clone(),
                approval: approval.filter(|approval| !self.is_approved(cursor, call, approval)),
            }),
            Ruling::Denied { rule, reason } => Err(Denial {
                rule: rule.map(ToString::to_string),
                reason,
            }),
        }
    }

    /// Returns who may approve a call, by the current policy or else by the plan's.
    pub(super) fn approvers_of_call(
        &self,
        cursor: &StepCursor,
        planned: &Grant,
        call: &CallRecord,
    ) -> Option<Approval> {
        let current = self.current_grant(cursor, planned);
        self.with_policy_input(cursor, &current, call, |input| {
            let approvers = current.approvers(input);
            approvers.or_else(|| planned.approvers(input))
        })
    }

    /// Returns the rules that the current policy has for a capability at this step.
    fn current_grant<'g>(&self, cursor: &StepCursor, planned: &'g Grant) -> Cow<'g, Grant> {
        let mut grant = match (&self.policy, &self.script) {
            (Some(policy), Some(script)) => {
                Cow::Owned(planned.with_policy(policy, &script.workflows))
            }
            (Some(policy), None) => {
                Cow::Owned(planned.with_policy(policy, &cursor.workflow_names()))
            }
            (None, _) => Cow::Borrowed(planned),
        };

        let flows_needing_approval = &self.state.header.flows_needing_approval;
        if flows_needing_approval.contains(&planned.contract.name) {
            grant.to_mut().needs_approval = true;
        }
        grant
    }

    /// Calls `evaluate` with everything that a rule of policy may look at.
    fn with_policy_input<T>(
        &self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
        evaluate: impl FnOnce(&PolicyRequest<'_>) -> T,
    ) -> T {
        let run_input = match &self.script {
            Some(script) => &script.run_input,
            None => cursor.run_input(),
        };
        let count_calls = |rule: &Rule| {
            let by_this_run = self.state.allowed_calls.against(rule, grant, call);
            let by_relatives = self.ledger.sent.against(rule, grant, call);
            by_this_run + by_relatives
        };

        evaluate(&PolicyRequest {
            args: &call.args,
            input: run_input,
            principal: &self.state.header.principal,
            calls_allowed_by: &count_calls,
        })
    }

    /// Returns whether the same call has been approved, in any attempt, by somebody who is still an
    /// approver.
    fn is_approved(&self, cursor: &StepCursor, call: &CallRecord, approval: &Approval) -> bool {
        self.state
            .all_calls(&cursor.path)
            .iter()
            .filter(|other| other.identity == call.identity)
            .filter_map(|other| other.approved_by.as_deref())
            .any(|approver| approval.admits(approver))
    }
}
