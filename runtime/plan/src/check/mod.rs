//! From a workflow to a plan, or to every reason why not.

mod graph;
mod settings;

use std::sync::Arc;

use indexmap::IndexMap;
use stipule_contracts::{Code, Diagnostic, Digest, Report, SkillRef, Span};

use self::graph::Graph;
pub use self::settings::{ModelOptions, Settings};
use crate::expression::Formula;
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
        let actions: Vec<_> = workflow.steps.values().map(|step| self.action(step)).collect();
        workflow.output.iter().for_each(|output| self.names(output, &["input", "steps"]));
        let edges = graph.dependents().into_iter().zip(graph.upstream(workflow));
        let mut steps = IndexMap::new();
        for (((name, written), action), (dependents, upstream)) in workflow.steps.iter().zip(actions).zip(edges) {
            let WrittenStep { when, for_each, on_error, .. } = written;
            let needs = graph.needs(steps.len()).collect();
            let step = Step {
                action: action?,
                needs,
                dependents,
                upstream,
                when: when.clone(),
                for_each: for_each.clone(),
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
            output: workflow.output.clone(),
            skills: self.skills,
        })
    }

    fn names(&self, formula: &Formula, known: &[&str]) {
        formula
            .expressions()
            .into_iter()
            .flat_map(|expression| expression.unknown_names(known))
            .for_each(|unknown| self.report.add(unknown));
    }

    fn action(&mut self, step: &WrittenStep) -> Option<Action> {
        let names = ["input", "steps", "item", "index"];
        step.when.iter().flat_map(|when| when.unknown_names(&names[..2])).for_each(|unknown| self.report.add(unknown));
        step.for_each.iter().for_each(|each| self.names(&each.list, &names[..2]));
        step.body()
            .into_iter()
            .for_each(|formula| self.names(formula, if step.for_each.is_some() { &names } else { &names[..2] }));
        match step.task.as_ref()? {
            Task::Value(value) => Some(Action::Value(value.clone())),
            Task::Skill { reference, with, options } => {
                let (reference, mention) = reference.as_ref()?;
                let options = self.settings.options(&reference.id, options);
                let (model, named_at) =
                    options.model.as_ref().map_or(("default", &step.span), |(name, span)| (name, span));
                let model = self.report.keep(self.settings.model(model, named_at));
                Some(Action::Skill(SkillCall {
                    reference: reference.clone(),
                    resolved: self.resolve(reference, mention)?,
                    with: with.clone(),
                    model: model?,
                    repairs: options.repairs.unwrap_or(DEFAULT_REPAIRS),
                    max_turns: options.max_turns.unwrap_or(DEFAULT_MAX_TURNS),
                }))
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
