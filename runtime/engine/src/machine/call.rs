//! Taking a call from its proposal to its end: judge it, record the intent, and only then send it.

use std::borrow::Cow;
use std::time::Duration;

use serde_json::Value;
use stipule_plan::policy::{Approval, Ask, Grant, Port, Rule, Ruling};

use super::site::Site;
use super::{Effect, Machine, WorkItem};
use crate::capability::CallError;
use crate::event::{Answer, Ending, Fact, Question, Response};
use crate::state::Stage;
use crate::{Call, Failure, FailureKind, Outcome, Path, WaitKind};

/// How often an idempotent write is sent while its outcome stays unknown, unless the step's `retry`
/// asks for more.
const IDEMPOTENT_SENDINGS: u32 = 4;
/// The pause before it is sent again. It doubles each time, unless the step's `retry` gives one.
const FIRST_RESEND_DELAY: Duration = Duration::from_millis(500);

impl Machine {
    /// Takes the attempt's latest call as far as it can go now, and returns its result if it has
    /// ended.
    pub(super) fn advance_call(
        &mut self,
        site: &Site,
        grant: Option<&Grant>,
    ) -> Result<Option<Result<Value, Failure>>, Failure> {
        if let (Some(call), Some(grant)) = (self.state.open_call(&site.path).cloned(), grant) {
            match &call.stage {
                Stage::Proposed | Stage::Ended => self.send(site, grant, &call)?,
                Stage::Waiting(_) => self.wait(site),
                Stage::Sent if call.idempotency_key.is_none() || grant.contract.idempotent => {
                    self.send(site, grant, &call)?
                }
                Stage::Sent => self.doubt(
                    site,
                    grant,
                    &call,
                    "the run was interrupted while it was under way",
                ),
                Stage::Answered(response) => self.follow_answer(site, grant, &call, response)?,
            }
        }

        let latest = self
            .state
            .activity(&site.path)
            .and_then(|activity| activity.own_calls().last());
        let Some(call) = latest.filter(|call| call.stage == Stage::Ended) else {
            return Ok(None);
        };
        Ok(Some(match &call.error {
            Some(error) => Err(error.clone()),
            None => Ok(call.result.clone()),
        }))
    }

    fn follow_answer(
        &mut self,
        site: &Site,
        grant: &Grant,
        call: &Call,
        response: &Response,
    ) -> Result<(), Failure> {
        let failed = |kind, message, outcome| Ending::Failed {
            failure: Failure {
                by_decision: true,
                ..Failure::new(kind, message)
            },
            outcome,
        };
        let ending = match &response.answer {
            Answer::Approve | Answer::Retry => return self.send(site, grant, call),
            Answer::Output(result) => Ending::Succeeded(result.clone()),
            Answer::Reject => failed(
                FailureKind::Rejected,
                super::wait::rejection(response),
                Outcome::NotSent,
            ),
            Answer::Fail => {
                let message = format!(
                    "`{}` was in doubt, and {} declared it failed",
                    call.capability,
                    response.by.name()
                );
                failed(FailureKind::Capability, message, Outcome::Failed)
            }
        };
        self.end_call(&site.path, ending);
        Ok(())
    }

    /// Policy is asked on every sending, so that an edit takes effect during a wait, after a crash
    /// and in a long run.
    fn send(&mut self, site: &Site, planned: &Grant, call: &Call) -> Result<(), Failure> {
        // Once a write may have been applied, nothing but its result or a person may end it.
        let is_resending = call.may_have_written();
        if !is_resending && let Some(ending) = self.instead_of_repeating(site, call) {
            self.end_call(&site.path, ending);
            return Ok(());
        }

        let grant = self.current_grant(site, planned);
        let (port, rule, approval) = match self.with_ask(site, &grant, call, |ask| grant.judge(ask))
        {
            Ruling::Allowed {
                port,
                rule,
                approval,
            } => (port, rule, self.still_needed(site, call, approval)),
            Ruling::Denied { reason, .. } if is_resending => {
                self.doubt(
                    site,
                    planned,
                    call,
                    &format!("it cannot be sent again, since {reason}"),
                );
                return Ok(());
            }
            Ruling::Denied { rule, reason } => {
                let failure = Failure::new(
                    FailureKind::Denied,
                    format!("`{}` is denied: {reason}", call.capability),
                );
                self.end_call(
                    &site.path,
                    Ending::Denied {
                        failure,
                        rule: rule.map(ToString::to_string),
                    },
                );
                return Ok(());
            }
        };
        if self.is_winding_down {
            return Ok(());
        }
        if is_resending && approval.is_some() {
            self.doubt(
                site,
                planned,
                call,
                "policy now asks for an approval before it is sent again",
            );
            return Ok(());
        }
        if self.doubt_if_perhaps_applied(site, planned, call) {
            return Ok(());
        }
        if !is_resending && approval.is_none() {
            self.check_time(site)?;
        }

        self.record(
            &site.path,
            Fact::CallAllowed {
                rule: rule.to_string(),
                rule_key: rule.key.clone(),
            },
        );
        if let Some(ending) = self.scripted_ending(site, planned, call, approval.is_some()) {
            self.end_call(&site.path, ending);
        } else if let Some(approval) = approval {
            let message = format!("Allow `{}` with {}?", call.capability, call.args);
            let question = Question {
                kind: WaitKind::Approval,
                message,
                approval,
                expires_at: None,
                approval_steps: Vec::new(),
            };
            self.ask_person(site, question);
        } else {
            self.dispatch(site, call, port);
        }
        Ok(())
    }

    fn dispatch(&mut self, site: &Site, call: &Call, port: Port) {
        let mut deadline = site.deadline;
        // The step's time may be up, and its write still has to be settled, so each sending gets
        // that time anew.
        if call.may_have_written() {
            let timeout = site
                .callers()
                .filter_map(|layer| layer.step().options.timeout)
                .min();
            deadline = timeout.map(|timeout| self.now.after(timeout));
        }

        self.record(&site.path, Fact::CallSent);
        let idempotency_key = call.idempotency_key.clone();
        self.await_effect(
            site,
            Effect::Call {
                path: site.path.clone(),
                port,
                idempotency_key,
                deadline,
            },
        );
    }

    /// Returns how a write ends that has been made already: in an earlier attempt, before an
    /// invalid answer, or by a relative.
    fn instead_of_repeating(&self, site: &Site, call: &Call) -> Option<Ending> {
        call.idempotency_key.as_ref()?;
        let activity = self.state.activity(&site.path)?;
        let is_finished = |earlier: &&Call| {
            earlier.capability == call.capability && earlier.outcome == Outcome::Succeeded
        };

        if let Some(done) = activity
            .calls
            .iter()
            .filter(is_finished)
            .find(|done| done.identity == call.identity)
        {
            return Some(Ending::Reused(done.result.clone()));
        }

        // A model that is asked only to repair its answer often starts its whole task again.
        let before_repair = &activity.calls[..activity.calls_before_repair];
        if let Some(done) = before_repair
            .iter()
            .filter(is_finished)
            .rfind(|done| done.args == call.args)
        {
            return Some(Ending::Reused(done.result.clone()));
        }
        if activity.calls[..activity.calls_before_answer]
            .iter()
            .any(|earlier| is_finished(&earlier))
        {
            let message = format!(
                "`{}` was not sent again: it has already succeeded in this step, and only the answer is wanted now",
                call.capability
            );
            return Some(Ending::Denied {
                failure: Failure::new(FailureKind::Denied, message),
                rule: None,
            });
        }

        if self.state.admission.repeats_writes {
            return None;
        }
        self.ledger
            .result_of(&site.path, call)
            .cloned()
            .map(Ending::Reused)
    }

    /// Returns what policy says now of a capability at a site.
    pub(super) fn current_grant<'g>(&self, site: &Site, planned: &'g Grant) -> Cow<'g, Grant> {
        let mut grant = Cow::Borrowed(planned);
        if let Some(policy) = &self.policy {
            let workflows = self
                .script
                .as_ref()
                .map_or_else(|| site.workflows(), |script| script.workflows.clone());
            grant = Cow::Owned(planned.under(policy, &workflows));
        }
        if self
            .state
            .admission
            .flows_needing_approval
            .contains(&planned.contract.name)
        {
            grant.to_mut().needs_approval = true;
        }
        grant
    }

    /// Hands `judge` all that policy may look at.
    pub(super) fn with_ask<T>(
        &self,
        site: &Site,
        grant: &Grant,
        call: &Call,
        judge: impl FnOnce(&Ask<'_>) -> T,
    ) -> T {
        let input = self
            .script
            .as_ref()
            .map_or_else(|| site.run_input(), |script| &script.run_input);
        let spent = |rule: &Rule| {
            self.state.let_through.against(rule, grant, call)
                + self.ledger.sent.against(rule, grant, call)
        };
        judge(&Ask {
            args: &call.args,
            input,
            principal: &self.state.admission.principal,
            spent: &spent,
        })
    }

    /// An approval covers these very arguments in another attempt too, for as long as its giver is
    /// an approver.
    fn still_needed(
        &self,
        site: &Site,
        call: &Call,
        approval: Option<Approval>,
    ) -> Option<Approval> {
        let approval = approval?;
        let calls = self
            .state
            .activity(&site.path)
            .map_or(&[][..], |activity| &activity.calls);
        let same = calls.iter().filter(|other| other.identity == call.identity);
        let is_given = same
            .filter_map(|other| other.approved_by.as_deref())
            .any(|name| approval.admits(name));
        if is_given { None } else { Some(approval) }
    }

    fn scripted_ending(
        &self,
        site: &Site,
        grant: &Grant,
        call: &Call,
        needs_person: bool,
    ) -> Option<Ending> {
        let script = self.script.as_ref()?;
        let calls = &self.state.activity(&site.path)?.calls;
        let asked = calls
            .iter()
            .filter(|other| other.capability == call.capability && other.args == call.args)
            .count();
        script.answer(
            &grant.contract,
            &call.args,
            asked.saturating_sub(1),
            needs_person,
        )
    }

    pub(super) fn hear_capability(&mut self, site: Site, result: Result<Value, CallError>) {
        let Some(call) = self.state.open_call(&site.path).cloned() else {
            return;
        };
        let Some(grant) = self.grant_at(&site, &call.capability) else {
            return;
        };
        let is_write = call.idempotency_key.is_some();

        let ending = match result {
            Ok(result) => match admit_result(grant, result) {
                Ok(result) => Ending::Succeeded(result),
                // Sending it again would bring the same result.
                Err(error) if is_write => {
                    return self.doubt(&site, grant, &call, &error.to_string());
                }
                Err(error) => failed(&call, &error),
            },
            // That a later sending was not applied says nothing of the first.
            Err(error)
                if is_write
                    && (call.sendings > 1 || !matches!(error, CallError::NotApplied(_))) =>
            {
                return self.hear_unknown_outcome(&site, grant, &call, &error);
            }
            Err(error) => failed(&call, &error),
        };
        self.end_call(&site.path, ending);
        self.agenda.push_back(WorkItem::Proceed(site));
    }

    fn hear_unknown_outcome(&mut self, site: &Site, grant: &Grant, call: &Call, error: &CallError) {
        if !grant.contract.idempotent {
            return self.doubt(site, grant, call, &error.to_string());
        }

        let retry = site.step().options.retry;
        if call.sendings
            >= retry
                .map_or(0, |retry| retry.attempts)
                .max(IDEMPOTENT_SENDINGS)
        {
            return self.doubt(
                site,
                grant,
                call,
                &format!("after {} sendings under one key, {error}", call.sendings),
            );
        }

        // The call stays open, so it is judged and sent again when the pause is over.
        let pause = match retry {
            Some(retry) => retry.delay,
            None => FIRST_RESEND_DELAY * 2_u32.pow(call.sendings.saturating_sub(1)),
        };
        self.await_effect(
            site,
            Effect::Wake {
                path: site.path.clone(),
                at: self.now.after(pause),
            },
        );
    }

    fn grant_at<'s>(&self, site: &'s Site, capability: &str) -> Option<&'s Grant> {
        match self.skill_at(site) {
            Some(skill) => skill.grants.get(capability),
            None => site
                .step()
                .action
                .grants()
                .find(|grant| grant.contract.name == capability),
        }
    }

    /// Says that a call whose intent is recorded will not be sent after all.
    pub(super) fn withdraw_call(&mut self, path: &Path) {
        // A write that was about to be sent again stays in doubt.
        if self
            .state
            .open_call(path)
            .is_some_and(|call| call.idempotency_key.is_some() && call.sendings > 1)
        {
            return;
        }
        let failure = Failure::new(FailureKind::Capability, "the run was cancelled");
        self.end_call(
            path,
            Ending::Failed {
                failure,
                outcome: Outcome::NotSent,
            },
        );
    }

    pub(super) fn end_call(&mut self, path: &Path, ending: Ending) {
        self.record(path, Fact::CallEnded(Box::new(ending)));
    }
}

fn admit_result(grant: &Grant, result: Value) -> Result<Value, CallError> {
    let Some(schema) = &grant.contract.output_schema else {
        return Ok(result);
    };
    let unfit = |violations| {
        CallError::Unknown(format!(
            "its result does not fit its `output_schema`: {violations}"
        ))
    };
    schema.admit(result).map_err(unfit)
}

fn failed(call: &Call, error: &CallError) -> Ending {
    let kind = if matches!(error, CallError::TimedOut(_)) {
        FailureKind::Timeout
    } else {
        FailureKind::Capability
    };
    let failure = Failure::new(kind, format!("`{}` failed: {error}", call.capability));
    Ending::Failed {
        failure,
        outcome: Outcome::Failed,
    }
}
