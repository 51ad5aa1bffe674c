//! The rules under `policy` in `stipule.yaml`.

use std::fmt;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::Value;
use stipule_contracts::Digest;
use stipule_contracts::types::Type;
use stipule_source::yaml::{Fields, Node};
use stipule_source::{Code, Diagnostic, Report, Severity, Span};

use super::{Approval, Contract, Pattern, Principal};
use crate::expression::{Expression, TypeEnv};

const ALLOW: &str = "allow";
const DENY: &str = "deny";

/// The rules of `stipule.yaml` at one moment.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// The rules, in order.
    pub rules: Vec<Arc<Rule>>,
    /// The object `{"vars": …}`, as the rules' conditions see it.
    pub vars: Arc<Value>,
}

/// One entry of `policy`.
///
/// Where `skills`, `workflows` or `principals` is absent, the rule applies to any. Where it is
/// empty, the rule applies to none.
#[derive(Debug)]
pub struct Rule {
    /// Where it is written.
    pub span: Span,
    /// The key under which a run counts the calls that it has allowed. It stays the same when the
    /// rule is moved or its `max_calls` is changed. A built-in rule has an empty key.
    pub key: String,
    /// Whether it is an `allow` rule, and not a `deny` rule.
    pub allows: bool,
    /// The capabilities that it covers.
    pub capabilities: Vec<Pattern>,
    /// The skills whose calls it applies to.
    pub skills: Option<Vec<Pattern>>,
    /// The workflows in and below which it applies.
    pub workflows: Option<Vec<Pattern>>,
    /// The people whose runs it applies to.
    pub principals: Option<Vec<Pattern>>,
    /// The condition under which it applies to a call.
    pub when: Option<Expression>,
    /// How many calls it allows in one run.
    pub max_calls: Option<u32>,
    /// The approval that each call needs.
    pub approval: Option<Approval>,
    /// The type of the arguments of the capabilities that it covers.
    args: Type,
}

impl Rule {
    /// Reads a rule, and checks the names in its condition.
    pub fn read(
        node: &Node,
        contracts: &IndexMap<String, Arc<Contract>>,
        report: &Report,
    ) -> Option<Self> {
        let mut rule = Fields::read(node, "a policy rule", report, Self::read_fields)?;

        let inputs: Vec<_> = contracts
            .values()
            .filter(|contract| rule.covers(&contract.name))
            .map(|contract| contract.input())
            .collect();
        if !inputs.is_empty() {
            rule.args = Type::union(inputs);
        }

        if let Some(when) = &rule.when {
            when.check_names(&condition_env(Type::unknown(), Type::unknown()), report);
        }
        Some(rule)
    }

    fn read_fields(fields: &mut Fields<'_>) -> Option<Self> {
        let node = fields.node();
        let report = fields.report();

        let skills = read_patterns(fields, "skills");
        let workflows = read_patterns(fields, "workflows");
        let principals = read_patterns(fields, "principals");
        let when = read_condition(fields);
        let max_calls = fields.optional("max_calls", Node::count);
        let approval = read_approval(fields);

        let (effect, names) = fields.one_of(&[ALLOW, DENY])?;
        let allows = effect == ALLOW;
        if !allows && (max_calls.is_some() || approval.is_some()) {
            report.add(
                node.invalid("`max_calls` and `approval` can be used only in an `allow` rule"),
            );
        }

        Some(Self {
            span: node.span.clone(),
            key: key_of(node),
            allows,
            capabilities: report.keep(names.each(Pattern::read))?,
            skills,
            workflows,
            principals,
            when,
            max_calls,
            approval,
            args: Type::unknown(),
        })
    }

    /// Returns a rule that always allows, and is in no file.
    pub(crate) fn built_in(span: &Span) -> Self {
        Self {
            span: span.clone(),
            key: String::new(),
            allows: true,
            capabilities: Vec::new(),
            skills: None,
            workflows: None,
            principals: None,
            when: None,
            max_calls: None,
            approval: None,
            args: Type::unknown(),
        }
    }

    /// Returns an error for each property in `when` that no call and no run has, and for each
    /// comparison that can never hold. `input` is the type of the runs' input.
    pub fn check_condition(&self, input: Type) -> Vec<Diagnostic> {
        let Some(when) = &self.when else {
            return Vec::new();
        };

        let report = Report::default();
        let env = condition_env(self.args.clone(), input);
        when.type_of(&env, &report);
        for object in ["args", "input"] {
            for property in when.tested_properties(object) {
                property.type_of(&env, &report);
            }
        }

        // Its other mistakes make it fail when it is evaluated, and that denies the call.
        let mut errors = report.finish();
        errors.retain(|error| matches!(error.code, Code::UnknownProperty | Code::NeverEqual));
        for error in &mut errors {
            error.severity = Severity::Error;
        }
        errors
    }

    /// Says whether it is about this capability.
    pub fn covers(&self, capability: &str) -> bool {
        any_matches(&self.capabilities, capability)
    }

    pub(crate) fn is_built_in(&self) -> bool {
        self.key.is_empty()
    }

    /// Says whether it holds whoever runs the workflow, and whatever the arguments.
    pub(super) fn is_unconditional(&self) -> bool {
        self.when.is_none() && self.principals.is_none()
    }

    /// Says whether it has `workflows`, and one of them matches one of these names.
    pub(crate) fn names_any_of(&self, workflows: &[String]) -> bool {
        let Some(patterns) = &self.workflows else {
            return false;
        };
        workflows.iter().any(|name| any_matches(patterns, name))
    }

    /// Says whether it can apply to some call of a capability, by this skill in these workflows.
    pub(super) fn can_apply(
        &self,
        capability: &str,
        skill: Option<&str>,
        workflows: &[String],
    ) -> bool {
        let admits_skill = || match &self.skills {
            Some(patterns) => skill.is_some_and(|skill| any_matches(patterns, skill)),
            None => true,
        };
        let admits_workflows = || self.workflows.is_none() || self.names_any_of(workflows);
        let admits_nobody = self.principals.as_ref().is_some_and(Vec::is_empty);

        self.covers(capability) && admits_skill() && admits_workflows() && !admits_nobody
    }

    /// Returns the names of a principal that its `principals` match.
    ///
    /// A `deny` rule also looks at the user behind a claim, so that a claim cannot shake it off.
    pub(super) fn matching_names<'a>(
        &'a self,
        principal: &'a Principal,
    ) -> impl Iterator<Item = &'a str> {
        let names = [principal.name(), principal.user.as_str()];
        let considered = if self.allows { 1 } else { names.len() };

        let is_admitted = |name: &&str| match &self.principals {
            Some(patterns) => any_matches(patterns, name),
            None => true,
        };
        names.into_iter().take(considered).filter(is_admitted)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_built_in() {
            return f.write_str("a built-in rule");
        }

        let effect = if self.allows { ALLOW } else { DENY };
        write!(f, "{effect} {}", join_patterns(&self.capabilities))?;
        if let Some(principals) = &self.principals {
            write!(f, " for {}", join_patterns(principals))?;
        }
        if let Some(when) = &self.when {
            write!(f, " when {}", when.text().trim())?;
        }
        if let Some(max_calls) = self.max_calls {
            write!(f, ", at most {max_calls} in a run")?;
        }
        if self.approval.is_some() {
            write!(f, ", with approval")?;
        }
        write!(f, " ({}:{})", self.span.source().path(), self.span.line())
    }
}

/// A key that is left without a value could mean any or none, so it is refused.
fn read_patterns(fields: &mut Fields<'_>, key: &'static str) -> Option<Vec<Pattern>> {
    let list = &fields.entry(key)?.value;
    fields.report().keep(list.each(Pattern::read))
}

fn read_condition(fields: &mut Fields<'_>) -> Option<Expression> {
    let text = fields.entry("when")?.value.excerpt();
    fields.report().keep(text.and_then(Expression::bare))
}

/// Naming `approvers` asks for approval, unless `approval` says otherwise.
fn read_approval(fields: &mut Fields<'_>) -> Option<Approval> {
    let approvers = Approval::read_approvers(fields);
    let stated = fields.optional("approval", Node::boolean);
    let is_needed = stated.unwrap_or(approvers.is_some());
    is_needed.then_some(Approval { approvers })
}

fn key_of(rule: &Node) -> String {
    let mut identity = rule.to_json();
    identity["max_calls"] = Value::Null;
    Digest::of(&identity).short().to_owned()
}

fn condition_env(args: Type, input: Type) -> TypeEnv<'static> {
    TypeEnv::default()
        .with("args", args)
        .with("input", input)
        .with("principal", Type::unknown())
        .with("vars", Type::unknown())
}

fn any_matches(patterns: &[Pattern], name: &str) -> bool {
    patterns.iter().any(|pattern| pattern.matches(name))
}

fn join_patterns(patterns: &[Pattern]) -> String {
    let texts: Vec<_> = patterns.iter().map(|pattern| &*pattern.text).collect();
    texts.join(", ")
}
