//! Handles what an adapter returns for a call: it ends the call, resends it, or puts it in doubt.

use std::time::Duration;

use serde_json::Value;
use stipule_plan::built_in::{GUIDANCE, SKILL_TOOL};
use stipule_plan::policy::Grant;

use super::Machine;
use super::cursor::StepCursor;
use super::walk::WorkItem;
use crate::capability::CallError;
use crate::event::CallEnding;
use crate::{CallOutcome, CallRecord, Failure, FailureKind};

/// How often an idempotent write is sent while its outcome stays unknown, unless the step's `retry`
/// asks for more.
const DEFAULT_MAX_SENDS: u32 = 4;
/// The pause before the first resend. It doubles each time, unless the step's `retry` has a delay.
const FIRST_RESEND_DELAY: Duration = Duration::from_millis(500);

impl Machine {
    pub(super) fn on_call_finished(
        &mut self,
        cursor: StepCursor,
        mut result: Result<Value, CallError>,
    ) {
        let Some(call) = self.state.open_call(&cursor.path).cloned() else {
            return;
        };
        let Some(grant) = self.find_grant(&cursor, &call.capability) else {
            return;
        };

        if let Ok(result) = &mut result
            && [SKILL_TOOL, GUIDANCE].contains(&call.capability.as_str())
        {
            self.record_loaded_skills(&cursor, result);
        }

        let ending = match result {
            Ok(result) => match validate_result(grant, result) {
                Ok(result) => CallEnding::Succeeded(result),
                // Sending the write again would only bring the same result.
                Err(error) if call.is_write() => {
                    self.put_in_doubt(&cursor, grant, &call, &error.to_string());
                    return;
                }
                Err(error) => failed(&call, &error),
            },
            Err(error) if may_have_been_applied(&call, &error) => {
                self.resend_or_doubt(&cursor, grant, &call, &error);
                return;
            }
            Err(error) => failed(&call, &error),
        };
        self.end_call(&cursor.path, ending);
        self.queue.push_back(WorkItem::Proceed(cursor));
    }

    /// Handles a write whose outcome is unknown. Only an idempotent one is sent again.
    fn resend_or_doubt(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        call: &CallRecord,
        error: &CallError,
    ) {
        if !grant.contract.idempotent {
            self.put_in_doubt(cursor, grant, call, &error.to_string());
            return;
        }

        let retry = cursor.step().options.retry;
        let max_sends = match retry {
            Some(retry) => retry.attempts.max(DEFAULT_MAX_SENDS),
            None => DEFAULT_MAX_SENDS,
        };
        if call.send_count >= max_sends {
            let reason = format!(
                "after {} attempts with the same idempotency key, {error}",
                call.send_count
            );
            self.put_in_doubt(cursor, grant, call, &reason);
            return;
        }

        // The call stays open, so it is authorized and sent again when the pause is over.
        let delay = match retry {
            Some(retry) => retry.delay,
            None => FIRST_RESEND_DELAY * 2_u32.pow(call.send_count.saturating_sub(1)),
        };
        self.back_off_until(cursor, self.now.after(delay));
    }

    fn find_grant<'c>(&self, cursor: &'c StepCursor, capability: &str) -> Option<&'c Grant> {
        if let Some(skill) = self.started_skill(cursor) {
            return skill.grants.get(capability);
        }
        let mut grants = cursor.step().action.grants();
        grants.find(|grant| grant.contract.name == capability)
    }
}

/// Returns whether a call that has ended in an error is a write that may have had its effect.
fn may_have_been_applied(call: &CallRecord, error: &CallError) -> bool {
    // That a resend was not applied says nothing about the first send.
    let is_known_not_applied = matches!(error, CallError::NotApplied(_)) && call.send_count <= 1;
    call.is_write() && !is_known_not_applied
}

fn validate_result(grant: &Grant, result: Value) -> Result<Value, CallError> {
    let Some(schema) = &grant.contract.output_schema else {
        return Ok(result);
    };
    schema.admit(result).map_err(|violations| {
        let message = format!("its result does not match its `output_schema`: {violations}");
        CallError::Unknown(message)
    })
}

fn failed(call: &CallRecord, error: &CallError) -> CallEnding {
    let kind = match error {
        CallError::TimedOut(_) => FailureKind::Timeout,
        CallError::NotApplied(_) | CallError::Unknown(_) => FailureKind::Capability,
    };
    CallEnding::Failed {
        failure: Failure::new(kind, format!("`{}` failed: {error}", call.capability)),
        outcome: CallOutcome::Failed,
    }
}
