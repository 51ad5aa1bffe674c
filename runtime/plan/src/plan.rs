//! A checked workflow, with every name resolved.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use serde_json::Value;
use stipule_contracts::types::Type;
use stipule_contracts::{Digest, Schema, SkillRef};
use stipule_source::Span;

use crate::built_in::GUIDANCE;
use crate::expression::Formula;
use crate::policy::{Grant, Label};
use crate::workflow::{TaskKind, WrittenStep, pinned_arguments};
use crate::{
    Assertion, Budget, Concurrency, ConcurrencyGroup, EventWait, Graph, OnError, Options, Resolved,
    Review, Scope, SkillCall, Sleep,
};

/// A graph together with its bindings. Only the checker makes one, so it is proof of checking.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The workflows that it was made from, which can be bound again.
    pub graph: Arc<Graph>,
    /// The name of the workflow.
    pub name: String,
    /// What the workflow's author says that it does.
    pub description: Option<String>,
    /// The workflow as a run stores it.
    pub source: Arc<Value>,
    /// The digest of `source`.
    pub digest: Digest,
    /// The schema of a run's input.
    pub input_schema: Option<Schema>,
    /// The schema of a run's output.
    pub output_schema: Option<Schema>,
    /// What a run may spend on models.
    pub budget: Option<Budget>,
    /// Runs for which this is the same get the same version of a skill that is being rolled out.
    pub rollout_key: Option<Formula>,
    /// Which of its runs must take turns.
    pub concurrency: Option<Concurrency>,
    /// The steps in the order in which they are written. Steps refer to each other by their
    /// indexes here.
    pub steps: IndexMap<String, Step>,
    /// The indexes of all steps, each after those that it needs.
    pub order: Vec<usize>,
    /// The formula that gives a run's output.
    pub output: Option<Formula>,
    /// The type of that output, as a caller sees it.
    pub(crate) result: Type,
    /// The labels of the input, if the workflow states them.
    pub(crate) input_labels: Option<Vec<Label>>,
    /// If one of these gates is shut, the steps after a call of this workflow are held back.
    pub unreported_gates: Vec<Gate>,
    /// The outbound capabilities that pass the flow check only because policy asks for approval.
    pub flows_needing_approval: Vec<String>,
    /// All that it and its child workflows use.
    pub uses: Uses,
}

/// All that a plan and its child workflows use.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    /// The version that each reference to a skill stands for.
    pub skills: IndexMap<SkillRef, Resolved>,
    /// Those of the references that a step runs, as opposed to those that a prompt only names.
    pub run_by_steps: HashSet<SkillRef>,
    /// The child workflows at every depth, by the names that steps call them.
    pub workflows: IndexMap<String, Arc<Plan>>,
    /// The names of the models, fallbacks included.
    pub models: IndexSet<String>,
    /// Those of the models that are needed by more than a rollout's candidate.
    pub(crate) stable_models: HashSet<String>,
    /// The names of the capabilities, the built-in ones included.
    pub capabilities: IndexSet<String>,
    /// How many steps there are, with a child workflow's counted for each use.
    pub(crate) steps: usize,
    /// How many of them are `language_skills` steps.
    pub(crate) language_steps: usize,
}

/// One step of a plan.
#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    /// The place of its name.
    pub span: Span,
    pub(crate) kind: TaskKind,
    /// What it does.
    pub action: Action,
    /// Its `with`, its value, its approval's text, its event's key, or how long it sleeps.
    pub input: Formula,
    /// The arguments that it pins for each capability.
    pub scope: Scope,
    /// How often, how long and at what cost it runs.
    pub options: Options,
    /// The steps that must end first, whether they are named in `needs` or read.
    pub needs: Vec<usize>,
    /// The steps that need this one.
    pub dependents: Vec<usize>,
    /// The steps whose decisions it reads, directly or through `value` steps.
    pub upstream: Vec<usize>,
    /// It is skipped if any of these gates is shut.
    pub gates: Vec<Gate>,
    /// The upstream steps that can ask for approval, themselves or in a child workflow.
    pub approvals: Vec<usize>,
    /// Those of them at which a person has certainly approved if this step runs.
    pub(crate) approvals_given: Vec<usize>,
    /// How many items it can have, if there is a limit. A step that does not loop has one.
    pub(crate) max_items: Option<usize>,
}

/// A way in which the run goes on although an approval was not given. Each variant holds the index
/// of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    /// The step can ask for approval, and fails under `on_error: continue`.
    Failed(usize),
    /// The step's child workflow goes on past an approval of its own, and its output does not say
    /// so.
    Inside(usize),
}

/// What a step does.
#[derive(Debug)]
#[expect(
    clippy::large_enum_variant,
    reason = "the large variant is also the usual one"
)]
pub enum Action {
    /// It runs a skill. A `prompt` step does too.
    Skill(SkillCall),
    /// It calls a capability. A `language_skills` step calls a built-in one.
    Call(Grant),
    /// It evaluates its input.
    Value,
    /// It fails unless a condition holds.
    Assert(Box<Assertion>),
    /// It waits for a person to approve.
    Approval(Box<Review>),
    /// It waits for an event.
    Wait(Box<EventWait>),
    /// It waits for a time.
    Sleep(Sleep),
    /// It runs a child workflow.
    Workflow(Arc<Plan>),
    /// It chooses a skill and runs it.
    Route(Route),
}

/// The skills among which a `route` step chooses.
#[derive(Debug)]
pub struct Route {
    /// The skills that could serve the step.
    pub candidates: Vec<SkillCall>,
    /// The built-in skill that picks one, if there are several.
    pub chooser: Option<Box<SkillCall>>,
}

impl Plan {
    pub(crate) fn new(
        graph: Arc<Graph>,
        steps: IndexMap<String, Step>,
        order: Vec<usize>,
        result: Type,
        uses: Uses,
    ) -> Self {
        let workflow = graph.root();
        Self {
            name: workflow.name.clone(),
            description: workflow.description.clone(),
            source: Arc::clone(&workflow.source),
            digest: workflow.digest().clone(),
            input_schema: workflow.input_schema.clone(),
            output_schema: workflow.output_schema.clone(),
            budget: workflow.budget,
            rollout_key: workflow.rollout_key.clone(),
            concurrency: workflow.concurrency.clone(),
            output: workflow.output.clone(),
            input_labels: workflow.input_labels.clone(),
            graph,
            steps,
            order,
            result,
            unreported_gates: Vec::new(),
            flows_needing_approval: Vec::new(),
            uses,
        }
    }

    /// Returns the runs with which a run with this input takes turns, if the workflow has a
    /// `concurrency`.
    pub fn concurrency_group(&self, input: &Value) -> Result<Option<ConcurrencyGroup>, String> {
        let Some(concurrency) = &self.concurrency else {
            return Ok(None);
        };
        let name = &self.name;

        // The key reads the input as the steps do, with its defaults.
        let mut input = input.clone();
        if let Some(schema) = &self.input_schema {
            input = schema.admit_input(input).map_err(|violations| {
                format!("the input does not match the workflow `{name}`: {violations}")
            })?;
        }
        let group = concurrency.group_for(input).map_err(|reason| {
            format!("the input gives the workflow `{name}` no `concurrency` key: {reason}")
        })?;
        Ok(Some(group))
    }
}

impl Uses {
    /// Says whether a model may load skills that the plan does not name.
    pub fn loads_other_skills(&self) -> bool {
        let mut skills = self.skills.values();
        self.capabilities.contains(GUIDANCE)
            || skills.any(|resolved| resolved.prepared.lists_loadable_skills())
    }

    /// Says whether only a rollout's candidate would ask a model, so that runs can do without it.
    pub fn is_only_for_candidate(&self, model: &str) -> bool {
        !self.stable_models.contains(model)
    }

    /// Adds the skill that a step runs, and those that its prompt names.
    pub(crate) fn add_skill(&mut self, call: &SkillCall) {
        for model in call.models.iter() {
            self.stable_models.insert(model.name.clone());
        }
        self.skills
            .insert(call.reference.clone(), call.resolved.clone());
        self.run_by_steps.insert(call.reference.clone());
        for mentioned in &call.mentioned {
            self.skills
                .insert(mentioned.reference.clone(), mentioned.resolved.clone());
        }
    }

    /// Adds what a child workflow uses.
    pub(crate) fn include(&mut self, child: &Self) {
        self.skills.extend(child.skills.clone());
        self.run_by_steps.extend(child.run_by_steps.iter().cloned());
        self.workflows.extend(child.workflows.clone());
        self.models.extend(child.models.iter().cloned());
        self.stable_models
            .extend(child.stable_models.iter().cloned());
        self.capabilities.extend(child.capabilities.iter().cloned());
        self.steps = self.steps.saturating_add(child.steps);
        self.language_steps = self.language_steps.saturating_add(child.language_steps);
    }
}

impl Step {
    /// Returns a step that is not yet linked to any other.
    pub(crate) fn new(written: &WrittenStep, kind: TaskKind, action: Action) -> Self {
        Self {
            span: written.span.clone(),
            kind,
            action,
            input: written.input.clone(),
            scope: written.scope.clone(),
            options: written.options.clone(),
            needs: Vec::new(),
            dependents: Vec::new(),
            upstream: Vec::new(),
            gates: Vec::new(),
            approvals: Vec::new(),
            approvals_given: Vec::new(),
            max_items: Some(1),
        }
    }

    /// Says whether its workflow succeeds only if this step has run and succeeded.
    pub(crate) fn must_succeed(&self) -> bool {
        self.options.when.is_none()
            && self.options.on_error == OnError::Fail
            && self.gates.is_empty()
    }

    /// Returns the names of the arguments of a capability that its `scope` pins.
    pub fn pinned_arguments(&self, capability: &str) -> Vec<&str> {
        pinned_arguments(&self.scope, capability)
    }
}

impl Gate {
    /// Returns the index of the step in which the approval is asked.
    pub fn step(self) -> usize {
        match self {
            Self::Failed(step) | Self::Inside(step) => step,
        }
    }
}

impl Action {
    /// Returns the skills that it may run, without a route's chooser.
    pub fn skills(&self) -> &[SkillCall] {
        match self {
            Self::Skill(call) => std::slice::from_ref(call),
            Self::Route(route) => &route.candidates,
            _ => &[],
        }
    }

    /// Returns the same skills, each followed by its rollout's candidate.
    pub fn versions(&self) -> impl Iterator<Item = &SkillCall> {
        self.skills().iter().flat_map(SkillCall::versions)
    }

    /// Returns the grant of every capability that it or one of its skills may call.
    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        let own = match self {
            Self::Call(grant) => std::slice::from_ref(grant),
            _ => &[],
        };
        let of_skills = self.versions().flat_map(|call| call.grants.values());
        own.iter().chain(of_skills)
    }
}
