//! From a workflow to a plan, or to every reason why not.

mod edge;
mod endings;
mod graph;
mod settings;

use std::collections::HashMap;
use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::{Code, Diagnostic, Digest, Report, Schema, SkillRef, Span};

use stipule_contracts::types::Type;

use self::edge::Reader;
use self::graph::Graph;
pub use self::settings::{ModelOptions, Settings};
use crate::expression::{Formula, Names};
use crate::workflow::{Task, WrittenStep};
use crate::{Action, Plan, Resolved, SkillCall, Step, Workflow};

const DEFAULT_MAX_TURNS: u32 = 16;
const DEFAULT_REPAIRS: u32 = 2;

/// Where skills come from: a project's folders, or what a run stored.
pub trait Library {
    /// Gives nothing only after it has reported why.
    fn skill(&self, reference: &SkillRef, mention: &Span, report: &Report) -> Option<Resolved>;
}

/// Reads a workflow with `read` and checks it. There is a plan only if neither reported an error.
pub fn check(
    read: impl FnOnce() -> Option<Workflow>,
    library: &dyn Library,
    settings: &Settings,
    report: &Report,
) -> Option<Arc<Plan>> {
    report.if_clean(|| {
        Checker { workflow: &read()?, library, settings, report, skills: IndexMap::new() }.plan().map(Arc::new)
    })
}

struct Checker<'a> {
    workflow: &'a Workflow,
    library: &'a dyn Library,
    settings: &'a Settings,
    report: &'a Report,
    skills: IndexMap<SkillRef, Resolved>,
}

impl Checker<'_> {
    fn plan(mut self) -> Option<Plan> {
        let workflow = self.workflow;
        let graph = Graph::of(workflow, self.report);
        let input = workflow.input_schema.as_ref().map_or_else(|| unschemed_input(workflow), Type::written_by);
        let (mut endings, mut actions) = (HashMap::new(), Vec::from_iter(workflow.steps.iter().map(|_| None)));
        for (index, (name, step)) in
            graph.order.iter().filter_map(|&index| Some((index, workflow.steps.get_index(index)?)))
        {
            let mut names = Names::of_steps(&endings).with("input", input.clone());
            if let Some(when) = &step.when {
                when.type_of(&names, self.report);
                names = names.when(when);
            }
            let items = step.for_each.as_ref().map(|each| each.list.as_list(&names, self.report));
            if let Some(items) = &items {
                names = names.with("item", items.item()).with("index", Type::position_in(items));
            }
            let (action, result) = self.action(step, &names).unzip();
            actions[index] = action.map(|action| (action, items.as_ref().map_or(Some(1), |items| items.length().1)));
            endings.insert(name.as_str(), endings::of(step, result.unwrap_or_else(Type::invalid), items.as_ref()));
        }
        self.output(&Names::of_steps(&endings).with("input", input));
        let edges = graph.dependents().into_iter().zip(graph.upstream(workflow));
        let mut steps = IndexMap::new();
        for (((name, written), action), (dependents, upstream)) in workflow.steps.iter().zip(actions).zip(edges) {
            let WrittenStep { when, for_each, on_error, .. } = written;
            let needs = graph.needs(steps.len()).collect();
            let (action, most_runs) = action?;
            let step = Step {
                action,
                needs,
                dependents,
                upstream,
                when: when.clone(),
                for_each: for_each.clone(),
                most_runs,
                on_error: *on_error,
            };
            steps.insert(name.clone(), step);
        }
        let source = workflow.self_contained();
        Some(Plan {
            name: workflow.name.clone(),
            description: workflow.description.clone(),
            digest: Digest::of(&source),
            source: Arc::new(source),
            input_schema: workflow.input_schema.clone(),
            output_schema: workflow.output_schema.clone(),
            steps,
            order: graph.order,
            output: workflow.output.clone(),
            skills: self.skills,
        })
    }

    fn output(&self, names: &Names<'_>) {
        let Workflow { output, output_schema, written, .. } = self.workflow;
        match (
            output,
            written
                .entry("output_schema")
                .filter(|_| output_schema.as_ref().is_some_and(|it| it.validate(&().into()).is_err())),
        ) {
            (Some(output), _) => {
                _ = self.edge(
                    output,
                    output_schema.as_ref().map(|schema| (schema, "the workflow's `output_schema`".to_owned())),
                    names,
                )
            }
            (None, Some(promise)) => self.report.add(Diagnostic::error(
                Code::MissingKey,
                "the workflow has an `output_schema`, but no `output`",
                &promise.key,
            )),
            (None, None) => {}
        }
    }

    /// Types a formula, and holds it to the schema of its reader, if it has one.
    fn edge(&self, formula: &Formula, reader: Option<(&Schema, String)>, names: &Names<'_>) -> Type {
        let typed = formula.typed(names, self.report);
        if let Some((schema, name)) = reader {
            Reader { schema, name, names, report: self.report }.check(&typed);
        }
        typed.of
    }

    /// What a step does, and the type of its result.
    fn action(&mut self, step: &WrittenStep, names: &Names<'_>) -> Option<(Action, Type)> {
        match step.task.as_ref()? {
            Task::Value(value) => Some((Action::Value(value.clone()), self.edge(value, None, names))),
            Task::Skill { reference, with, options } => {
                let resolved = reference.as_ref().and_then(|(reference, mention)| self.resolve(reference, mention));
                let skill = resolved.as_ref().map(|resolved| &resolved.prepared.skill);
                self.edge(
                    with,
                    skill.map(|skill| (&skill.definition.input_schema, format!("the input of `{skill}`"))),
                    names,
                );
                let (reference, _) = reference.as_ref()?;
                let options = self.settings.options(&reference.id, options);
                let (model, named_at) =
                    options.model.as_ref().map_or(("default", &step.span), |(name, span)| (name, span));
                // An unknown model has been reported, and must not hide mistakes in the steps that read this one.
                let model = self.report.keep(self.settings.model(model, named_at)).unwrap_or_default();
                let result = resolved.as_ref()?.prepared.output.clone();
                let (repairs, max_turns) =
                    (options.repairs.unwrap_or(DEFAULT_REPAIRS), options.max_turns.unwrap_or(DEFAULT_MAX_TURNS));
                let call = SkillCall {
                    reference: reference.clone(),
                    resolved: resolved?,
                    with: with.clone(),
                    model,
                    repairs,
                    max_turns,
                };
                Some((Action::Skill(call), result))
            }
        }
    }

    fn resolve(&mut self, reference: &SkillRef, mention: &Span) -> Option<Resolved> {
        let resolved = self.library.skill(reference, mention, self.report)?;
        let skill = &resolved.prepared.skill;
        for name in skill
            .definition
            .terms
            .required_capabilities
            .iter()
            .filter(|name| !self.settings.capabilities.contains_key(*name))
        {
            let message = format!("`{skill}` requires the capability `{name}`, which `stipule.yaml` does not bind");
            self.report.add(
                Diagnostic::error(Code::UnknownCapability, message, mention)
                    .related(skill.place("required_capabilities"), "required here")
                    .suggest(name, self.settings.capabilities.keys()),
            );
        }
        self.skills.insert(reference.clone(), resolved.clone());
        Some(resolved)
    }
}

/// A schema that could not be read has been reported.
fn unschemed_input(workflow: &Workflow) -> Type {
    if workflow.written.get("input_schema").is_some_and(|node| !node.is_null()) {
        Type::invalid()
    } else {
        Type::unknown()
    }
}
