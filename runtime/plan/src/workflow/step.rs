//! One step of a workflow, as its file gives it.

use indexmap::IndexMap;
use serde_json::{Value, json};
use stipule_contracts::schema::SchemaLoader;
use stipule_contracts::{Risk, Schema, SkillRef};
use stipule_source::yaml::{Entry, Fields, Kind, Node, Read};
use stipule_source::{Code, Diagnostic, Report, Span};

use super::assertion::Assertion;
use super::options::{Options, Retry};
use super::read_formula;
use super::review::Review;
use super::waits::{EventWait, Sleep};
use crate::ModelOptions;
use crate::expression::{Expression, Form, Formula};
use crate::policy::{Pattern, lint_schema};

/// A step whose names are not yet resolved.
#[derive(Debug)]
pub(crate) struct WrittenStep {
    /// The place of its name.
    pub span: Span,
    /// What it does, or `None` if that could not be read.
    pub task: Option<Task>,
    /// Its `with`, its value, its approval's text, its event's key, or how long it sleeps.
    pub input: Formula,
    pub scope: Scope,
    /// The steps that its `needs` names, each with its place.
    pub needs: Vec<(String, Span)>,
    /// The capabilities that the step offers to its model as tools, each with its place.
    pub capabilities: Vec<(String, Span)>,
    pub model: ModelOptions,
    pub specialization: Option<Formula>,
    pub options: Options,
}

/// What a step does. A span is the place where the step names the skill, capability or workflow.
#[derive(Debug)]
pub(crate) enum Task {
    Skill(SkillRef, Span),
    Call(String, Span),
    Value,
    Assert(Box<Assertion>),
    Approval(Box<Review>),
    Wait(Box<EventWait>),
    Sleep(Sleep),
    Workflow(String, Span),
    Route { among: Pattern, max_risk: Risk },
    Prompt(Box<WrittenPrompt>),
    LanguageSkills,
}

/// The key that says what a step does. A step has exactly one of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskKind {
    Skill,
    Call,
    Value,
    Assert,
    Approval,
    Wait,
    Sleep,
    Workflow,
    Route,
    Prompt,
    LanguageSkills,
}

/// What a `prompt` step asks of a model.
#[derive(Debug)]
pub(crate) struct WrittenPrompt {
    pub text: Expression,
    /// The patterns that narrow its catalog of skills.
    pub skills: Option<Vec<Pattern>>,
    pub output_schema: Option<Schema>,
}

/// A step's `scope`. For each capability, it has the place of the name and a map of the arguments
/// that are pinned.
pub type Scope = IndexMap<String, (Span, Formula)>;

impl TaskKind {
    const ALL: [Self; 11] = [
        Self::Skill,
        Self::Call,
        Self::Value,
        Self::Assert,
        Self::Approval,
        Self::Wait,
        Self::Sleep,
        Self::Workflow,
        Self::Route,
        Self::Prompt,
        Self::LanguageSkills,
    ];

    pub(crate) fn key(self) -> &'static str {
        match self {
            Self::Skill => "skill",
            Self::Call => "call",
            Self::Value => "value",
            Self::Assert => "assert",
            Self::Approval => "approval",
            Self::Wait => "wait",
            Self::Sleep => "sleep",
            Self::Workflow => "workflow",
            Self::Route => "route",
            Self::Prompt => "prompt",
            Self::LanguageSkills => "language_skills",
        }
    }

    /// Finds the one key of a step that says what it does, and returns its value too.
    fn read<'a>(fields: &mut Fields<'a>) -> Option<(Self, &'a Node)> {
        let (key, node) = fields.one_of(&Self::ALL.map(Self::key))?;
        let kind = Self::ALL.into_iter().find(|kind| kind.key() == key)?;
        Some((kind, node))
    }

    fn takes_with(self) -> bool {
        matches!(
            self,
            Self::Skill | Self::Route | Self::Call | Self::Workflow
        )
    }

    fn asks_model(self) -> bool {
        matches!(self, Self::Skill | Self::Route | Self::Prompt)
    }

    fn takes_capabilities(self) -> bool {
        matches!(self, Self::Skill | Self::Prompt)
    }

    fn takes_scope(self) -> bool {
        self.asks_model() || self == Self::Call
    }

    fn takes_retry(self) -> bool {
        self.takes_scope() || matches!(self, Self::Workflow | Self::Wait)
    }

    fn takes_timeout(self) -> bool {
        self.takes_retry() || self == Self::Approval
    }
}

impl Task {
    pub(crate) fn kind(&self) -> TaskKind {
        match self {
            Self::Skill(..) => TaskKind::Skill,
            Self::Call(..) => TaskKind::Call,
            Self::Value => TaskKind::Value,
            Self::Assert(_) => TaskKind::Assert,
            Self::Approval(_) => TaskKind::Approval,
            Self::Wait(_) => TaskKind::Wait,
            Self::Sleep(_) => TaskKind::Sleep,
            Self::Workflow(..) => TaskKind::Workflow,
            Self::Route { .. } => TaskKind::Route,
            Self::Prompt(_) => TaskKind::Prompt,
            Self::LanguageSkills => TaskKind::LanguageSkills,
        }
    }
}

impl WrittenStep {
    /// Returns a step that does nothing yet, and has no options.
    pub(crate) fn new(span: &Span) -> Self {
        Self {
            span: span.clone(),
            task: None,
            input: Formula::empty(span),
            scope: Scope::new(),
            needs: Vec::new(),
            capabilities: Vec::new(),
            model: ModelOptions::default(),
            specialization: None,
            options: Options::default(),
        }
    }

    pub(super) fn read(
        name: &str,
        entry: &Entry,
        schemas: SchemaLoader<'_>,
        report: &Report,
    ) -> Self {
        report.keep(validate_name(name, &entry.key));

        let mut step = Self::new(&entry.key);
        Fields::read(&entry.value, "a step", report, |fields| {
            let task = TaskKind::read(fields);
            step.needs = fields.optional("needs", read_names).unwrap_or_default();
            step.options = Options::read(fields);
            step.read_options_of_kind(task.map(|(kind, _)| kind), fields);

            let (kind, node) = task?;
            step.read_task(kind, node, fields, schemas);
            Some(())
        });
        step
    }

    /// Reads the keys that only some kinds take. If the kind is not known, any of them may be
    /// meant.
    fn read_options_of_kind(&mut self, kind: Option<TaskKind>, fields: &mut Fields<'_>) {
        let report = fields.report();

        if kind.is_none_or(TaskKind::takes_with)
            && let Some(with) = read_formula(fields, "with")
        {
            self.input = with;
        }
        if kind.is_none_or(TaskKind::takes_retry)
            && let Some(node) = fields.get("retry")
        {
            self.options.retry = Retry::read(node, report);
        }
        if kind.is_none_or(TaskKind::takes_timeout) {
            self.options.timeout = fields.optional("timeout", Node::duration);
        }
        if kind.is_none_or(TaskKind::takes_scope) {
            self.scope = fields.named("scope", |_, pins| {
                report.keep(pins.value.map())?;
                Some((pins.key.clone(), Formula::read(&pins.value, report)))
            });
        }
        if kind.is_none_or(TaskKind::takes_capabilities) {
            self.capabilities = fields
                .optional("capabilities", read_names)
                .unwrap_or_default();
        }
        if kind.is_none_or(TaskKind::asks_model) {
            self.model = ModelOptions::read(fields);
            if let Some(node) = fields.get("specialization") {
                let normalized = normalize_specialization(node);
                self.specialization = Some(Formula::read(&normalized, report));
            }
        }
    }

    /// Reads `node`, the value of the key that says what the step does. For some kinds, that value
    /// is also the step's input.
    fn read_task(
        &mut self,
        kind: TaskKind,
        node: &Node,
        fields: &mut Fields<'_>,
        schemas: SchemaLoader<'_>,
    ) {
        let report = fields.report();
        let span = node.span.clone();

        match kind {
            TaskKind::Skill => {
                let reference = report.keep(read_skill_reference(node));
                self.task = reference.map(|reference| Task::Skill(reference, span));
            }
            TaskKind::Call => {
                let name = report.keep(node.string());
                self.task = name.map(|name| Task::Call(name, span));
            }
            TaskKind::Workflow => {
                let name = report.keep(node.string());
                self.task = name.map(|name| Task::Workflow(name, span));
            }
            TaskKind::Value => {
                self.input = Formula::read(node, report);
                self.task = Some(Task::Value);
            }
            TaskKind::LanguageSkills => {
                self.input = Formula::read(node, report);
                self.task = Some(Task::LanguageSkills);
            }
            TaskKind::Assert => {
                let assertion = Assertion::read(node, fields);
                self.task = assertion.map(|assertion| Task::Assert(Box::new(assertion)));
            }
            TaskKind::Approval => self.read_approval(node, fields, schemas),
            TaskKind::Wait => self.read_wait(node, fields, schemas),
            TaskKind::Sleep => {
                if let Some(timeout) = fields.entry("timeout") {
                    report.add(Sleep::needless_timeout(&timeout.key));
                }
                if let Some((sleep, input)) = Sleep::read(node, report) {
                    self.input = input;
                    self.task = Some(Task::Sleep(sleep));
                }
            }
            TaskKind::Route => self.task = read_route(node, report),
            TaskKind::Prompt => {
                if let Some(prompt) = WrittenPrompt::read(node, fields, schemas) {
                    self.set_prompt(prompt);
                }
            }
        }
    }

    fn read_approval(&mut self, text: &Node, fields: &mut Fields<'_>, schemas: SchemaLoader<'_>) {
        let report = fields.report();
        let review = Review::read(fields, schemas);

        self.input = match text.kind {
            Kind::Text(_) => Formula::prose(text, report),
            _ => Formula::read(text, report),
        };
        if report.keep(text.text()).is_some() {
            self.task = review.map(|review| Task::Approval(Box::new(review)));
        }
    }

    fn read_wait(&mut self, node: &Node, fields: &mut Fields<'_>, schemas: SchemaLoader<'_>) {
        let report = fields.report();
        if node.duration().is_ok() {
            report.add(EventWait::meant_as_sleep(node));
            return;
        }
        if fields.get("timeout").is_none() {
            report.add(EventWait::missing_timeout(&self.span));
        }

        let timeout = self.options.timeout.unwrap_or_default();
        if let Some((wait, key)) = EventWait::read(node, timeout, schemas, report) {
            self.input = key;
            self.task = Some(Task::Wait(Box::new(wait)));
        }
    }

    /// Replaces each schema that the step's source names with the schema itself.
    pub(super) fn write_schemas_into(&self, source: &mut Value) {
        match &self.task {
            Some(Task::Prompt(prompt)) => source["output_schema"] = json!(prompt.output_schema),
            Some(Task::Wait(wait)) => source["wait"]["schema"] = json!(wait.schema),
            Some(Task::Approval(review)) => {
                if let Some(edit) = &review.edit {
                    source["edit"]["schema"] = json!(edit.schema);
                }
            }
            _ => {}
        }
    }

    /// Makes it a `prompt` step. The skill that takes the turn gets the text as its `task`.
    pub(super) fn set_prompt(&mut self, prompt: WrittenPrompt) {
        let span = prompt.text.span().clone();
        let task = (span.clone(), Formula::of(prompt.text.clone()));
        self.input = Formula {
            form: Form::Map([("task".to_owned(), task)].into()),
            span,
        };
        self.task = Some(Task::Prompt(Box::new(prompt)));
    }

    /// Returns all of its expressions, the conditions included.
    pub(crate) fn expressions(&self) -> Vec<&Expression> {
        let mut expressions = Vec::new();
        if let Some(when) = &self.options.when {
            expressions.push(when);
        }
        if let Some(repeat) = &self.options.repeat {
            expressions.push(&repeat.until);
        }
        if let Some(for_each) = &self.options.for_each {
            expressions.extend(for_each.list.expressions());
        }
        expressions.extend(self.input.expressions());
        if let Some(Task::Assert(assertion)) = &self.task {
            expressions.extend(assertion.expressions());
        }
        if let Some(Task::Approval(review)) = &self.task {
            expressions.extend(review.expressions());
        }
        if let Some(specialization) = &self.specialization {
            expressions.extend(specialization.expressions());
        }
        for (_, pins) in self.scope.values() {
            expressions.extend(pins.expressions());
        }
        expressions
    }
}

impl WrittenPrompt {
    fn read(text: &Node, fields: &mut Fields<'_>, schemas: SchemaLoader<'_>) -> Option<Self> {
        let report = fields.report();
        let skills = fields.entry("skills").and_then(|entry| {
            let patterns = entry.value.each(Pattern::read);
            report.keep(patterns)
        });
        let output_schema = fields.optional("output_schema", |node| schemas.read(node));
        lint_schema(output_schema.as_ref(), report);

        Some(Self {
            text: report.keep(Expression::prose(text))?,
            skills,
            output_schema,
        })
    }
}

fn validate_name(name: &str, span: &Span) -> Read<()> {
    let is_identifier = !name.is_empty()
        && !name.starts_with(|first: char| first.is_ascii_digit())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_identifier {
        return Ok(());
    }

    let message = format!("`{name}` is not a valid step name");
    let help = "use the letters a to z, digits and `_`, starting with a letter, so that \
                expressions can read `steps.NAME`";
    Err(Diagnostic::error(Code::InvalidValue, message, span).help(help))
}

/// Reads a list of names, and keeps the place of each.
pub(super) fn read_names(list: &Node) -> Read<Vec<(String, Span)>> {
    list.each(|node| Ok((node.string()?, node.span.clone())))
}

fn read_skill_reference(node: &Node) -> Read<SkillRef> {
    node.text()?.parse().map_err(|reason| node.invalid(reason))
}

fn read_route(node: &Node, report: &Report) -> Option<Task> {
    Fields::read(node, "`route`", report, |fields| {
        let max_risk = fields.optional("max_risk", Risk::read).unwrap_or_default();
        let among = fields.required("among", Pattern::read)?;
        Some(Task::Route { among, max_risk })
    })
}

/// A role and a testing mode may be typed in any letter case, and with `-` for `_`.
fn normalize_specialization(specialization: &Node) -> Node {
    let mut node = specialization.clone();
    let Kind::Map(map) = &mut node.kind else {
        return node;
    };

    for key in ["role", "testing_mode"] {
        if let Some(entry) = map.get_mut(key)
            && let Kind::Text(word) = &mut entry.value.kind
            && !word.contains("${{")
        {
            *word = word.to_lowercase().replace(['-', ' '], "_");
        }
    }
    node
}

/// Returns the names of the arguments of a capability that a scope pins.
pub(crate) fn pinned_arguments<'a>(scope: &'a Scope, capability: &str) -> Vec<&'a str> {
    if let Some((_, formula)) = scope.get(capability)
        && let Form::Map(pins) = &formula.form
    {
        return pins.keys().map(String::as_str).collect();
    }
    Vec::new()
}
