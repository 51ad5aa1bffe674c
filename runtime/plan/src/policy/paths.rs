//! Judging the paths that a call touches beyond its `args.path`, such as the files of a search.

use std::sync::Arc;

use serde_json::{Map, Value};

use super::{Grant, PolicyRequest, Principal, Rule};

/// What policy says of the other paths of a call that it has allowed.
///
/// Each path is judged as if it were the call's `args.path`. The default allows every path.
#[derive(Clone, Debug, Default)]
pub struct PathPolicy(Option<Arc<AllowedCall>>);

#[derive(Debug)]
struct AllowedCall {
    grant: Grant,
    /// The key of the rule that has allowed the call.
    rule_key: String,
    args: Map<String, Value>,
    input: Value,
    principal: Principal,
}

impl PathPolicy {
    /// Makes the policy for a call that `rule` has allowed.
    pub(super) fn new(grant: &Grant, rule: &Rule, call: &PolicyRequest<'_>) -> Self {
        let has_conditions = grant.rules.iter().any(|rule| rule.when.is_some());
        if !grant.contract.resolves_arguments || !has_conditions {
            return Self::default();
        }

        Self(Some(Arc::new(AllowedCall {
            grant: grant.clone(),
            rule_key: rule.key.clone(),
            args: call.args.as_object().cloned().unwrap_or_default(),
            input: call.input.clone(),
            principal: call.principal.clone(),
        })))
    }

    /// Says whether the call may also touch this path.
    pub fn allows(&self, path: &str) -> bool {
        let Some(call) = &self.0 else {
            return true;
        };
        call.allowing_rule(&[("path", path)]).is_some()
    }

    /// Says whether a `deny` rule matches this path.
    pub fn denies(&self, path: &str) -> bool {
        let Some(call) = &self.0 else {
            return false;
        };
        let rule = call.deciding_rule(&[("path", path)]);
        rule.is_some_and(|decision| !decision.allows)
    }

    /// Says whether the call may take something from one path and put it at another.
    pub fn allows_move(&self, from: &str, to: &str) -> bool {
        let Some(call) = &self.0 else {
            return true;
        };
        let Some(rule) = call.allowing_rule(&[("path", from), ("to", to)]) else {
            return false;
        };

        let at_destination = [("path", to), ("to", to)];
        if names_destination(rule) {
            let decision = call.deciding_rule(&at_destination);
            return decision.is_none_or(|decision| decision.allows);
        }
        call.allowing_rule(&at_destination).is_some()
    }
}

/// The rule that decides a call. It does not allow the call if it cannot be evaluated.
struct Decision<'a> {
    rule: &'a Rule,
    allows: bool,
}

impl AllowedCall {
    /// Returns the rule that allows the call with these arguments changed. Another rule than the
    /// call's own does not count if it wants approval or counts calls, since neither would happen.
    fn allowing_rule(&self, changes: &[(&str, &str)]) -> Option<&Rule> {
        let Decision { rule, allows } = self.deciding_rule(changes)?;
        let is_plain = rule.approval.is_none() && rule.max_calls.is_none();
        (allows && (is_plain || rule.key == self.rule_key)).then_some(rule)
    }

    fn deciding_rule(&self, changes: &[(&str, &str)]) -> Option<Decision<'_>> {
        let mut args = self.args.clone();
        for (name, value) in changes {
            args.insert((*name).to_owned(), (*value).into());
        }
        let request = PolicyRequest {
            args: &args.into(),
            input: &self.input,
            principal: &self.principal,
            calls_allowed_by: &|_| 0,
        };

        for rule in self.grant.deny_rules().chain(self.grant.allow_rules()) {
            let allows = match self.grant.applies(rule, &request) {
                Ok(false) => continue,
                Ok(true) => rule.allows,
                Err(_) => false,
            };
            return Some(Decision { rule, allows });
        }
        None
    }
}

fn names_destination(rule: &Rule) -> bool {
    let condition = rule.when.as_ref();
    condition.is_some_and(|when| !when.text_tests("args", "to").is_empty())
}
