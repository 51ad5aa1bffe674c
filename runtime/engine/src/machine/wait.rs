//! Waiting for people.

use serde_json::json;
use stipule_contracts::json;
use stipule_plan::policy::Approval;

use super::site::Site;
use super::{Effect, Machine, WorkItem};
use crate::event::{Answer, Fact, Question, Response, StepKind};
use crate::{Failure, FailureKind, Path, Status, WaitKind};

pub(super) fn rejection(response: &Response) -> String {
    format!(
        "{} rejected it{}",
        response.by.name(),
        response
            .note
            .as_ref()
            .map(|note| format!(": {note}"))
            .unwrap_or_default()
    )
}

impl Machine {
    pub(super) fn seek_approval(
        &mut self,
        site: &Site,
        approval: &Approval,
    ) -> Result<(), Failure> {
        let message = json::to_text(self.begin(site, StepKind::Approval)?).into_owned();
        let response = self
            .state
            .activity(&site.path)
            .and_then(|activity| activity.attempt.response.as_ref());
        match (
            response,
            self.state.wait(&site.path).map(|wait| wait.expires_at),
        ) {
            (
                Some(Response {
                    by,
                    answer: Answer::Approve,
                    note,
                    ..
                }),
                _,
            ) => self.succeed(site.clone(), json!({"by": by.name(), "note": note})),
            (Some(response), _) => {
                return Err(Failure {
                    by_decision: true,
                    ..Failure::new(FailureKind::Rejected, rejection(response))
                });
            }
            (None, Some(Some(expiry))) if expiry <= self.now => {
                return Err(Failure::new(
                    FailureKind::Timeout,
                    "nobody answered within the step's `timeout`",
                ));
            }
            (None, Some(_)) => self.wait(site),
            (None, None) => {
                let expires_at = site
                    .step()
                    .options
                    .timeout
                    .map(|timeout| self.now.after(timeout).0);
                let approval = approval.clone();
                let question = Question {
                    kind: WaitKind::Approval,
                    message,
                    approval,
                    expires_at,
                    approval_steps: Vec::new(),
                };
                self.ask_person(site, question);
            }
        }
        Ok(())
    }

    pub(super) fn ask_person(&mut self, site: &Site, question: Question) {
        self.record(&site.path, Fact::WaitOpened(Box::new(question)));
        self.wait(site);
    }

    /// The timer keeps no process: if the run pauses, its next driver finds that the time is up.
    pub(super) fn wait(&mut self, site: &Site) {
        let expiry = self.state.wait(&site.path).and_then(|wait| wait.expires_at);
        self.decided.effects.extend(expiry.map(|at| Effect::Wake {
            path: site.path.clone(),
            at,
        }));
        self.waiting.insert(site.path.clone(), site.clone());
    }

    /// An answer to a wait that is no longer open is dropped. Its sender has checked who may give
    /// it, by the approvers of that moment.
    pub(super) fn hear_person(&mut self, path: &Path, number: u32, response: Response) {
        let is_open = self.state.wait(path).is_some_and(|wait| {
            let is_in_time = wait.expires_at.is_none_or(|expiry| expiry > self.now);
            wait.number == number && wait.kind == response.answer.answers() && is_in_time
        });
        if is_open {
            self.record(path, Fact::WaitAnswered(Box::new(response)));
            self.agenda
                .extend(self.waiting.remove(path).map(WorkItem::Enter));
        }
    }

    /// Nobody is kept waiting to approve something in a run that has failed. A call in doubt must
    /// still be resolved.
    pub(super) fn pause_if_idle(&mut self) {
        while self.state.status() == Status::Running
            && self.awaited.is_empty()
            && !self.arms.is_waiting()
            && !self.is_winding_down
        {
            let approvals = self
                .state
                .waits()
                .filter(|wait| wait.kind == WaitKind::Approval)
                .filter_map(|wait| self.waiting.get(&wait.step));
            let doomed: Vec<_> = approvals
                .filter_map(|site| Some((site.clone(), self.doom(site)?)))
                .collect();
            if doomed.is_empty() {
                return self.record(&Path::root(), Fact::Paused);
            }
            for (site, cause) in doomed {
                self.waiting.remove(&site.path);
                let failure = Failure {
                    message: format!("{}; so no approval was waited for", cause.message),
                    ..cause
                };
                self.settle(
                    site,
                    Fact::Failed {
                        failure,
                        tolerated: false,
                    },
                );
            }
            self.work_through_agenda();
        }
    }

    /// The failure that has stopped the work around a site, if one has.
    fn doom(&self, site: &Site) -> Option<Failure> {
        std::iter::successors(Some(site.clone()), Site::outer)
            .find_map(|layer| self.failure_beside(&layer).cloned())
    }
}
