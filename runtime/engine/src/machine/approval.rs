//! Runs an `approval` step, which waits for a person to say yes or no.

use serde_json::json;
use stipule_plan::policy::Approval;
use stipule_source::json;

use super::Machine;
use super::cursor::StepCursor;
use super::wait::WaitStatus;
use crate::event::{Answer, HumanRequest, HumanResponse, StepKind};
use crate::{Failure, FailureKind, WaitKind};

impl Machine {
    pub(super) fn run_approval(
        &mut self,
        cursor: &StepCursor,
        approval: &Approval,
    ) -> Result<(), Failure> {
        let input = self.ensure_attempt(cursor, StepKind::Approval)?;
        let message = json::to_text(input).into_owned();

        match self.poll_wait(cursor) {
            WaitStatus::NotOpened => {
                let timeout = cursor.step().options.timeout;
                let request = HumanRequest {
                    kind: WaitKind::Approval,
                    message,
                    approval: approval.clone(),
                    expires_at: timeout.map(|timeout| self.now.after(timeout).0),
                    approval_steps: Vec::new(),
                };
                self.ask_person(cursor, request);
                Ok(())
            }
            WaitStatus::Answered(response) if response.answer == Answer::Approve => {
                let output = json!({"by": response.by.name(), "note": response.note});
                self.succeed(cursor.clone(), output);
                Ok(())
            }
            WaitStatus::Answered(response) => Err(rejection(&response)),
            WaitStatus::Expired => {
                let message = "nobody answered within the step's `timeout`";
                Err(Failure::new(FailureKind::Timeout, message))
            }
            // No event can end a wait for a person.
            WaitStatus::Pending | WaitStatus::Received(_) => Ok(()),
        }
    }
}

/// Returns the failure of a step or a call that a person has rejected.
pub(super) fn rejection(response: &HumanResponse) -> Failure {
    let person = response.by.name();
    let message = match &response.note {
        Some(note) => format!("{person} rejected it: {note}"),
        None => format!("{person} rejected it"),
    };
    Failure::decided(FailureKind::Rejected, message)
}
