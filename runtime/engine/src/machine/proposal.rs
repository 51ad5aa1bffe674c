//! Opens a call, with the exact arguments that policy will see and the adapter will be sent.

use std::sync::Arc;

use serde_json::{Value, json};
use stipule_contracts::Digest;
use stipule_contracts::schema::Violations;
use stipule_plan::policy::{Contract, Grant};
use stipule_source::json;

use super::cursor::StepCursor;
use super::walk::WorkItem;
use super::{Effect, Machine};
use crate::capability::CallError;
use crate::event::{CallEnding, CallProposal, CallPurpose, Fact};
use crate::{Failure, FailureKind, answer};

/// How much of a digest goes into a call's identity.
const IDENTITY_DIGEST_CHARS: usize = 20;

impl Machine {
    /// Opens a call, or records why its arguments are refused.
    ///
    /// If the adapter must first resolve the arguments, this requests that effect instead. The work
    /// then proceeds again when the adapter has answered, and proposes the same call.
    pub(super) fn propose_call(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        mut args: Value,
        purpose: CallPurpose,
    ) -> Result<(), Failure> {
        let contract = &grant.contract;
        let pinned = self.pinned_args(cursor, &contract.name)?;

        if let Err(failure) = self.complete_args(contract, pinned.as_ref(), &mut args, &purpose) {
            self.refuse_call(cursor, &contract.name, args, purpose, failure);
            return Ok(());
        }
        if !contract.resolves_arguments {
            self.record_proposal(cursor, grant, args, purpose);
            return Ok(());
        }

        match self.resolved_args.remove(&cursor.path) {
            None => {
                let effect = Effect::Resolve {
                    path: cursor.path.clone(),
                    contract: Arc::clone(contract),
                    args,
                };
                self.request_effect(cursor, effect);
            }
            Some(Ok(resolved)) => self.record_proposal(cursor, grant, resolved, purpose),
            Some(Err(error)) => {
                let message = format!("`{}` failed: {error}", contract.name);
                let failure = Failure::new(FailureKind::Capability, message);
                self.refuse_call(cursor, &contract.name, args, purpose, failure);
            }
        }
        Ok(())
    }

    pub(super) fn on_args_resolved(&mut self, cursor: StepCursor, args: Result<Value, CallError>) {
        self.resolved_args.insert(cursor.path.clone(), args);
        self.queue.push_back(WorkItem::Proceed(cursor));
    }

    /// Adds the pinned arguments and the defaults, and validates the result.
    fn complete_args(
        &self,
        contract: &Contract,
        pinned: Option<&Value>,
        args: &mut Value,
        purpose: &CallPurpose,
    ) -> Result<(), Failure> {
        add_pinned_args(contract, pinned, args)?;

        // An eval does not know what a workflow would pin, so its context calls may lack arguments.
        let is_rehearsed_context =
            self.script.is_some() && matches!(purpose, CallPurpose::Context(_));
        if is_rehearsed_context {
            return Ok(());
        }
        validate_args(contract, args, purpose)
    }

    fn record_proposal(
        &mut self,
        cursor: &StepCursor,
        grant: &Grant,
        args: Value,
        purpose: CallPurpose,
    ) {
        let contract = &grant.contract;
        let args = self.spell_as_before(cursor, contract, args);
        let identity = self.call_identity(cursor, contract, &args);

        let mut idempotency_key = None;
        if contract.writes() {
            match grant.idempotency_key(&args) {
                Ok(Some(configured_key)) => idempotency_key = Some(configured_key),
                Ok(None) => idempotency_key = Some(identity.clone()),
                Err(error) => {
                    self.refuse_call(cursor, &contract.name, args, purpose, error.into());
                    return;
                }
            }
        }

        let proposal = CallProposal {
            capability: contract.name.clone(),
            args,
            purpose,
            identity,
            idempotency_key,
            is_sandboxed: contract.is_sandboxed,
        };
        self.record(&cursor.path, Fact::CallProposed(Box::new(proposal)));
    }

    /// Returns the arguments of an earlier write that means the same, or else `args`. This keeps a
    /// call the same call when a model writes `5` in one attempt and `5.0` in the next.
    fn spell_as_before(&self, cursor: &StepCursor, contract: &Contract, args: Value) -> Value {
        for earlier in self.state.all_calls(&cursor.path) {
            if earlier.is_write()
                && earlier.capability == contract.name
                && json::is_same(&earlier.args, &args)
            {
                return earlier.args.clone();
            }
        }
        args
    }

    /// Returns a name for the call that is the same in every attempt. A call that the attempt has
    /// already made without an error gets a new name when it is made again.
    fn call_identity(&self, cursor: &StepCursor, contract: &Contract, args: &Value) -> String {
        let earlier_calls = self.state.attempt_calls(&cursor.path).iter();
        let times_made = earlier_calls
            .filter(|call| call.error.is_none())
            .filter(|call| call.capability == contract.name && call.args == *args)
            .count();

        let digest = Digest::of(&json!([cursor.path, contract.name, args, times_made]));
        let short_digest = &digest.as_str()[..IDENTITY_DIGEST_CHARS];
        format!("{}-{short_digest}", self.state.header.id)
    }

    /// Evaluates the arguments of a capability that the step's `scope` pins.
    pub(super) fn pinned_args(
        &self,
        cursor: &StepCursor,
        capability: &str,
    ) -> Result<Option<Value>, Failure> {
        if let Some(script) = &self.script {
            return Ok(script.scope.get(capability).cloned());
        }
        let Some((_, formula)) = cursor.step().scope.get(capability) else {
            return Ok(None);
        };
        Ok(Some(formula.evaluate(&cursor.scope(&self.state))?))
    }

    /// Returns the names of those arguments, without evaluating them.
    pub(super) fn pinned_arg_names(&self, cursor: &StepCursor, capability: &str) -> Vec<String> {
        if let Some(script) = &self.script
            && let Some(Value::Object(pinned)) = script.scope.get(capability)
        {
            return pinned.keys().cloned().collect();
        }
        let names = cursor.step().pinned_arguments(capability);
        names.into_iter().map(str::to_owned).collect()
    }

    /// Records a call that cannot even be proposed, so that the model is told and the decision
    /// shows it.
    pub(super) fn refuse_call(
        &mut self,
        cursor: &StepCursor,
        capability: &str,
        args: Value,
        purpose: CallPurpose,
        failure: Failure,
    ) {
        let ending = CallEnding::Denied {
            failure,
            rule: None,
        };
        self.record_unsent_call(cursor, capability, args, purpose, ending);
    }

    /// Records a call that ends at once, without reaching policy or an adapter.
    pub(super) fn record_unsent_call(
        &mut self,
        cursor: &StepCursor,
        capability: &str,
        args: Value,
        purpose: CallPurpose,
        ending: CallEnding,
    ) {
        let proposal = CallProposal {
            capability: capability.to_owned(),
            args,
            purpose,
            identity: String::new(),
            idempotency_key: None,
            is_sandboxed: false,
        };
        self.record(&cursor.path, Fact::CallProposed(Box::new(proposal)));
        self.end_call(&cursor.path, ending);
    }
}

/// Adds the arguments that the step pins. A call that gives one of them another value is denied.
fn add_pinned_args(
    contract: &Contract,
    pinned: Option<&Value>,
    args: &mut Value,
) -> Result<(), Failure> {
    let Some(Value::Object(pinned)) = pinned else {
        return Ok(());
    };

    for (name, pinned_value) in pinned {
        if let Some(args) = args.as_object_mut() {
            args.entry(name).or_insert_with(|| pinned_value.clone());
        }
        if args.get(name) != Some(pinned_value) {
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
/// the service might.
fn validate_args(
    contract: &Contract,
    args: &mut Value,
    purpose: &CallPurpose,
) -> Result<(), Failure> {
    let Some(schema) = &contract.input_schema else {
        return Ok(());
    };
    let invalid = |violations: Violations| {
        let message = format!(
            "the arguments do not match `{}`: {violations}",
            contract.name
        );
        Failure::new(FailureKind::InvalidInput, message)
    };
    let validated = schema.admit_input(args.clone()).map_err(invalid)?;

    // A model that writes `Amount` has not asked for a refund without an amount.
    if matches!(purpose, CallPurpose::Tool(_)) {
        let violations = answer::misplaced_properties(args, &validated, schema);
        if !violations.is_empty() {
            return Err(invalid(Violations(violations)));
        }
    }

    *args = validated;
    Ok(())
}
