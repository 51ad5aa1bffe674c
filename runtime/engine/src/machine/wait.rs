//! Suspends work until a person answers, an external event arrives, or a deadline comes.
//!
//! Every wait is in the log, so a run in which all the work waits is paused and needs no process.
//! Two things bring it back.
//!
//! - **The clock.** Any wait can have a deadline. While the run has a driver, that is a timer. Once
//!   it is paused, its store keeps [the earliest deadline](crate::RunState::wake_at).
//! - **A message.** An answer names the exact wait that it is for, and is dropped if that wait is
//!   over. An external event names only a subject. It goes into the run's mailbox, from which one
//!   wait takes it, at once or whenever such a wait is opened.
//!
//! A step calls [`Machine::poll_wait`] each time that it proceeds, and [`Machine::open_wait`] if it
//! has no wait yet.

#[cfg(test)]
mod tests;

use serde_json::Value;
use stipule_contracts::file::FileRef;

use super::cursor::StepCursor;
use super::walk::WorkItem;
use super::{Effect, Machine};
use crate::event::{Answer, ExternalEvent, Fact, HumanRequest, HumanResponse};
use crate::state::Awaited;
use crate::{Failure, Path, Status, Timestamp, WaitKind};

/// Where an attempt's wait stands.
pub(super) enum WaitStatus {
    /// The attempt has no wait.
    NotOpened,
    /// The wait is open. The work is suspended, and will be entered again when the wait ends.
    Pending,
    /// A person has given this answer.
    Answered(HumanResponse),
    /// The wait has taken an external event with this data.
    Received(Value),
    /// The wait has reached its deadline. The step must now end its attempt.
    Expired,
}

// Waiting.
impl Machine {
    /// Opens a wait, and suspends the work. `opening` is the fact for the kind of wait:
    /// `WaitOpened`, `EventAwaited` or `TimerSet`.
    pub(super) fn open_wait(&mut self, cursor: &StepCursor, opening: Fact) {
        self.record(&cursor.path, opening);

        if self.try_take_event(&cursor.path) {
            self.queue.push_back(WorkItem::Enter(cursor.clone()));
        } else {
            self.suspend(cursor);
        }
    }

    pub(super) fn ask_person(&mut self, cursor: &StepCursor, request: HumanRequest) {
        self.open_wait(cursor, Fact::WaitOpened(Box::new(request)));
    }

    /// Returns where the attempt's wait stands, and suspends the work if the wait goes on.
    pub(super) fn poll_wait(&mut self, cursor: &StepCursor) -> WaitStatus {
        // An event may have arrived while the run had failed, when no wait could take it.
        self.try_take_event(&cursor.path);

        if let Some(activity) = self.state.activity(&cursor.path) {
            if let Some(response) = &activity.attempt.response {
                return WaitStatus::Answered(response.clone());
            }
            if let Some(data) = &activity.attempt.event_data {
                return WaitStatus::Received(data.clone());
            }
        }

        match self.state.open_waits.get(&cursor.path) {
            None => WaitStatus::NotOpened,
            Some(wait) if wait.is_due(self.now) => WaitStatus::Expired,
            Some(_) => {
                self.suspend(cursor);
                WaitStatus::Pending
            }
        }
    }

    /// Sets work aside that has an open wait, with a timer for its deadline.
    pub(super) fn suspend(&mut self, cursor: &StepCursor) {
        let path = &cursor.path;

        // This effect is not counted as in flight, so it does not keep the run from pausing.
        if let Some(wait) = self.state.open_waits.get(path)
            && let Some(at) = wait.deadline
        {
            let path = path.clone();
            self.transition.effects.push(Effect::Wake { path, at });
        }
        self.suspended.insert(path.clone(), cursor.clone());
        self.stall(cursor);
    }

    /// Enters suspended work again. A machine without a plan has none, and leaves that to the run's
    /// next driver.
    pub(super) fn resume_suspended(&mut self, path: &Path) {
        if let Some(cursor) = self.suspended.remove(path) {
            self.wake(cursor);
        }
    }
}

// Receiving messages.
impl Machine {
    /// Ends the wait that an answer names, if that is still open. The sender has already checked
    /// that the person is an approver.
    pub(super) fn on_answer(&mut self, path: &Path, wait_number: u32, response: HumanResponse) {
        let Some(wait) = self.state.open_waits.get(path) else {
            return;
        };
        let Some(request) = wait.human_wait() else {
            return;
        };
        let is_for_this_wait =
            request.number == wait_number && request.kind == response.answer.wait_kind();
        if !is_for_this_wait || wait.is_due(self.now) {
            return;
        }

        match &response.answer {
            Answer::Correct(value) => {
                let edit = request.edit.as_ref();
                if edit.is_none_or(|edit| edit.admit(value.clone()).is_err()) {
                    return;
                }
            }
            // The sender has stored these files, and has refused any that were only named.
            Answer::Output(output) => {
                let files = FileRef::all_in(output);
                if !files.is_empty() {
                    self.record(&Path::root(), Fact::FilesAdded(files));
                }
            }
            _ => {}
        }
        self.record(path, Fact::WaitAnswered(Box::new(response)));
        self.resume_suspended(path);
    }

    /// Puts an event in the mailbox, and lets the oldest wait that it fits take it.
    pub(super) fn on_external_event(&mut self, event: ExternalEvent) {
        if self.state.mailbox.has_received(&event.id) {
            return;
        }
        let waiter = self
            .state
            .open_waits
            .for_subject(&event.subject, Timestamp(event.sent_at))
            .find(|(_, awaited)| awaited.admit(&event.data).is_ok())
            .map(|(path, _)| path.clone());
        self.record(&Path::root(), Fact::EventReceived(Box::new(event)));

        if let Some(path) = waiter
            && !self.state.status().has_ended()
            && self.try_take_event(&path)
        {
            self.resume_suspended(&path);
        }
    }

    /// Ends the wait at `path` if the mailbox has an event for it. Returns whether it has.
    fn try_take_event(&mut self, path: &Path) -> bool {
        let Some(wait) = self.state.open_waits.get(path) else {
            return false;
        };
        let Awaited::Event(awaited) = &wait.awaited else {
            return false;
        };

        // The time of sending decides a race with the deadline, so every driver decides it alike.
        // An event that is late or does not fit stays in the mailbox, for another wait.
        let id = self
            .state
            .mailbox
            .unread(&awaited.subject)
            .find(|event| !wait.is_due(event.sent_at) && awaited.admit(&event.data).is_ok())
            .map(|event| event.id.clone());
        let Some(id) = id else {
            return false;
        };
        self.record(path, Fact::EventTaken { id });
        true
    }
}

// Pausing the run.
impl Machine {
    /// Pauses the run if all of its remaining work waits.
    ///
    /// Waits that can no longer matter are given up first, so that nobody is asked to approve
    /// something in a run that has failed.
    pub(super) fn pause_if_idle(&mut self) {
        while self.is_idle() {
            let pointless = self.pointless_waits();
            if pointless.is_empty() {
                self.record(&Path::root(), Fact::Paused);
                return;
            }

            for (cursor, failure) in pointless {
                self.suspended.remove(&cursor.path);
                let failed = Fact::Failed {
                    failure,
                    tolerated: false,
                };
                // The failure may lead to a retry or to later steps, and those need a slot.
                self.record(&cursor.path, failed);
                self.wake(cursor);
            }
            self.run_queue();
        }
    }

    fn is_idle(&self) -> bool {
        self.state.status() == Status::Running
            && self.in_flight.is_empty()
            && self.awaited_texts.is_empty()
            && !self.rollouts.has_unassigned_work()
            && !self.is_winding_down
    }

    /// Returns the suspended work inside a workflow or a loop that has failed, each with the
    /// failure that it is to end with.
    fn pointless_waits(&self) -> Vec<(StepCursor, Failure)> {
        let mut pointless = Vec::new();
        for (path, wait) in self.state.open_waits.iter() {
            let consequence = match wait.human_wait().map(|request| request.kind) {
                // A write in doubt must be resolved whatever else has happened.
                Some(WaitKind::InDoubt) => continue,
                Some(WaitKind::Approval) => "the run did not wait for the approval",
                Some(WaitKind::Event | WaitKind::Timer) | None => "the wait was cancelled",
            };

            if let Some(cursor) = self.suspended.get(path)
                && let Some(cause) = self.enclosing_failure(cursor)
            {
                let failure = Failure {
                    message: format!("{}; so {consequence}", cause.message),
                    ..cause.clone()
                };
                pointless.push((cursor.clone(), failure));
            }
        }
        pointless
    }

    /// Returns the failure that has stopped any of the work around a cursor.
    fn enclosing_failure(&self, cursor: &StepCursor) -> Option<&Failure> {
        let mut ancestors = std::iter::successors(Some(cursor.clone()), StepCursor::parent);
        ancestors.find_map(|ancestor| self.sibling_failure(&ancestor))
    }
}
