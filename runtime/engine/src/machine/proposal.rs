//! Opening a call: settling the exact arguments that policy judges and the adapter sends.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::schema::Violations;
use stipule_contracts::{Digest, json};
use stipule_plan::policy::{Contract, Grant};

use super::site::Site;
use super::{Effect, Machine, WorkItem};
use crate::Call;
use crate::answer;
use crate::capability::CallError;
use crate::event::{Ending, Fact, Proposal, Purpose};
use crate::{Failure, FailureKind};

impl Machine {
    /// Opens a call. If its adapter must first resolve the arguments, the site [is
    /// awaited](Self::is_awaited) instead, and proposes the call again when the adapter has
    /// answered.
    pub(super) fn propose(
        &mut self,
        site: &Site,
        grant: &Grant,
        mut args: Value,
        purpose: Purpose,
    ) -> Result<(), Failure> {
        let contract = &grant.contract;
        let pins = self.pins(site, &contract.name)?;

        let mut checked = fill_pins(contract, pins.as_ref(), &mut args);
        // An eval does not know what a workflow would pin, so its context calls may lack arguments.
        let is_eval_context = self.script.is_some() && matches!(purpose, Purpose::Context(_));
        if checked.is_ok() && !is_eval_context {
            checked = admit(contract, &mut args, &purpose);
        }
        if let Err(failure) = checked {
            self.refuse(site, &contract.name, args, purpose, failure);
            return Ok(());
        }

        if contract.resolves_arguments {
            match self.resolved_arguments.remove(&site.path) {
                Some(Ok(resolved)) => args = resolved,
                Some(Err(error)) => {
                    let failure = Failure::new(
                        FailureKind::Capability,
                        format!("`{}` failed: {error}", contract.name),
                    );
                    self.refuse(site, &contract.name, args, purpose, failure);
                    return Ok(());
                }
                None => {
                    let effect = Effect::Resolve {
                        path: site.path.clone(),
                        contract: Arc::clone(contract),
                        args,
                    };
                    self.await_effect(site, effect);
                    return Ok(());
                }
            }
        }

        self.open_call(site, grant, args, purpose);
        Ok(())
    }

    pub(super) fn hear_resolution(&mut self, site: Site, args: Result<Value, CallError>) {
        self.resolved_arguments.insert(site.path.clone(), args);
        self.agenda.push_back(WorkItem::Proceed(site));
    }

    fn open_call(&mut self, site: &Site, grant: &Grant, args: Value, purpose: Purpose) {
        let contract = &grant.contract;
        let args = self.as_spelled_before(site, contract, args);
        let identity = self.identity(site, contract, &args);

        let mut idempotency_key = None;
        if contract.writes() {
            match grant.idempotency_key(&args) {
                Ok(own_key) => idempotency_key = Some(own_key.unwrap_or_else(|| identity.clone())),
                Err(error) => {
                    return self.refuse(site, &contract.name, args, purpose, error.into());
                }
            }
        }

        let proposal = Proposal {
            capability: contract.name.clone(),
            args,
            purpose,
            identity,
            idempotency_key,
        };
        self.record(&site.path, Fact::CallProposed(Box::new(proposal)));
    }

    /// Keeps a call the same call when a model writes `5` in one attempt and `5.0` in the next.
    fn as_spelled_before(&self, site: &Site, contract: &Contract, args: Value) -> Value {
        let calls = self
            .state
            .activity(&site.path)
            .map_or(&[][..], |activity| &activity.calls);
        let is_same = |call: &&Call| {
            call.idempotency_key.is_some()
                && call.capability == contract.name
                && json::is_same(&call.args, &args)
        };
        match calls.iter().find(is_same) {
            Some(earlier) => earlier.args.clone(),
            None => args,
        }
    }

    /// Returns a name for the call that is the same in every attempt.
    fn identity(&self, site: &Site, contract: &Contract, args: &Value) -> String {
        let calls = self
            .state
            .activity(&site.path)
            .map_or(&[][..], |activity| activity.own_calls());
        let done_before = calls
            .iter()
            .filter(|call| {
                call.error.is_none() && call.capability == contract.name && call.args == *args
            })
            .count();
        let digest = Digest::of(&json!([site.path, contract.name, args, done_before]));
        format!("{}-{}", self.state.admission.id, &digest.as_str()[..20])
    }

    /// Returns the arguments of a capability that are fixed for the work at a site.
    pub(super) fn pins(&self, site: &Site, capability: &str) -> Result<Option<Value>, Failure> {
        if let Some(script) = &self.script {
            return Ok(script.scope.get(capability).cloned());
        }
        let Some((_, pins)) = site.step().scope.get(capability) else {
            return Ok(None);
        };
        Ok(Some(pins.evaluate(&site.scope(&self.state))?))
    }

    /// Records a call that cannot even be proposed, so that the model is told and the record shows
    /// it.
    pub(super) fn refuse(
        &mut self,
        site: &Site,
        capability: &str,
        args: Value,
        purpose: Purpose,
        failure: Failure,
    ) {
        self.record_unsent(
            site,
            capability,
            args,
            purpose,
            Ending::Denied {
                failure,
                rule: None,
            },
        );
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
}

/// Fills in the arguments that the step's scope pins. A call that gives one of them another value
/// is denied.
fn fill_pins(contract: &Contract, pins: Option<&Value>, args: &mut Value) -> Result<(), Failure> {
    let Some(Value::Object(pins)) = pins else {
        return Ok(());
    };
    for (name, pin) in pins {
        let given = args
            .as_object_mut()
            .map(|args| args.entry(name).or_insert_with(|| pin.clone()));
        if given.is_none_or(|given| given != pin) {
            let message = format!(
                "`{}` is denied: its `{name}` is fixed for this step; leave it out",
                contract.name
            );
            return Err(Failure::new(FailureKind::Denied, message));
        }
    }
    Ok(())
}

/// Fills in defaults and validates. Drops undeclared arguments, which policy would not look at but
/// the other side might.
fn admit(contract: &Contract, args: &mut Value, purpose: &Purpose) -> Result<(), Failure> {
    let Some(schema) = &contract.input_schema else {
        return Ok(());
    };
    let misfit = |violations: Violations| {
        Failure::new(
            FailureKind::InvalidInput,
            format!("the arguments do not fit `{}`: {violations}", contract.name),
        )
    };
    let admitted = schema.admit_input(args.clone()).map_err(misfit)?;

    // A model that writes `Amount` has not asked for a refund without an amount.
    if matches!(purpose, Purpose::Tool(_)) {
        let faults = answer::misplaced_properties(args, &admitted, schema);
        if !faults.is_empty() {
            return Err(misfit(Violations(faults)));
        }
    }

    *args = admitted;
    Ok(())
}
