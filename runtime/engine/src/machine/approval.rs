//! Runs an `approval` step, which waits for a person to say yes or no, or to correct a value.

use serde_json::{Value, json};
use stipule_plan::{Editable, Review};
use stipule_source::json;

use super::Machine;
use super::cursor::StepCursor;
use super::wait::WaitStatus;
use crate::event::{Answer, Edit, HumanRequest, HumanResponse, StepKind};
use crate::{Failure, FailureKind, WaitKind};

impl Machine {
    pub(super) fn run_approval(
        &mut self,
        cursor: &StepCursor,
        review: &Review,
    ) -> Result<(), Failure> {
        let input = self.ensure_attempt(cursor, StepKind::Approval)?;
        let message = json::to_text(input).into_owned();

        match self.poll_wait(cursor) {
            WaitStatus::NotOpened => {
                let request = self.approval_request(cursor, review, message)?;
                self.ask_person(cursor, request);
                Ok(())
            }
            WaitStatus::Answered(response) if response.answer == Answer::Reject => {
                Err(rejection(&response))
            }
            WaitStatus::Answered(response) => {
                let mut output = json!({"by": response.by.name(), "note": response.note});
                if let Some(edit) = &review.edit {
                    output["value"] = self.approved_value(cursor, edit, response.answer)?;
                }
                self.succeed(cursor.clone(), output);
                Ok(())
            }
            WaitStatus::Expired => {
                let message = "nobody answered within the step's `timeout`";
                Err(Failure::new(FailureKind::Timeout, message))
            }
            // No event can end a wait for a person.
            WaitStatus::Pending | WaitStatus::Received(_) => Ok(()),
        }
    }

    fn approval_request(
        &self,
        cursor: &StepCursor,
        review: &Review,
        message: String,
    ) -> Result<HumanRequest, Failure> {
        let scope = cursor.scope(&self.state);
        let show = match &review.show {
            Some(show) => Some(show.evaluate(&scope)?),
            None => None,
        };
        let edit = match &review.edit {
            Some(edit) => Some(Edit {
                value: admit(edit, edit.value.evaluate(&scope)?)?,
                schema: edit.schema.document().clone(),
            }),
            None => None,
        };

        let timeout = cursor.step().options.timeout;
        Ok(HumanRequest {
            kind: WaitKind::Approval,
            message,
            approval: review.approval.clone(),
            expires_at: timeout.map(|timeout| self.now.after(timeout).0),
            approval_steps: Vec::new(),
            show,
            edit,
        })
    }

    /// Returns the person's correction, or else the very value that they were shown.
    fn approved_value(
        &self,
        cursor: &StepCursor,
        edit: &Editable,
        answer: Answer,
    ) -> Result<Value, Failure> {
        if let Answer::Correct(value) = answer {
            return admit(edit, value);
        }
        let activity = self.state.activity(&cursor.path);
        let proposed = activity.and_then(|activity| activity.attempt.proposed.clone());
        Ok(proposed.unwrap_or_default())
    }
}

fn admit(edit: &Editable, value: Value) -> Result<Value, Failure> {
    edit.schema.admit(value).map_err(|violations| {
        let message = format!("the `value` of `edit` does not match its `schema`: {violations}");
        Failure::new(FailureKind::InvalidInput, message)
    })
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
