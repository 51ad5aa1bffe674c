//! Calling a capability: propose, judge, record the intent, and only then send.

use serde_json::Value;
use stipule_contracts::json;
use stipule_plan::policy::{Ask, Grant, Rule, Ruling};

use super::site::Site;
use super::{Agendum, Effect, Machine};
use crate::capability::CallError;
use crate::event::{Answer, Ending, Fact, Question};
use crate::state::Stage;
use crate::{Call, Failure, FailureKind, Outcome, Path, WaitKind};

impl Machine {
    /// Takes the attempt's latest call as far as it can go now, and gives its result if it has ended.
    pub(super) fn advance_call(
        &mut self,
        site: &Site,
        grant: Option<&Grant>,
    ) -> Result<Option<Result<Value, Failure>>, Failure> {
        if let (Some(call), Some(grant)) = (self.state.open_call(&site.path).cloned(), grant) {
            let fails = |kind, message, outcome| Ending::Failed {
                failure: Failure { by_decision: true, ..Failure::new(kind, message) },
                outcome,
            };
            match &call.stage {
                Stage::Proposed | Stage::Ended => self.send(site, grant, &call)?,
                Stage::Waiting(_) => self.wait(site),
                // Its driver has died since.
                Stage::Sent if call.idempotency_key.is_none() || grant.contract.idempotent => {
                    self.send(site, grant, &call)?
                }
                Stage::Sent => self.doubt(site, &call, "the run was interrupted while it was under way"),
                Stage::Answered(response) => match &response.answer {
                    Answer::Approve | Answer::Retry => self.send(site, grant, &call)?,
                    Answer::Output(result) => self.end_call(&site.path, Ending::Succeeded(result.clone())),
                    Answer::Reject => self.end_call(
                        &site.path,
                        fails(FailureKind::Rejected, super::wait::rejection(response), Outcome::NotSent),
                    ),
                    Answer::Fail => {
                        let message = format!(
                            "`{}` was in doubt, and {} declared it failed",
                            call.capability,
                            response.by.name()
                        );
                        self.end_call(&site.path, fails(FailureKind::Capability, message, Outcome::Failed));
                    }
                },
            }
        }
        let ended = self
            .state
            .activity(&site.path)
            .and_then(|activity| activity.own_calls().last())
            .filter(|call| call.stage == Stage::Ended);
        Ok(ended.map(|call| call.error.clone().map_or_else(|| Ok(call.result.clone()), Err)))
    }

    /// Policy is asked on every sending, so that a grant revoked during a wait or a crash bites.
    fn send(&mut self, site: &Site, grant: &Grant, call: &Call) -> Result<(), Failure> {
        let same = || {
            self.state
                .activity(&site.path)
                .into_iter()
                .flat_map(|activity| &activity.calls)
                .filter(|it| it.identity == call.identity)
        };
        if let Some(done) =
            same().find(|earlier| earlier.idempotency_key.is_some() && earlier.outcome == Outcome::Succeeded)
        {
            self.end_call(&site.path, Ending::Reused(done.result.clone()));
            return Ok(());
        }
        let (admission, spent) = (&self.state.admission, |rule: &Rule| self.state.let_through(&rule.key, call));
        let (port, rule, approval) = match grant.judge(&Ask {
            args: &call.args,
            input: self.script.as_ref().map_or(&admission.input, |script| &script.run_input),
            principal: &admission.principal,
            spent: &spent,
        }) {
            Ruling::Allowed { port, rule, approval } => (port, rule, approval),
            Ruling::Denied { rule, reason } => {
                let failure = Failure::new(FailureKind::Denied, format!("`{}` is denied: {reason}", call.capability));
                self.end_call(&site.path, Ending::Denied { failure, rule: rule.map(ToString::to_string) });
                return Ok(());
            }
        };
        // An approval covers these very arguments in another attempt, too.
        let approval = approval
            .filter(|approval| !same().filter_map(|it| it.approved_by.as_deref()).any(|name| approval.admits(name)));
        let scripted = self.script.as_ref().and_then(|script| {
            let calls = self.state.activity(&site.path).into_iter().flat_map(|activity| &activity.calls);
            let asked = calls.filter(|it| it.capability == call.capability && it.args == call.args).count();
            script.answer(&grant.contract, &call.args, asked.saturating_sub(1), approval.is_some())
        });
        if self.is_winding_down {
            return Ok(());
        }
        if approval.is_none() {
            self.check_time(site)?;
        }
        self.record(&site.path, Fact::CallAllowed { rule: rule.to_string(), rule_key: rule.key.clone() });
        if let Some(ending) = scripted {
            self.end_call(&site.path, ending);
        } else if let Some(approval) = approval {
            let message = format!("Allow `{}` with {}?", call.capability, call.args);
            self.ask_person(site, Question { kind: WaitKind::Approval, message, approval, expires_at: None });
        } else {
            self.record(&site.path, Fact::CallSent);
            let (path, idempotency_key) = (site.path.clone(), call.idempotency_key.clone());
            self.await_effect(site, Effect::Call { path, port, idempotency_key, deadline: site.deadline });
        }
        Ok(())
    }

    pub(super) fn hear_capability(&mut self, site: Site, result: Result<Value, CallError>) {
        let Some(call) = self.state.open_call(&site.path).cloned() else { return };
        let Some(contract) =
            site.step().action.grants().map(|grant| &grant.contract).find(|it| it.name == call.capability)
        else {
            return;
        };
        let result = result.and_then(|result| match &contract.output_schema {
            Some(schema) => schema
                .admit(result)
                .map_err(|it| CallError::Unknown(format!("its result does not fit its `output_schema`: {it}"))),
            None => Ok(result),
        });
        let may_have_written = call.idempotency_key.is_some() && !matches!(result, Err(CallError::NotApplied(_)));
        let ending = match result {
            Ok(result) => Ending::Succeeded(result),
            Err(error) if may_have_written && !contract.idempotent => {
                return self.doubt(&site, &call, &error.to_string());
            }
            Err(error) => {
                let kind = if matches!(error, CallError::TimedOut(_)) {
                    FailureKind::Timeout
                } else {
                    FailureKind::Capability
                };
                let failure = Failure::new(kind, format!("`{}` failed: {error}", call.capability));
                Ending::Failed { failure, outcome: if may_have_written { Outcome::InDoubt } else { Outcome::Failed } }
            }
        };
        self.end_call(&site.path, ending);
        self.agenda.push_back(Agendum::Proceed(site));
    }

    /// Says that a call whose intent is recorded will not be sent after all.
    pub(super) fn withdraw_call(&mut self, path: &Path) {
        let failure = Failure::new(FailureKind::Capability, "the run was cancelled");
        self.end_call(path, Ending::Failed { failure, outcome: Outcome::NotSent });
    }

    fn doubt(&mut self, site: &Site, call: &Call, why: &str) {
        let args = json::shorten(&call.args.to_string(), 2000);
        let message =
            format!("`{}` was sent with {args}, and may or may not have been applied: {why}", call.capability);
        self.ask_person(
            site,
            Question { kind: WaitKind::InDoubt, message, approval: Default::default(), expires_at: None },
        );
    }

    pub(super) fn end_call(&mut self, path: &Path, ending: Ending) {
        self.record(path, Fact::CallEnded(Box::new(ending)));
    }
}
