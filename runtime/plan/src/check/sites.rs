//! Finding the steps that run skills, with all that each adds to its skill's prompt.
//!
//! This reads workflows as they are written, so it also works on one that does not pass the check.

use std::sync::Arc;

use stipule_contracts::{Risk, Skill, SkillRef};
use stipule_source::Report;

use super::dependencies::Dependencies;
use super::single_skill::Placement;
use crate::Workflow;
use crate::expression::Formula;
use crate::policy::Pattern;
use crate::workflow::{Task, WrittenStep};

/// Workflows that call each other many times over could otherwise take exponential time.
const MAX_VISITED_STEPS: usize = 100_000;

/// A step that runs a skill, as one workflow reaches it.
#[derive(Clone, Debug)]
pub struct StepSite {
    /// The name of the outermost workflow, and then of each step on the way, joined by `/`.
    pub name: String,
    /// The step's options.
    pub placement: Placement,
    /// The step's `with`.
    pub input: Formula,
    /// The step's `specialization`.
    pub specialization: Option<Formula>,
    /// The `language_skills` of the step that it follows.
    pub language: Option<Formula>,
    /// The arguments that it pins, for each capability.
    pub scope: Vec<(String, Formula)>,
    target: Target,
}

#[derive(Clone, Debug)]
enum Target {
    Skill(SkillRef),
    Route { among: Pattern, max_risk: Risk },
}

/// Returns the child workflow that steps call by a name.
type FindWorkflow<'a> = &'a dyn Fn(&str) -> Option<Arc<Workflow>>;

impl StepSite {
    /// Returns every `skill` and `route` step of a workflow and of its child workflows, by name.
    pub fn all_in(workflow: &Workflow, find_child: FindWorkflow<'_>) -> Vec<Self> {
        let mut search = Search {
            find_child,
            chain: Vec::new(),
            visited_steps: 0,
            sites: Vec::new(),
        };
        search.visit(workflow, &workflow.name, None);
        search.sites.sort_by(|one, other| one.name.cmp(&other.name));
        search.sites
    }

    /// Says whether the step names the skill, or routes among skills like it.
    pub fn may_run(&self, skill: &Skill) -> bool {
        match &self.target {
            Target::Skill(reference) => reference.id == *skill.id(),
            Target::Route { among, max_risk } => {
                among.matches(skill.id().as_str()) && skill.definition.metadata.risk <= *max_risk
            }
        }
    }

    /// Says whether the step's range of versions, if it has one, admits this version.
    pub fn admits(&self, skill: &Skill) -> bool {
        match &self.target {
            Target::Skill(reference) => reference.admits(&skill.version),
            Target::Route { .. } => true,
        }
    }

    /// Says whether it is a `route` step.
    pub fn is_route(&self) -> bool {
        matches!(self.target, Target::Route { .. })
    }
}

struct Search<'a> {
    find_child: FindWorkflow<'a>,
    /// The names of the workflows that are being visited, outermost first.
    chain: Vec<String>,
    visited_steps: usize,
    sites: Vec<StepSite>,
}

impl Search<'_> {
    /// Visits a workflow that starts after the `language_skills` in `inherited`, and returns those
    /// of its own.
    fn visit(
        &mut self,
        workflow: &Workflow,
        prefix: &str,
        inherited: Option<&Formula>,
    ) -> Option<Formula> {
        if self.chain.contains(&workflow.name) || self.visited_steps > MAX_VISITED_STEPS {
            return None;
        }
        self.chain.push(workflow.name.clone());
        self.visited_steps += workflow.steps.len();

        let dependencies = Dependencies::of(workflow, &Report::default());
        let mut passed_on: Vec<Option<Formula>> = vec![None; workflow.steps.len()];
        let mut own = None;
        for &index in &dependencies.order {
            let mut needs = dependencies.needs(index);
            let upstream = needs.find_map(|need| passed_on[need].as_ref());
            let language = inherited.or(upstream).cloned();

            let name = format!("{prefix}/{}", workflow.step_name(index));
            let resolved = self.visit_step(&workflow.steps[index], name, language.as_ref());
            if resolved.is_some() {
                own.clone_from(&resolved);
            }
            passed_on[index] = resolved.or(language);
        }

        self.chain.pop();
        own
    }

    /// Returns the `language_skills` that the step resolves, itself or in a child workflow.
    fn visit_step(
        &mut self,
        step: &WrittenStep,
        name: String,
        language: Option<&Formula>,
    ) -> Option<Formula> {
        let target = match step.task.as_ref()? {
            Task::LanguageSkills => return Some(step.input.clone()),
            Task::Workflow(child, _) => {
                let child = (self.find_child)(child)?;
                return self.visit(&child, &name, language);
            }
            Task::Skill(reference, _) => Target::Skill(reference.clone()),
            Task::Route { among, max_risk } => Target::Route {
                among: among.clone(),
                max_risk: *max_risk,
            },
            Task::Call(..)
            | Task::Value
            | Task::Assert(_)
            | Task::Approval(_)
            | Task::Wait(_)
            | Task::Sleep(_)
            | Task::Prompt(_) => return None,
        };

        let mut scope = Vec::new();
        for (capability, (_, pins)) in &step.scope {
            scope.push((capability.clone(), pins.clone()));
        }
        self.sites.push(StepSite {
            name,
            placement: Placement {
                workflows: self.chain.clone(),
                follows_language: language.is_some(),
                ..Placement::of(step)
            },
            input: step.input.clone(),
            specialization: step.specialization.clone(),
            language: language.cloned(),
            scope,
            target,
        });
        None
    }
}
