//! Runs a `wait` step, which waits for an event, and a `sleep` step, which waits for a time.

use serde_json::Value;
use stipule_plan::{EventWait, Sleep, key_text};

use super::Machine;
use super::cursor::StepCursor;
use super::wait::WaitStatus;
use crate::event::{Fact, StepKind, Subject};
use crate::{Failure, FailureKind};

impl Machine {
    pub(super) fn run_wait(
        &mut self,
        cursor: &StepCursor,
        wait: &EventWait,
    ) -> Result<(), Failure> {
        let key = self.ensure_attempt(cursor, StepKind::Wait)?;
        let key = key_text(key).map_err(invalid_input)?;

        match self.poll_wait(cursor) {
            WaitStatus::NotOpened => {
                let name = wait.event.clone();
                let schema = wait.schema.as_ref();
                let opening = Fact::EventAwaited {
                    subject: Subject { name, key },
                    expires_at: self.now.after(wait.timeout).0,
                    schema: schema.map(|schema| Box::new(schema.document().clone())),
                };
                self.open_wait(cursor, opening);
            }
            // A file that the data names is not added to the run's, so nothing can open it.
            WaitStatus::Received(data) => {
                let output = match &wait.schema {
                    Some(schema) => schema.admit(data).map_err(invalid_input)?,
                    None => data,
                };
                self.succeed(cursor.clone(), output);
            }
            WaitStatus::Expired => {
                let event = &wait.event;
                let message = format!("no `{event}` event came within the step's `timeout`");
                return Err(Failure::new(FailureKind::Timeout, message));
            }
            // No answer can end a wait for an event.
            WaitStatus::Pending | WaitStatus::Answered(_) => {}
        }
        Ok(())
    }

    pub(super) fn run_sleep(&mut self, cursor: &StepCursor, sleep: Sleep) -> Result<(), Failure> {
        let input = self.ensure_attempt(cursor, StepKind::Sleep)?.clone();

        match self.poll_wait(cursor) {
            WaitStatus::NotOpened => {
                let at = sleep.end(&input, self.now.0).map_err(invalid_input)?;
                if at > self.now.0 {
                    self.open_wait(cursor, Fact::TimerSet { at });
                } else {
                    self.succeed(cursor.clone(), Value::Null);
                }
            }
            WaitStatus::Expired => self.succeed(cursor.clone(), Value::Null),
            // No message can end a sleep.
            WaitStatus::Pending | WaitStatus::Answered(_) | WaitStatus::Received(_) => {}
        }
        Ok(())
    }
}

fn invalid_input(reason: impl ToString) -> Failure {
    Failure::new(FailureKind::InvalidInput, reason.to_string())
}
