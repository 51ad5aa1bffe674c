//! Checking one skill by itself, so that it can be tried outside any workflow.

use std::sync::Arc;
use std::time::Duration;

use stipule_contracts::SkillRef;
use stipule_source::{Diagnostic, Report, Span};

use super::checker::Checker;
use super::context::{Context, Mode};
use super::resolver::Resolver;
use super::sites::StepSite;
use crate::expression::Formula;
use crate::workflow::{Task, WrittenStep};
use crate::{
    Arm, Bindings, Budget, Graph, ModelOptions, PinnedSkills, Plan, Prepared, Resolved, Settings,
    Workflow,
};

/// The name of both the workflow and the step in the plan of a single skill.
const NAME: &str = "skill";

/// The step in which a single skill is tried. The default has no options and is in no workflow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    /// The name of the model that the step asks for.
    pub model: Option<String>,
    /// The capabilities that the step offers to its model.
    pub capabilities: Vec<String>,
    /// The step's `max_turns`.
    pub max_turns: Option<u32>,
    /// The step's `max_tool_result_bytes`.
    pub max_tool_result_bytes: Option<u32>,
    /// The step's `repairs`.
    pub repairs: Option<u32>,
    /// The step's `timeout`.
    pub timeout: Option<Duration>,
    /// The step's `budget`.
    pub budget: Option<Budget>,
    /// The names of the workflows around the step, outermost first. Policy matches them.
    pub workflows: Vec<String>,
    /// Whether the step is downstream of a `language_skills` step.
    pub follows_language: bool,
    /// Whether the step has a `specialization`. A rehearsal's script gives its values.
    pub is_specialized: bool,
}

impl Graph {
    /// Returns the options of the step that `step_names` lead to, and the workflows around it.
    pub fn placement<'n>(&self, step_names: impl IntoIterator<Item = &'n str>) -> Placement {
        let visited = self.walk(step_names);
        let step = visited
            .last()
            .and_then(|(workflow, name)| workflow.steps.get(*name));

        let mut placement = step.map(Placement::of).unwrap_or_default();
        let mut site_name = self.root.name.clone();
        for (workflow, name) in visited {
            placement.workflows.push(workflow.name.clone());
            site_name = format!("{site_name}/{name}");
        }

        let sites = StepSite::all_in(&self.root, &|name| self.children.get(name).cloned());
        let site = sites.iter().find(|site| site.name == site_name);
        placement.follows_language = site.is_some_and(|site| site.language.is_some());
        placement
    }
}

impl Placement {
    pub(super) fn of(step: &WrittenStep) -> Self {
        Self {
            model: step.model.model.as_ref().map(|(name, _)| name.clone()),
            capabilities: step
                .capabilities
                .iter()
                .map(|(name, _)| name.clone())
                .collect(),
            max_turns: step.model.max_turns,
            max_tool_result_bytes: step.model.max_tool_result_bytes,
            repairs: step.model.repairs,
            timeout: step.options.timeout,
            budget: step.options.budget,
            is_specialized: step.specialization.is_some(),
            ..Self::default()
        }
    }

    /// Returns a step that runs `reference` with these options. Its mistakes point at `span`.
    fn to_step(&self, reference: &SkillRef, span: &Span) -> WrittenStep {
        let mut step = WrittenStep::new(span);
        step.task = Some(Task::Skill(reference.clone(), span.clone()));
        for name in &self.capabilities {
            step.capabilities.push((name.clone(), span.clone()));
        }
        step.model = ModelOptions {
            model: self.model.clone().map(|name| (name, span.clone())),
            max_turns: self.max_turns,
            max_tool_result_bytes: self.max_tool_result_bytes,
            repairs: self.repairs,
            cache: None,
        };
        if self.is_specialized {
            step.specialization = Some(Formula::empty(span));
        }
        step.options.timeout = self.timeout;
        step.options.budget = self.budget;
        step
    }
}

impl Plan {
    /// Returns a plan whose only step runs a skill, for an eval, a replay or another rehearsal.
    ///
    /// It checks the skill's model and grants. The step has no input of its own.
    pub fn single_skill(
        prepared: &Arc<Prepared>,
        placement: &Placement,
        settings: &Settings,
    ) -> Result<Arc<Self>, Vec<Diagnostic>> {
        let report = Report::default();
        let plan = report.if_clean(|| check_skill(prepared, placement, settings, &report));
        plan.ok_or_else(|| report.finish())
    }
}

fn check_skill(
    prepared: &Arc<Prepared>,
    placement: &Placement,
    settings: &Settings,
    report: &Report,
) -> Option<Arc<Plan>> {
    let span = prepared.skill.span_of("id");
    let reference = SkillRef {
        id: prepared.skill.id().clone(),
        range: None,
    };
    let workflow = Workflow::rehearsal(NAME, NAME, &reference, placement.to_step(&reference, span));
    let graph = Graph::new(Arc::new(workflow), Default::default());
    let step = graph.root.steps.get(NAME)?;

    let mut pinned = PinnedSkills::default();
    pinned.insert(&reference, Resolved::new(Arc::clone(prepared), Arm::Forced));
    pinned.set_promoted_models(|id| settings.promoted_models.get(id).cloned());
    let bindings = Bindings::new(settings, &pinned);

    let resolver = Resolver::Bound(&graph, &bindings);
    let context = Context::new(resolver, settings, report, Mode::Prove);
    let checker = Checker::new(
        &context,
        &graph.root,
        placement.workflows.clone(),
        placement.follows_language,
    );
    let call = checker.skill_call(&reference, span, step, report)?;
    checker.check_features(&call, step);
    Some(Plan::rehearsal(NAME, NAME, call, &step.options, None))
}
