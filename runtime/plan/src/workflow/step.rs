//! Reading one step.

use indexmap::IndexMap;
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::{Entry, Fields, Kind, Node};
use stipule_contracts::{Code, Diagnostic, Report, Risk, Schema, SkillRef, Span};

use super::options::{Options, Retry};
use crate::ModelOptions;
use crate::expression::{Expression, Form, Formula};
use crate::policy::{Approval, Pattern};

const KINDS: &[&str] = &[
    "skill",
    "call",
    "value",
    "approval",
    "workflow",
    "route",
    "prompt",
    "language_skills",
];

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
    pub specialization: Option<Formula>,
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
    Prompt(Box<WrittenPrompt>),
    LanguageSkills,
}

#[derive(Debug)]
pub(crate) struct WrittenPrompt {
    pub text: Expression,
    pub capabilities: Vec<(String, Span)>,
    pub output_schema: Option<Schema>,
}

/// For each capability, with the place of its name, a map of the arguments that are pinned.
pub type Scope = IndexMap<String, (Span, Formula)>;

impl WrittenStep {
    pub(super) fn read(name: &str, entry: &Entry, schemas: Schemas<'_>, report: &Report) -> Self {
        let is_identifier = !name.starts_with(|c: char| c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        if name.is_empty() || !is_identifier {
            report.add(Diagnostic::error(Code::InvalidValue, format!("`{name}` cannot name a step"), &entry.key).help(
                "use the letters a to z, digits and `_`, starting with a letter, so that expressions can read `steps.NAME`",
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
            specialization: None,
            options,
        };
        Fields::read(&entry.value, "a step", report, |fields| {
            let kind = fields.one_of(KINDS);
            step.needs = fields
                .optional("needs", |list| {
                    list.each(|node| Ok((node.string()?, node.span.clone())))
                })
                .unwrap_or_default();
            step.options = Options::read(fields);
            step.read_for_kind(kind.map(|(kind, _)| kind), fields);
            step.task = kind.and_then(|(kind, node)| step.task(kind, node, fields, schemas));
            Some(())
        });
        step
    }

    /// Reads the keys that only some kinds take. If the kind is not known, any of them may be
    /// meant.
    fn read_for_kind(&mut self, kind: Option<&str>, fields: &mut Fields<'_>) {
        let (report, is_among) = (fields.report(), |kinds: &[&str]| {
            kind.is_none_or(|kind| kinds.contains(&kind))
        });
        if is_among(&["skill", "route", "call", "workflow"]) {
            fields
                .get("with")
                .into_iter()
                .for_each(|node| self.input = Formula::read(node, report));
        }
        if is_among(&["skill", "route", "prompt", "call", "workflow"]) {
            self.options.retry = fields
                .get("retry")
                .and_then(|node| Retry::read(node, report));
        }
        if is_among(&["skill", "route", "prompt", "call", "workflow", "approval"]) {
            self.options.timeout = fields.optional("timeout", Node::duration);
        }
        if is_among(&["skill", "route", "prompt", "call"]) {
            self.scope = fields.named("scope", |_, pins| {
                report
                    .keep(pins.value.map())
                    .map(|_| (pins.key.clone(), Formula::read(&pins.value, report)))
            });
        }
        if is_among(&["skill", "route", "prompt"]) {
            self.model = ModelOptions::read(fields);
            self.specialization = fields
                .get("specialization")
                .map(|node| Formula::read(&with_plain_words(node), report));
        }
    }

    fn task(
        &mut self,
        kind: &str,
        node: &Node,
        fields: &mut Fields<'_>,
        schemas: Schemas<'_>,
    ) -> Option<Task> {
        let (report, span) = (fields.report(), node.span.clone());
        if matches!(kind, "value" | "language_skills") {
            self.input = Formula::read(node, report);
        }
        Some(match kind {
            "skill" => Task::Skill(
                report.keep(
                    node.text()
                        .and_then(|text| text.parse().map_err(|why| node.invalid(why))),
                )?,
                span,
            ),
            "call" => Task::Call(report.keep(node.string())?, span),
            "workflow" => Task::Workflow(report.keep(node.string())?, span),
            "approval" => {
                let approvers = Approval::read_approvers(fields);
                self.input = match node.kind {
                    Kind::Text(_) => Formula::prose(node, report),
                    _ => Formula::read(node, report),
                };
                report
                    .keep(node.text())
                    .map(|_| Task::Approval(Approval { approvers }))?
            }
            "route" => Fields::read(node, "`route`", report, |fields| {
                let max_risk = fields.optional("max_risk", Risk::read).unwrap_or_default();
                Some(Task::Route {
                    among: fields.required("among", Pattern::read)?,
                    max_risk,
                })
            })?,
            "prompt" => {
                let capabilities = fields.optional("capabilities", |list| {
                    list.each(|node| Ok((node.string()?, node.span.clone())))
                });
                let output_schema = fields.optional("output_schema", |node| schemas.read(node));
                output_schema
                    .iter()
                    .flat_map(Schema::lint)
                    .for_each(|found| report.add(found));
                let text = report.keep(Expression::prose(node))?;
                let task = Formula {
                    form: Form::Expression(Box::new(text.clone())),
                    span: span.clone(),
                };
                self.input = Formula {
                    form: Form::Map([("task".to_owned(), (span.clone(), task))].into()),
                    span,
                };
                Task::Prompt(Box::new(WrittenPrompt {
                    text,
                    capabilities: capabilities.unwrap_or_default(),
                    output_schema,
                }))
            }
            "language_skills" => Task::LanguageSkills,
            _ => Task::Value,
        })
    }

    pub(crate) fn expressions(&self) -> impl Iterator<Item = &Expression> {
        let Options {
            when,
            for_each,
            repeat,
            ..
        } = &self.options;
        let formulas = for_each
            .iter()
            .map(|each| &each.list)
            .chain([&self.input])
            .chain(&self.specialization)
            .chain(self.scope.values().map(|(_, pins)| pins));
        when.iter()
            .chain(repeat.iter().map(|repeat| &repeat.until))
            .chain(formulas.flat_map(Formula::expressions))
    }
}

/// A role and a testing mode may be typed in any letter case, and with `-` for `_`.
fn with_plain_words(specialization: &Node) -> Node {
    let mut node = specialization.clone();
    let Kind::Map(map) = &mut node.kind else {
        return node;
    };
    for (_, entry) in map
        .iter_mut()
        .filter(|(key, _)| ["role", "testing_mode"].contains(&key.as_str()))
    {
        if let Kind::Text(word) = &mut entry.value.kind
            && !word.contains("${{")
        {
            *word = word.to_lowercase().replace(['-', ' '], "_");
        }
    }
    node
}

/// The names of the arguments of a capability that a scope pins.
pub(crate) fn pinned<'a>(scope: &'a Scope, capability: &str) -> Vec<&'a str> {
    match scope.get(capability) {
        Some((
            _,
            Formula {
                form: Form::Map(pins),
                ..
            },
        )) => pins.keys().map(String::as_str).collect(),
        _ => Vec::new(),
    }
}
