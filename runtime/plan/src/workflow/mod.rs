//! A workflow as its file gives it, before names are resolved.

mod options;
mod step;

use std::ops::Range;

use indexmap::IndexMap;
use serde_json::{Value, json};
use stipule_contracts::schema::Schemas;
use stipule_contracts::yaml::{Fields, Node, Read};
use stipule_contracts::{Report, Schema};

pub use self::options::{Budget, ForEach, OnError, Options, Repeat, Retry};
pub use self::step::Scope;
pub(crate) use self::step::{Task, WrittenPrompt, WrittenStep, pinned};
use crate::expression::Formula;
use crate::policy::{Approval, Label};

/// Whatever could be read of a workflow. Its mistakes are in the report that it was read with.
#[derive(Debug)]
pub struct Workflow {
    pub name: String,
    pub description: Option<String>,
    pub(crate) input_schema: Option<Schema>,
    pub(crate) input_labels: Option<Vec<Label>>,
    pub(crate) output_schema: Option<Schema>,
    pub(crate) budget: Option<Budget>,
    pub(crate) rollout_key: Option<Formula>,
    pub(crate) steps: IndexMap<String, WrittenStep>,
    pub(crate) output: Option<Formula>,
    pub(crate) written: Node,
}

impl Workflow {
    /// `name` is the file's, which an `id` overrides.
    pub fn read(written: Node, name: &str, schemas: Schemas<'_>, report: &Report) -> Option<Self> {
        let read = |fields: &mut Fields<'_>| {
            fields.format();
            let steps = fields.required("steps", |steps| match steps.map() {
                Ok(map) if map.is_empty() => {
                    Err(steps.invalid("a workflow needs at least one step"))
                }
                found => found.map_err(|error| error.help("write each step as `NAME: {skill: …}`")),
            });
            Some(Self {
                name: fields
                    .optional("id", Node::string)
                    .unwrap_or_else(|| name.to_owned()),
                description: fields.optional("description", Node::string),
                input_schema: fields.optional("input_schema", |node| schemas.read(node)),
                input_labels: fields.optional("input_labels", input_labels),
                output_schema: fields.optional("output_schema", |node| schemas.read(node)),
                budget: Budget::read(fields),
                rollout_key: fields
                    .get("rollout_key")
                    .map(|node| Formula::read(node, report)),
                output: fields.get("output").map(|node| Formula::read(node, report)),
                steps: steps?
                    .iter()
                    .map(|(name, entry)| {
                        (
                            name.clone(),
                            WrittenStep::read(name, entry, schemas, report),
                        )
                    })
                    .collect(),
                written: Node::from_json(&Value::Null, &written.span),
            })
        };
        let workflow = Fields::read(&written, "a workflow", report, read)?;
        workflow
            .input_schema
            .iter()
            .chain(&workflow.output_schema)
            .flat_map(Schema::lint)
            .for_each(|found| report.add(found));
        Some(Self {
            written,
            ..workflow
        })
    }

    /// Returns each `approval` step, with who may answer it and the stretch of the file that it
    /// takes up.
    pub fn approvals(&self) -> Vec<(&str, &Approval, Range<usize>)> {
        let mut approvals = Vec::new();
        for (index, (name, step)) in self.steps.iter().enumerate() {
            if let Some(Task::Approval(approval)) = &step.task {
                let end = self
                    .steps
                    .get_index(index + 1)
                    .map_or(usize::MAX, |(_, next)| next.span.range().start);
                approvals.push((name.as_str(), approval, step.span.range().start..end));
            }
        }
        approvals
    }

    /// The workflow with its schemas written in, so that it can be read again without any file.
    pub(crate) fn self_contained(&self) -> Value {
        let mut document = self.written.to_json();
        document["id"] = json!(self.name);
        document["input_schema"] = json!(self.input_schema);
        document["output_schema"] = json!(self.output_schema);
        for (name, step) in &self.steps {
            if let Some(Task::Prompt(prompt)) = &step.task {
                document["steps"][name]["output_schema"] = json!(prompt.output_schema);
            }
        }
        document
    }
}

fn input_labels(list: &Node) -> Read<Vec<Label>> {
    list.each(|node| {
        node.word(
            "label of an input",
            &[("untrusted", Label::Untrusted), ("private", Label::Private)],
        )
    })
}
