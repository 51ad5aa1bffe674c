//! Judging calls by the rules of policy. Whatever cannot be evaluated is denied.

use std::sync::Arc;

use serde_json::Value;
use stipule_source::{Code, Diagnostic, Span, json};

use super::{Approval, Contract, PathPolicy, Policy, Principal, Rule};
use crate::expression::{EvalError, With};

/// What policy says of one capability in one step.
#[derive(Clone, Debug)]
pub struct Grant {
    /// The contract of the capability.
    pub contract: Arc<Contract>,
    /// The rules that can apply in that step, in order.
    pub rules: Vec<Arc<Rule>>,
    /// Whether the skill itself wants a person to approve every call.
    pub needs_approval: bool,
    /// The skill that makes the calls. A `call` or `prompt` step has none.
    skill: Option<String>,
    is_built_in: bool,
    /// Every rule of the policy, if one of `rules` counts its calls.
    all_rules: Vec<Arc<Rule>>,
    /// The object `{"vars": …}`.
    vars: Arc<Value>,
}

/// A call on which policy is asked to rule.
pub struct PolicyRequest<'a> {
    /// The arguments of the call.
    pub args: &'a Value,
    /// The input of the run.
    pub input: &'a Value,
    /// The person on whose behalf the run acts.
    pub principal: &'a Principal,
    /// Returns how many other calls a rule has allowed in this run.
    pub calls_allowed_by: &'a dyn Fn(&Rule) -> usize,
}

/// Policy's answer to one call.
pub enum Ruling<'a> {
    /// The call may be made.
    Allowed {
        /// The permission to make it.
        port: Port,
        /// The rule that allows it.
        rule: &'a Rule,
        /// The approval that it needs first, if it needs one.
        approval: Option<Approval>,
    },
    /// The call must not be made.
    Denied {
        /// The rule that decided, unless no rule applied.
        rule: Option<&'a Rule>,
        /// Why, in words.
        reason: String,
    },
}

/// Permission to make one call with these arguments. Only a [`Grant`] makes one, and an executor
/// takes nothing else.
#[derive(Debug)]
pub struct Port {
    contract: Arc<Contract>,
    args: Value,
    path_policy: PathPolicy,
}

impl Port {
    /// Returns the contract of the capability that may be called.
    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    /// Returns the arguments with which it may be called.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// Returns what policy says of the other paths that the call may touch.
    pub fn path_policy(&self) -> &PathPolicy {
        &self.path_policy
    }
}

impl Grant {
    /// Picks the rules that can apply to a capability in one step.
    ///
    /// `skill` is absent for a `call` step. `workflows` are the one that has the step, and those
    /// that call it.
    pub fn new(
        contract: &Arc<Contract>,
        skill: Option<&str>,
        workflows: &[String],
        policy: &Policy,
    ) -> Self {
        let mut rules = Vec::new();
        let mut always_allows = false;
        for rule in &policy.rules {
            // No `allow` is reached after one that always matches.
            let is_unreachable = rule.allows && always_allows;
            if !is_unreachable && rule.can_apply(&contract.name, skill, workflows) {
                always_allows |= rule.allows && rule.is_unconditional();
                rules.push(Arc::clone(rule));
            }
        }

        let counts_calls = rules.iter().any(|rule| rule.max_calls.is_some());
        let all_rules = if counts_calls {
            policy.rules.clone()
        } else {
            Vec::new()
        };

        Self {
            contract: Arc::clone(contract),
            rules,
            needs_approval: false,
            skill: skill.map(str::to_owned),
            is_built_in: false,
            all_rules,
            vars: Arc::clone(&policy.vars),
        }
    }

    /// Returns the grant of one of the runtime's own capabilities, which policy cannot change.
    pub(crate) fn built_in(contract: Arc<Contract>) -> Self {
        let rules = vec![Arc::new(Rule::built_in(&contract.span))];
        Self {
            contract,
            rules,
            needs_approval: false,
            skill: None,
            is_built_in: true,
            all_rules: Vec::new(),
            vars: Arc::default(),
        }
    }

    /// Returns what a later policy says of the same capability in the same step.
    pub fn with_policy(&self, policy: &Policy, workflows: &[String]) -> Self {
        if self.is_built_in {
            return self.clone();
        }

        let mut grant = Self::new(&self.contract, self.skill.as_deref(), workflows, policy);
        grant.needs_approval = self.needs_approval;
        grant
    }

    /// Says whether the rule with this key has been edited or removed since it allowed a call.
    pub fn is_rule_gone(&self, key: &str) -> bool {
        // The runtime's own capabilities are allowed by a rule without a key.
        !key.is_empty() && self.all_rules.iter().all(|rule| rule.key != key)
    }

    /// Returns why no call could ever be allowed, if that is so. `caller` is what the message calls
    /// the step or the skill.
    pub(crate) fn refusal(&self, caller: &str, mention: &Span) -> Option<Diagnostic> {
        let name = &self.contract.name;
        let error = |reason: &str| {
            let message = format!("{caller} needs `{name}`, {reason}");
            Diagnostic::error(Code::NotGranted, message, mention)
        };

        if let Some(deny) = self.deny_rules().find(|rule| rule.is_unconditional()) {
            return Some(error("which policy denies").related(&deny.span, "denied by this rule"));
        }
        if self.allow_rules().next().is_none() {
            let help = format!(
                "policy denies by default; add `{{allow: {name}}}` to `policy` in `stipule.yaml`"
            );
            return Some(error("which no policy rule allows here").help(help));
        }
        None
    }

    /// Says whether some call by this principal might be allowed.
    pub fn is_open_to(&self, principal: &Principal) -> bool {
        let concerns = |rule: &Rule| rule.matching_names(principal).next().is_some();
        let always_denies = |rule: &Rule| rule.when.is_none() && concerns(rule);
        self.allow_rules().any(concerns) && !self.deny_rules().any(always_denies)
    }

    /// Says whether every call that is allowed needs a person's approval.
    pub fn always_needs_approval(&self) -> bool {
        self.needs_approval || self.allow_rules().all(|rule| rule.approval.is_some())
    }

    /// Returns the key that the capability's own `idempotency_key` gives these arguments.
    pub fn idempotency_key(&self, args: &Value) -> Result<Option<String>, EvalError> {
        let Some(expression) = &self.contract.idempotency_key else {
            return Ok(None);
        };

        let mut key = String::new();
        for piece in expression.pieces(&With(&*self.vars, "args", args))? {
            // With null in it, different calls would share a key, and all but the first would be
            // ignored.
            if piece.value.is_null() {
                let name = &self.contract.name;
                let message = format!("a part of the `idempotency_key` of `{name}` is null");
                return Err(EvalError::Value(message));
            }
            key.push_str(&json::to_text(&piece.value));
        }
        Ok(Some(key))
    }

    /// Rules on a call. A matching `deny` wins, and otherwise the first matching `allow` decides.
    pub fn judge(&self, call: &PolicyRequest<'_>) -> Ruling<'_> {
        for rule in self.deny_rules().chain(self.allow_rules()) {
            match self.applies(rule, call) {
                Ok(false) => {}
                Ok(true) => return self.rule_by(rule, call),
                Err(error) => return denied_by(rule, &format!("cannot be evaluated: {error}")),
            }
        }

        Ruling::Denied {
            rule: None,
            reason: format!("no rule allows `{}` these arguments", call.principal.name()),
        }
    }

    /// Returns who may answer for such a call, by the `allow` rule that matches it, if one does.
    ///
    /// A `deny` or a spent `max_calls` stops the call, but makes it nobody else's business.
    pub fn approvers(&self, call: &PolicyRequest<'_>) -> Option<Approval> {
        let may_apply = |rule: &&Rule| self.applies(rule, call).unwrap_or(true);
        let rule = self.allow_rules().find(may_apply)?;
        Some(rule.approval.clone().unwrap_or_default())
    }

    /// Returns the ruling of a rule that applies to the call.
    fn rule_by<'a>(&self, rule: &'a Rule, call: &PolicyRequest<'_>) -> Ruling<'a> {
        if !rule.allows {
            return denied_by(rule, "forbids it");
        }
        if let Some(max_calls) = rule.max_calls
            && (call.calls_allowed_by)(rule) >= max_calls as usize
        {
            return denied_by(rule, "has reached its `max_calls` limit");
        }

        let mut approval = rule.approval.clone();
        if approval.is_none() && self.needs_approval {
            approval = Some(Approval::default());
        }
        let port = Port {
            contract: Arc::clone(&self.contract),
            args: call.args.clone(),
            path_policy: PathPolicy::new(self, rule, call),
        };
        Ruling::Allowed {
            port,
            rule,
            approval,
        }
    }

    pub(super) fn applies(&self, rule: &Rule, call: &PolicyRequest<'_>) -> Result<bool, EvalError> {
        for name in rule.matching_names(call.principal) {
            let Some(when) = &rule.when else {
                return Ok(true);
            };

            let principal = Value::from(name);
            let scope = With(&*self.vars, "args", call.args);
            let scope = With(&scope, "input", call.input);
            let scope = With(&scope, "principal", &principal);
            if when.holds(&scope)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn allow_rules(&self) -> impl Iterator<Item = &Rule> {
        let rules = self.rules.iter().map(Arc::as_ref);
        rules.filter(|rule| rule.allows)
    }

    pub(super) fn deny_rules(&self) -> impl Iterator<Item = &Rule> {
        let rules = self.rules.iter().map(Arc::as_ref);
        rules.filter(|rule| !rule.allows)
    }
}

fn denied_by<'a>(rule: &'a Rule, reason: &str) -> Ruling<'a> {
    Ruling::Denied {
        rule: Some(rule),
        reason: format!("the rule `{rule}` {reason}"),
    }
}
