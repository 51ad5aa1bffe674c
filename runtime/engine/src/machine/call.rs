//! Calling a capability: propose, judge, record the intent, and only then send.

use serde_json::{Value, json};
use stipule_contracts::{Digest, json};
use stipule_plan::policy::{Ask, Grant, Rule, Ruling};

use super::site::Site;
use super::{Agendum, Effect, Machine};
use crate::capability::CallError;
use crate::event::{Answer, Ending, Fact, Proposal, Purpose, Question};
use crate::state::Stage;
use crate::{Call, Failure, FailureKind, Outcome, Path, WaitKind};

impl Machine {
    /// Opens a call, with the arguments that the step's scope pins filled in.
    pub(super) fn propose(
        &mut self,
        site: &Site,
        grant: &Grant,
        mut args: Value,
        purpose: Purpose,
    ) -> Result<(), Failure> {
        let contract = &grant.contract;
        let pins = self.pins(site, &contract.name)?;
        let mut denial = None;
        for (name, pin) in pins.iter().filter_map(Value::as_object).flatten() {
            let given = args.as_object_mut().map(|args| args.entry(name).or_insert_with(|| pin.clone()));
            if given.is_none_or(|given| given != pin) {
                denial = Some(Failure::new(
                    FailureKind::Denied,
                    format!("`{}` is denied: its `{name}` is fixed for this step; leave it out", contract.name),
                ));
            }
        }
        // An eval does not know what a workflow would pin.
        let is_trusted = self.script.is_some() && matches!(purpose, Purpose::Context(_));
        let violations =
            contract.input_schema.as_ref().filter(|_| !is_trusted).and_then(|schema| schema.validate(&args).err());
        let invalid = violations.map(|it| {
            Failure::new(FailureKind::InvalidInput, format!("the arguments do not fit `{}`: {it}", contract.name))
        });
        let calls = self.state.activity(&site.path).map_or(&[][..], |activity| activity.own_calls());
        let done_before = calls
            .iter()
            .filter(|call| call.error.is_none() && call.capability == contract.name && call.args == args)
            .count();
        let identity = format!(
            "{}-{}",
            self.state.admission.id,
            &Digest::of(&json!([site.path, contract.name, args, done_before])).as_str()[..20]
        );
        let own_key = if contract.writes() { grant.idempotency_key(&args).map_err(Failure::from) } else { Ok(None) };
        let idempotency_key =
            contract.writes().then(|| own_key.clone().ok().flatten().unwrap_or_else(|| identity.clone()));
        self.record(
            &site.path,
            Fact::CallProposed(Box::new(Proposal {
                capability: contract.name.clone(),
                args,
                purpose,
                identity,
                idempotency_key,
            })),
        );
        if let Some(failure) = denial.or(invalid).or(own_key.err()) {
            self.end_call(&site.path, Ending::Denied { failure, rule: None });
        }
        Ok(())
    }

    /// The arguments of a capability that are fixed for the work at a site.
    pub(super) fn pins(&self, site: &Site, capability: &str) -> Result<Option<Value>, Failure> {
        match (&self.script, site.step().scope.get(capability)) {
            (Some(script), _) => Ok(script.scope.get(capability).cloned()),
            (None, pins) => Ok(pins.map(|(_, pins)| pins.evaluate(&site.scope(&self.state))).transpose()?),
        }
    }

    /// Records a call that cannot even be proposed, so that the model is told and the record shows it.
    pub(super) fn refuse(&mut self, site: &Site, capability: &str, args: Value, purpose: Purpose, failure: Failure) {
        self.record_unsent(site, capability, args, purpose, Ending::Denied { failure, rule: None });
    }

    pub(super) fn record_unsent(
        &mut self,
        site: &Site,
        capability: &str,
        args: Value,
        purpose: Purpose,
        ending: Ending,
    ) {
        let proposal = Proposal {
            capability: capability.to_owned(),
            args,
            purpose,
            identity: String::new(),
            idempotency_key: None,
        };
        self.record(&site.path, Fact::CallProposed(Box::new(proposal)));
        self.end_call(&site.path, ending);
    }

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

    fn end_call(&mut self, path: &Path, ending: Ending) {
        self.record(path, Fact::CallEnded(Box::new(ending)));
    }
}
