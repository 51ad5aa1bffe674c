//! A workflow as its file gives it, before names are resolved.

mod assertion;
mod built_in;
mod concurrency;
mod options;
mod review;
mod step;
mod waits;

use std::ops::Range;
use std::sync::Arc;

use indexmap::IndexMap;
use serde_json::{Value, json};
use stipule_contracts::schema::SchemaLoader;
use stipule_contracts::{Digest, Schema};
use stipule_source::yaml::{Entry, Fields, Node, Read};
use stipule_source::{Report, Span};

pub use self::assertion::Assertion;
pub use self::built_in::ChatOptions;
pub use self::concurrency::{Concurrency, ConcurrencyGroup, WhenBusy};
pub use self::options::{Budget, ForEach, OnError, Options, Repeat, Retry};
pub use self::review::{Editable, Review};
pub use self::step::Scope;
pub(crate) use self::step::{Task, TaskKind, WrittenPrompt, WrittenStep, pinned_arguments};
pub use self::waits::{EventWait, Sleep};
use crate::expression::Formula;
use crate::policy::{Approval, Label, lint_schema};

/// Whatever could be read of a workflow. Its mistakes are in the report that it was read with.
#[derive(Debug)]
pub struct Workflow {
    /// Its `id`, or else the name of its file.
    pub name: String,
    /// What its author says that it does.
    pub description: Option<String>,
    /// What it accepts as input.
    pub input_schema: Option<Schema>,
    pub(crate) input_labels: Option<Vec<Label>>,
    pub(crate) output_schema: Option<Schema>,
    pub(crate) budget: Option<Budget>,
    pub(crate) rollout_key: Option<Formula>,
    pub(crate) concurrency: Option<Concurrency>,
    pub(crate) steps: IndexMap<String, WrittenStep>,
    pub(crate) output: Option<Formula>,
    pub(crate) keys: KeySpans,
    pub(crate) source: Arc<Value>,
    digest: Digest,
}

/// Where a workflow's file has the keys that the checker points at. A key that is absent or left
/// empty has no span.
#[derive(Debug, Default)]
pub(crate) struct KeySpans {
    pub input_schema: Option<Span>,
    pub output_schema: Option<Span>,
    pub budget: Option<Span>,
}

impl Workflow {
    /// Reads a workflow from its document. `name` is that of its file, which an `id` overrides.
    pub fn read(
        written: Node,
        name: &str,
        schemas: SchemaLoader<'_>,
        report: &Report,
    ) -> Option<Self> {
        let workflow = Fields::read(&written, "a workflow", report, |fields| {
            Self::read_fields(fields, name, schemas)
        })?;

        lint_schema(workflow.input_schema.as_ref(), report);
        lint_schema(workflow.output_schema.as_ref(), report);
        Some(workflow)
    }

    fn read_fields(
        fields: &mut Fields<'_>,
        file_name: &str,
        schemas: SchemaLoader<'_>,
    ) -> Option<Self> {
        let report = fields.report();
        fields.format();

        let step_entries = fields.required("steps", step_entries);
        let id = fields.optional("id", Node::string);
        let description = fields.optional("description", Node::string);
        let input_schema = fields.optional("input_schema", |node| schemas.read(node));
        let input_labels = fields.optional("input_labels", read_input_labels);
        let output_schema = fields.optional("output_schema", |node| schemas.read(node));
        let budget = Budget::read(fields);
        let rollout_key = read_formula(fields, "rollout_key");
        let concurrency = fields
            .get("concurrency")
            .and_then(|node| Concurrency::read(node, report));
        let output = read_formula(fields, "output");

        let mut steps = IndexMap::new();
        for (name, entry) in step_entries? {
            let step = WrittenStep::read(name, entry, schemas, report);
            steps.insert(name.clone(), step);
        }

        // The schemas are written in, so that the source can be read again without any file.
        let name = id.unwrap_or_else(|| file_name.to_owned());
        let mut source = fields.node().to_json();
        source["id"] = json!(name);
        source["input_schema"] = json!(input_schema);
        source["output_schema"] = json!(output_schema);
        for (step_name, step) in &steps {
            step.write_schemas_into(&mut source["steps"][step_name]);
        }

        Some(Self {
            description,
            input_schema,
            input_labels,
            output_schema,
            budget,
            rollout_key,
            concurrency,
            output,
            keys: KeySpans::of(fields.node()),
            ..Self::new(name, steps, source)
        })
    }

    /// Returns a workflow that has nothing but steps.
    fn new(name: String, steps: IndexMap<String, WrittenStep>, source: Value) -> Self {
        Self {
            name,
            description: None,
            input_schema: None,
            input_labels: None,
            output_schema: None,
            budget: None,
            rollout_key: None,
            concurrency: None,
            steps,
            output: None,
            keys: KeySpans::default(),
            digest: Digest::of(&source),
            source: Arc::new(source),
        }
    }

    /// Returns the workflow as a run stores it, with its schemas written in.
    pub fn source(&self) -> &Value {
        &self.source
    }

    /// Returns the digest of its [`source`](Self::source).
    pub fn digest(&self) -> &Digest {
        &self.digest
    }

    /// Returns each `approval` step, with who may answer it and the stretch of the file that it
    /// takes up.
    pub fn approvals(&self) -> Vec<(&str, &Approval, Range<usize>)> {
        let mut approvals = Vec::new();
        for (index, (name, step)) in self.steps.iter().enumerate() {
            let Some(Task::Approval(review)) = &step.task else {
                continue;
            };
            let start = step.span.range().start;
            let end = match self.steps.get_index(index + 1) {
                Some((_, next)) => next.span.range().start,
                None => usize::MAX,
            };
            approvals.push((name.as_str(), &review.approval, start..end));
        }
        approvals
    }

    /// Returns the name of the step at an index.
    pub(crate) fn step_name(&self, index: usize) -> &str {
        match self.steps.get_index(index) {
            Some((name, _)) => name,
            None => "",
        }
    }
}

impl KeySpans {
    fn of(document: &Node) -> Self {
        let span_of = |key| match document.entry(key) {
            Some(entry) if !entry.value.is_null() => Some(entry.key.clone()),
            _ => None,
        };
        Self {
            input_schema: span_of("input_schema"),
            output_schema: span_of("output_schema"),
            budget: span_of("budget"),
        }
    }
}

fn step_entries(steps: &Node) -> Read<&IndexMap<String, Entry>> {
    let entries = steps
        .map()
        .map_err(|error| error.help("write each step as `NAME: {skill: …}`"))?;
    if entries.is_empty() {
        return Err(steps.invalid("a workflow needs at least one step"));
    }
    Ok(entries)
}

fn read_input_labels(list: &Node) -> Read<Vec<Label>> {
    let labels = [("untrusted", Label::Untrusted), ("private", Label::Private)];
    list.each(|node| node.word("input label", &labels))
}

fn read_formula(fields: &mut Fields<'_>, key: &'static str) -> Option<Formula> {
    let node = fields.get(key)?;
    Some(Formula::read(node, fields.report()))
}
