//! Reading one step.

use indexmap::IndexMap;
use stipule_contracts::yaml::{Entry, Fields, Node};
use stipule_contracts::{Code, Diagnostic, Report, Risk, SkillRef, Span};

use super::options::{Options, Retry};
use crate::ModelOptions;
use crate::expression::{Expression, Form, Formula};
use crate::policy::{Approval, Pattern};

const KINDS: &[&str] = &["skill", "call", "value", "approval", "workflow", "route"];

#[derive(Debug)]
pub(crate) struct WrittenStep {
    /// The place of its name.
    pub span: Span,
    /// Absent if it could not be read.
    pub task: Option<Task>,
    /// Its `with`, its value, or its approval's text.
    pub input: Formula,
    pub scope: Scope,
    pub needs: Vec<(String, Span)>,
    pub model: ModelOptions,
    pub options: Options,
}

#[derive(Debug)]
pub(crate) enum Task {
    Skill(SkillRef, Span),
    Call(String, Span),
    Value,
    Approval(Approval),
    Workflow(String, Span),
    Route { among: Pattern, max_risk: Risk },
}

/// For each capability, with the place of its name, a map of the arguments that are pinned.
pub type Scope = IndexMap<String, (Span, Formula)>;

impl WrittenStep {
    pub(super) fn read(name: &str, entry: &Entry, report: &Report) -> Self {
        let is_identifier = !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if name.is_empty() || !is_identifier {
            report.add(Diagnostic::error(Code::InvalidValue, format!("`{name}` cannot name a step"), &entry.key).help(
                "use letters, digits and `_`, starting with a letter, so that expressions can read `steps.NAME`",
            ));
        }
        let (scope, needs, model, options) = Default::default();
        let mut step = Self {
            span: entry.key.clone(),
            task: None,
            input: Formula::empty(&entry.key),
            scope,
            needs,
            model,
            options,
        };
        Fields::read(&entry.value, "a step", report, |fields| {
            let kind = fields.one_of(KINDS);
            step.needs = fields
                .optional("needs", |list| list.each(|node| Ok((node.string()?, node.span.clone()))))
                .unwrap_or_default();
            step.options = Options::read(fields);
            step.read_for_kind(kind.map(|(kind, _)| kind), fields);
            step.task = kind.and_then(|(kind, node)| step.task(kind, node, fields));
            Some(())
        });
        step
    }

    /// Reads the keys that only some kinds take. If the kind is not known, any of them may be meant.
    fn read_for_kind(&mut self, kind: Option<&str>, fields: &mut Fields<'_>) {
        let (report, is_among) = (fields.report(), |kinds: &[&str]| kind.is_none_or(|kind| kinds.contains(&kind)));
        if is_among(&["skill", "route", "call", "workflow"]) {
            fields.get("with").into_iter().for_each(|node| self.input = Formula::read(node, report));
            self.options.retry = fields.get("retry").and_then(|node| Retry::read(node, report));
        }
        if is_among(&["skill", "route", "call", "workflow", "approval"]) {
            self.options.timeout = fields.optional("timeout", Node::duration);
        }
        if is_among(&["skill", "route", "call"]) {
            self.scope = fields.named("scope", |_, pins| {
                report.keep(pins.value.map()).map(|_| (pins.key.clone(), Formula::read(&pins.value, report)))
            });
        }
        if is_among(&["skill", "route"]) {
            self.model = ModelOptions::read(fields);
        }
    }

    fn task(&mut self, kind: &str, node: &Node, fields: &mut Fields<'_>) -> Option<Task> {
        let (report, span) = (fields.report(), node.span.clone());
        if matches!(kind, "value" | "approval") {
            self.input = Formula::read(node, report);
        }
        Some(match kind {
            "skill" => Task::Skill(
                report.keep(node.text().and_then(|text| text.parse().map_err(|why| node.invalid(why))))?,
                span,
            ),
            "call" => Task::Call(report.keep(node.string())?, span),
            "workflow" => Task::Workflow(report.keep(node.string())?, span),
            "approval" => {
                let approvers = Approval::read_approvers(fields);
                report.keep(node.text()).map(|_| Task::Approval(Approval { approvers }))?
            }
            "route" => Fields::read(node, "`route`", report, |fields| {
                let max_risk = fields.optional("max_risk", Risk::read).unwrap_or_default();
                Some(Task::Route { among: fields.required("among", Pattern::read)?, max_risk })
            })?,
            _ => Task::Value,
        })
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let Options { when, for_each, repeat, .. } = &self.options;
        let formulas = for_each
            .iter()
            .map(|each| &each.list)
            .chain([&self.input])
            .chain(self.scope.values().map(|(_, pins)| pins));
        when.iter().chain(repeat.iter().map(|repeat| &repeat.until)).chain(formulas.flat_map(Formula::expressions))
    }
}

/// The names of the arguments of a capability that a scope pins.
pub(crate) fn pinned<'a>(scope: &'a Scope, capability: &str) -> Vec<&'a str> {
    match scope.get(capability) {
        Some((_, Formula { form: Form::Map(pins), .. })) => pins.keys().map(String::as_str).collect(),
        _ => Vec::new(),
    }
}
