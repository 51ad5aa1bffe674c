//! Judging calls. Whatever cannot be evaluated is denied.

use std::sync::Arc;

use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Code, Diagnostic, Span, json};

use super::rule::admits;
use super::{Contract, Policy, Rule};
use crate::expression::{EvalError, With};

/// What policy says of one capability in one step: the rules that can apply there, in order.
#[derive(Clone, Debug)]
pub struct Grant {
    pub contract: Arc<Contract>,
    pub rules: Vec<Arc<Rule>>,
    /// The skill itself wants a person to approve every call.
    pub needs_approval: bool,
    /// The skill that makes the calls. A `call` or `prompt` step has none.
    skill: Option<String>,
    is_built_in: bool,
    /// Every rule of the policy, if one of `rules` counts its calls.
    all_rules: Vec<Arc<Rule>>,
    /// `{"vars": …}`
    vars: Arc<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// Absent if anyone may answer.
    pub approvers: Option<Vec<String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Principal {
    pub user: String,
    /// Whom the user says that they act as. Nothing verifies it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<String>,
}

pub struct Ask<'a> {
    pub args: &'a Value,
    /// The run's.
    pub input: &'a Value,
    pub principal: &'a Principal,
    /// How many other calls a rule has let through in this run.
    pub spent: &'a dyn Fn(&Rule) -> usize,
}

pub enum Ruling<'a> {
    Allowed {
        port: Port,
        rule: &'a Rule,
        approval: Option<Approval>,
    },
    Denied {
        rule: Option<&'a Rule>,
        reason: String,
    },
}

/// Leave to make one call with these arguments. Only a [`Grant`] makes one, and an executor takes
/// nothing else.
#[derive(Debug)]
pub struct Port {
    contract: Arc<Contract>,
    args: Value,
}

impl Port {
    pub fn contract(&self) -> &Contract {
        &self.contract
    }

    pub fn args(&self) -> &Value {
        &self.args
    }
}

impl Principal {
    pub fn name(&self) -> &str {
        self.claim.as_ref().unwrap_or(&self.user)
    }

    /// A claim cannot shake off a rule that denies the user.
    fn names(&self, rule: &Rule) -> impl Iterator<Item = &str> {
        [self.name()]
            .into_iter()
            .chain((!rule.allows).then_some(self.user.as_str()))
    }
}

impl Approval {
    pub(crate) fn read_approvers(fields: &mut Fields<'_>) -> Option<Vec<String>> {
        let node = &fields.entry("approvers")?.value;
        let named = |names: Vec<String>| {
            if names.is_empty() {
                Err(node.invalid("with no approvers, nobody could answer"))
            } else {
                Ok(names)
            }
        };
        fields
            .report()
            .keep(node.each(Node::string).and_then(named))
    }

    /// Admits whoever is named in one of `all`, or anyone if none of them names anybody.
    pub fn any_named_in(all: impl IntoIterator<Item = Self>) -> Self {
        let names: IndexSet<String> = all
            .into_iter()
            .filter_map(|approval| approval.approvers)
            .flatten()
            .collect();
        if names.is_empty() {
            Self::default()
        } else {
            Self {
                approvers: Some(names.into_iter().collect()),
            }
        }
    }

    pub fn admits(&self, principal: &str) -> bool {
        self.approvers
            .as_ref()
            .is_none_or(|names| names.iter().any(|name| super::matches(name, principal)))
    }
}

impl Grant {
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
            let applies = rule.covers(&contract.name)
                && admits(rule.skills.as_ref(), skill.into_iter())
                && admits(
                    rule.workflows.as_ref(),
                    workflows.iter().map(String::as_str),
                )
                && rule
                    .principals
                    .as_ref()
                    .is_none_or(|patterns| !patterns.is_empty());
            // No `allow` is reached after one that always matches.
            if applies && !(rule.allows && always_allows) {
                always_allows |= rule.allows && rule.is_unconditional();
                rules.push(Arc::clone(rule));
            }
        }

        let counts_calls = rules.iter().any(|rule| rule.max_calls.is_some());
        Self {
            all_rules: if counts_calls {
                policy.rules.clone()
            } else {
                Vec::new()
            },
            contract: Arc::clone(contract),
            rules,
            needs_approval: false,
            skill: skill.map(str::to_owned),
            is_built_in: false,
            vars: Arc::clone(&policy.vars),
        }
    }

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
    pub fn under(&self, policy: &Policy, workflows: &[String]) -> Self {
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

    /// Why no call could ever be allowed, if that is so.
    pub(crate) fn refusal(&self, user: &str, mention: &Span) -> Option<Diagnostic> {
        let name = &self.contract.name;
        let error = |why: &str| {
            Diagnostic::error(
                Code::NotGranted,
                format!("{user} needs `{name}`, {why}"),
                mention,
            )
        };
        match self
            .rules
            .iter()
            .find(|rule| !rule.allows && rule.is_unconditional())
        {
            Some(deny) => Some(error("which policy denies").related(&deny.span, "by this rule")),
            None if self.rules.iter().any(|rule| rule.allows) => None,
            None => Some(error("which no rule allows here").help(format!(
                "policy denies by default; add `{{allow: {name}}}` to `policy` in `stipule.yaml`"
            ))),
        }
    }

    /// Whether some call by this principal might be allowed.
    pub fn is_open_to(&self, principal: &Principal) -> bool {
        let own = || {
            self.rules
                .iter()
                .filter(|rule| admits(rule.principals.as_ref(), principal.names(rule)))
        };
        own().any(|rule| rule.allows) && !own().any(|rule| !rule.allows && rule.when.is_none())
    }

    pub fn always_needs_approval(&self) -> bool {
        self.needs_approval
            || self
                .rules
                .iter()
                .all(|rule| !rule.allows || rule.approval.is_some())
    }

    /// The key that the capability's own `idempotency_key` gives these arguments.
    pub fn idempotency_key(&self, args: &Value) -> Result<Option<String>, EvalError> {
        let Some(key) = &self.contract.idempotency_key else {
            return Ok(None);
        };
        // With null in it, different calls would share a key, and all but the first would be
        // ignored.
        let parts = key.pieces(&With(&*self.vars, "args", args))?;
        if parts.iter().any(|part| part.value.is_null()) {
            return Err(EvalError::Value(format!(
                "a part of the `idempotency_key` of `{}` is null",
                self.contract.name
            )));
        }
        Ok(Some(
            parts
                .iter()
                .map(|part| json::to_text(&part.value))
                .collect(),
        ))
    }

    /// A matching `deny` wins; else the first matching `allow` decides.
    pub fn judge(&self, ask: &Ask<'_>) -> Ruling<'_> {
        let (denies, allows) = (
            self.rules.iter().filter(|rule| !rule.allows),
            self.rules.iter().filter(|rule| rule.allows),
        );
        for rule in denies.chain(allows) {
            let reason = match self.applies(rule, ask) {
                Ok(false) => continue,
                Err(error) => format!("the rule `{rule}` cannot be evaluated: {error}"),
                Ok(true) if !rule.allows => format!("the rule `{rule}` forbids it"),
                Ok(true)
                    if rule
                        .max_calls
                        .is_some_and(|most| (ask.spent)(rule) >= most as usize) =>
                {
                    format!("the rule `{rule}` is used up")
                }
                Ok(true) => {
                    let approval = rule
                        .approval
                        .clone()
                        .or_else(|| self.needs_approval.then(Approval::default));
                    return Ruling::Allowed {
                        port: Port {
                            contract: Arc::clone(&self.contract),
                            args: ask.args.clone(),
                        },
                        rule,
                        approval,
                    };
                }
            };
            return Ruling::Denied {
                rule: Some(rule),
                reason,
            };
        }
        Ruling::Denied {
            rule: None,
            reason: format!("no rule allows `{}` these arguments", ask.principal.name()),
        }
    }

    /// Returns who may answer for such a call, by the `allow` rule that matches it, if one does.
    /// A `deny` or a spent `max_calls` stops the call, but makes it nobody else's business.
    pub fn approvers(&self, ask: &Ask<'_>) -> Option<Approval> {
        let mut allows = self.rules.iter().filter(|rule| rule.allows);
        let rule = allows.find(|rule| self.applies(rule, ask).unwrap_or(true))?;
        Some(rule.approval.clone().unwrap_or_default())
    }

    fn applies(&self, rule: &Rule, ask: &Ask<'_>) -> Result<bool, EvalError> {
        let mut names = ask
            .principal
            .names(rule)
            .filter(|name| admits(rule.principals.as_ref(), [*name].into_iter()));
        let Some(when) = &rule.when else {
            return Ok(names.next().is_some());
        };
        let holds = |name: &str| {
            when.holds(&With(
                &With(&With(&*self.vars, "args", ask.args), "input", ask.input),
                "principal",
                &name.into(),
            ))
        };
        names
            .map(holds)
            .find(|held| !matches!(held, Ok(false)))
            .unwrap_or(Ok(false))
    }
}
