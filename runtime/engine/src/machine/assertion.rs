//! Runs an `assert` step, which fails unless its condition holds.

use stipule_plan::Assertion;
use stipule_plan::expression::EvalError;
use stipule_source::json;

use super::Machine;
use super::cursor::StepCursor;
use crate::{Failure, FailureKind};

impl Machine {
    pub(super) fn run_assertion(
        &mut self,
        cursor: &StepCursor,
        assertion: &Assertion,
    ) -> Result<(), Failure> {
        let scope = cursor.scope(&self.state);
        if assertion.condition.holds(&scope)? {
            self.succeed(cursor.clone(), true.into());
            return Ok(());
        }

        let default = format!("`{}` is false", assertion.quoted());
        let message = match assertion.message.as_ref().map(|text| text.evaluate(&scope)) {
            None => default,
            Some(Ok(message)) => json::to_text(&message).trim_end().to_owned(),
            Some(Err(unread @ EvalError::FileNotRead(_))) => return Err(unread.into()),
            // A mistake in the message must not hide that the assertion has failed.
            Some(Err(error)) => format!("{default}, and its `message` failed: {error}"),
        };
        Err(Failure::new(FailureKind::Assertion, message))
    }
}
