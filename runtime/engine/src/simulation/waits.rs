//! Plays the people and the senders of events that a simulated run waits for.

use stipule_plan::policy::{Approval, Principal};
use stipule_source::suggest;

use super::{Fixture, Outcome, Response, Simulator};
use crate::event::{ExternalEvent, HumanResponse, Subject};
use crate::store::InboxRequest;
use crate::{Path, Signal, Timestamp, Wait, WaitKind};

/// Who answers if neither the fixture nor the approval names anybody.
const DEFAULT_PERSON: &str = "tester";

impl Simulator<'_> {
    /// Answers the request to a person that the work at `path` has just opened.
    pub(super) fn answer_request(&mut self, path: &Path) {
        let state = self.machine.state();
        // The run may have given the wait up at once, because another step has failed.
        let Some(wait) = state.wait_at(path).cloned() else {
            return;
        };
        if wait.kind == WaitKind::InDoubt {
            let message = format!(
                "the write of `{path}` is in doubt, so the run waits for a person; if that is \
                 meant, expect `status: waiting`"
            );
            self.leave_open_or_report(path, message);
            return;
        }

        let mut fixtures = Vec::new();
        if let Some(call) = state.open_call(path) {
            fixtures.extend(self.call_fixtures(path, call));
        }
        fixtures.extend(self.step_fixture(path));

        for fixture in fixtures {
            match (&fixture.response, &fixture.outcome) {
                (Some(response), _) => self.respond(&wait, fixture, response),
                (None, Some(Outcome::Waiting)) => _ = self.left_open.insert(path.clone()),
                (None, Some(Outcome::Timeout)) if wait.call.is_none() => {}
                _ => continue,
            }
            return;
        }

        let request = match &wait.call {
            Some(call) => format!(
                "policy holds `{}` for approval in `{path}`",
                call.capability
            ),
            None => format!("`{path}` asks for approval"),
        };
        let message = format!(
            "{request}, and no fixture answers; give `{path}` `approve: true` or `reject: true` in \
             `steps`"
        );
        self.leave_open_or_report(path, message);
    }

    fn respond(&mut self, wait: &Wait, fixture: &Fixture, response: &Response) {
        let user = match &response.by {
            Some(name) => name.clone(),
            None => first_approver(&wait.approval),
        };
        if !wait.approval.admits(&user) {
            let approvers = suggest::listed(wait.approval.approvers.iter().flatten());
            let step = &wait.step;
            let message =
                format!("`{user}` may not answer `{step}`; its approvers are {approvers}");
            self.report(message, Some(fixture));
            return;
        }

        let request = InboxRequest::Answer {
            path: wait.step.clone(),
            wait: wait.number,
            response: HumanResponse {
                by: Principal { user, claim: None },
                answer: response.answer.clone(),
                note: response.note.clone(),
                receipt: None,
                scores: Vec::new(),
            },
        };
        self.schedule(self.now.after(fixture.after), Signal::Inbox(request));
    }

    /// Sends the event that the work at `path` has just begun to wait for.
    pub(super) fn send_event(&mut self, path: &Path, subject: &Subject, expires_at: Timestamp) {
        // The wait may have taken an earlier event at once.
        if self.machine.state().open_waits.get(path).is_none() {
            return;
        }
        let Some(fixture) = self.step_fixture(path) else {
            let message = format!(
                "`{path}` waits for the event `{}`, and has no fixture; add `{path}: {{output: \
                 DATA}}` or `{path}: {{timeout: true}}` to `steps`",
                subject.name
            );
            self.leave_open_or_report(path, message);
            return;
        };

        let at = self.now.after(fixture.after);
        match &fixture.outcome {
            // A fixture is for one wait, so a late event is not left for another one to take.
            Some(Outcome::Output(data)) if at < expires_at => {
                let event = ExternalEvent {
                    id: self.scheduled_count.to_string(),
                    subject: subject.clone(),
                    data: data.clone(),
                    sender: DEFAULT_PERSON.to_owned(),
                    senders_id: None,
                    sent_at: at.0,
                };
                self.schedule(at, Signal::Inbox(InboxRequest::Event(event)));
            }
            Some(Outcome::Waiting) => _ = self.left_open.insert(path.clone()),
            _ => {}
        }
    }

    fn leave_open_or_report(&mut self, path: &Path, message: String) {
        if self.simulation.may_end_waiting {
            self.left_open.insert(path.clone());
        } else {
            self.report(message, None);
        }
    }
}

/// Returns the name of somebody who may answer.
fn first_approver(approval: &Approval) -> String {
    match approval.approvers.iter().flatten().next() {
        Some(pattern) => pattern.replace('*', DEFAULT_PERSON),
        None => DEFAULT_PERSON.to_owned(),
    }
}
