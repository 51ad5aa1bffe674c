//! One entry of `policy`.

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::types::Type;
use stipule_contracts::yaml::{Fields, Node};
use stipule_contracts::{Code, Diagnostic, Digest, Report, Severity, Span};

use super::{Approval, Contract, Pattern};
use crate::expression::{Expression, Names};

#[derive(Debug)]
pub struct Rule {
    pub span: Span,
    /// It stays the same when the rule is moved or its `max_calls` is changed, so that a run's
    /// count holds.
    pub key: String,
    pub allows: bool,
    pub capabilities: Vec<Pattern>,
    /// For each of these three, absent means any and empty means none.
    pub skills: Option<Vec<Pattern>>,
    pub workflows: Option<Vec<Pattern>>,
    pub principals: Option<Vec<Pattern>>,
    pub when: Option<Expression>,
    pub max_calls: Option<u32>,
    pub approval: Option<Approval>,
    /// The arguments of the capabilities that it covers.
    pub(crate) args: Type,
}

impl Rule {
    pub fn read(
        node: &Node,
        contracts: &IndexMap<String, Arc<Contract>>,
        report: &Report,
    ) -> Option<Self> {
        let mut rule = Fields::read(node, "a policy rule", report, |fields| {
            // A key left without a value could mean any or none, so it is refused.
            let mut patterns = |key| report.keep(fields.entry(key)?.value.each(Pattern::read));
            let (skills, workflows, principals) = (
                patterns("skills"),
                patterns("workflows"),
                patterns("principals"),
            );
            let when = fields
                .entry("when")
                .and_then(|entry| report.keep(entry.value.excerpt().and_then(Expression::bare)));
            let (max_calls, approvers) = (
                fields.optional("max_calls", Node::count),
                Approval::read_approvers(fields),
            );
            let approval = fields
                .optional("approval", Node::boolean)
                .unwrap_or(approvers.is_some())
                .then_some(Approval { approvers });
            let (effect, names) = fields.one_of(&["allow", "deny"])?;
            if effect == "deny" && (max_calls.is_some() || approval.is_some()) {
                report.add(node.invalid("`max_calls` and `approval` belong to an `allow` rule"));
            }
            let mut identity = node.to_json();
            identity["max_calls"] = ().into();
            let (span, key, capabilities) = (
                node.span.clone(),
                Digest::of(&identity).short().to_owned(),
                report.keep(names.each(Pattern::read))?,
            );
            Some(Self {
                span,
                key,
                allows: effect == "allow",
                capabilities,
                skills,
                workflows,
                principals,
                when,
                max_calls,
                approval,
                args: Type::unknown(),
            })
        })?;

        let covered = contracts
            .values()
            .filter(|contract| rule.covers(&contract.name));
        let inputs: Vec<_> = covered.map(|contract| contract.input()).collect();
        if !inputs.is_empty() {
            rule.args = Type::union(inputs);
        }

        if let Some(when) = &rule.when {
            when.check_names(&condition_names(Type::unknown(), Type::unknown()), report);
        }
        Some(rule)
    }

    /// It allows one of the runtime's own capabilities, and is in no file.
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

    /// Returns the properties in `when` that no call and no run has, and the comparisons that can
    /// never hold.
    pub fn check_condition(&self, input: Type) -> Vec<Diagnostic> {
        let Some(when) = &self.when else {
            return Vec::new();
        };

        let report = Report::default();
        let names = condition_names(self.args.clone(), input);
        when.type_of(&names, &report);
        for object in ["args", "input"] {
            for property in when.tested_properties(object) {
                property.type_of(&names, &report);
            }
        }

        // Its other mistakes make it fail when it is evaluated, and that denies the call.
        let mut found = report.finish();
        found.retain(|diagnostic| {
            matches!(diagnostic.code, Code::UnknownProperty | Code::NeverEqual)
        });
        for diagnostic in &mut found {
            diagnostic.severity = Severity::Error;
        }
        found
    }

    pub fn covers(&self, capability: &str) -> bool {
        self.capabilities
            .iter()
            .any(|pattern| pattern.matches(capability))
    }

    /// Whether it holds whoever runs the workflow, and whatever the arguments.
    pub(crate) fn is_unconditional(&self) -> bool {
        self.when.is_none() && self.principals.is_none()
    }
}

fn condition_names(args: Type, input: Type) -> Names<'static> {
    Names::default()
        .with("args", args)
        .with("input", input)
        .with("principal", Type::unknown())
        .with("vars", Type::unknown())
}

/// Whether a rule's list of patterns admits one of `names`.
pub(super) fn admits<'a>(
    patterns: Option<&Vec<Pattern>>,
    mut names: impl Iterator<Item = &'a str>,
) -> bool {
    patterns.is_none_or(|patterns| {
        names.any(|name| patterns.iter().any(|pattern| pattern.matches(name)))
    })
}

impl std::fmt::Display for Rule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        if self.key.is_empty() {
            return f.write_str("a built-in rule");
        }
        let list = |patterns: &[Pattern]| {
            patterns
                .iter()
                .map(|pattern| pattern.text.as_str())
                .collect::<Vec<_>>()
                .join(", ")
        };
        write!(
            f,
            "{} {}",
            if self.allows { "allow" } else { "deny" },
            list(&self.capabilities)
        )?;
        self.principals
            .iter()
            .try_for_each(|principals| write!(f, " for {}", list(principals)))?;
        self.when
            .iter()
            .try_for_each(|when| write!(f, " when {}", when.text().trim()))?;
        self.max_calls
            .iter()
            .try_for_each(|most| write!(f, ", at most {most} in a run"))?;
        self.approval
            .iter()
            .try_for_each(|_| write!(f, ", with approval"))?;
        write!(f, " ({}:{})", self.span.source().path(), self.span.line())
    }
}
