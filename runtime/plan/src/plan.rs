//! A checked workflow, with every name resolved.

use std::sync::Arc;

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::types::Type;
use stipule_contracts::{Digest, Schema, SkillRef, Span};

use crate::expression::Formula;
use crate::policy::{Approval, Grant, Label};
use crate::workflow::{TaskKind, WrittenStep};
use crate::{Budget, Graph, OnError, Options, Prepared, Scope};

/// Proof that a workflow was checked: only [`check`](crate::check) makes one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan {
    /// The workflows that it was made from, which can be bound again.
    pub graph: Arc<Graph>,
    pub name: String,
    pub description: Option<String>,
    /// The workflow as a run stores it.
    pub source: Arc<Value>,
    pub digest: Digest,
    pub input_schema: Option<Schema>,
    pub output_schema: Option<Schema>,
    pub budget: Option<Budget>,
    /// Runs for which it is the same get the same version of a skill that is being rolled out.
    pub rollout_key: Option<Formula>,
    pub steps: IndexMap<String, Step>,
    /// Every step after those that it needs.
    pub order: Vec<usize>,
    pub output: Option<Formula>,
    pub(crate) result: Type,
    /// The labels of the input, if the workflow states them.
    pub(crate) input_labels: Option<Vec<Label>>,
    /// If one of these is shut, the steps after a call of this workflow are held back.
    pub unreported_gates: Vec<Gate>,
    /// The outbound capabilities that pass the flow check only because policy asks for approval.
    pub flows_needing_approval: Vec<String>,
    pub uses: Uses,
}

/// All that a plan and its child workflows use.
#[derive(Clone, Debug, Default)]
pub struct Uses {
    pub skills: IndexMap<SkillRef, Resolved>,
    /// By the names that steps call them.
    pub workflows: IndexMap<String, Arc<Plan>>,
    pub models: indexmap::IndexSet<String>,
    pub capabilities: indexmap::IndexSet<String>,
    /// How many steps there are, with a child workflow's counted for each use.
    pub(crate) steps: usize,
    pub(crate) language_steps: usize,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    pub span: Span,
    pub(crate) kind: TaskKind,
    pub action: Action,
    /// Its `with`, its value, or its approval's text.
    pub input: Formula,
    pub scope: Scope,
    pub options: Options,
    /// The steps that must end first, by index, whether they are named in `needs` or read.
    pub needs: Vec<usize>,
    pub dependents: Vec<usize>,
    /// The steps whose decisions it reads, directly or through `value` steps.
    pub upstream: Vec<usize>,
    /// It is skipped if any of these is shut.
    pub gates: Vec<Gate>,
    /// The upstream steps that can ask for approval, themselves or in a child workflow.
    pub approvals: Vec<usize>,
    /// Those of them at which a person has certainly approved if this step runs.
    pub(crate) approvals_given: Vec<usize>,
    /// How many items it can have, if there is a limit; one if it does not loop.
    pub most_items: Option<usize>,
}

/// A way in which the run goes on although an approval was not given. Each holds the index of a
/// step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Gate {
    /// The step can ask for approval, and fails under `on_error: continue`.
    Failed(usize),
    /// The step's child workflow goes on past an approval of its own, and its output does not say
    /// so.
    Inside(usize),
}

impl Gate {
    pub fn step(self) -> usize {
        match self {
            Self::Failed(step) | Self::Inside(step) => step,
        }
    }
}

#[derive(Debug)]
pub enum Action {
    Skill(SkillCall),
    Call(Grant),
    Value,
    Approval(Approval),
    Workflow(Arc<Plan>),
    Route(Route),
}

#[derive(Clone, Debug)]
pub struct SkillCall {
    pub reference: SkillRef,
    pub resolved: Resolved,
    /// The one to ask, and then those that may stand in for it. There is at least one.
    pub models: Arc<[Arc<ModelId>]>,
    pub(crate) is_confined: bool,
    /// How old a cached answer may be.
    pub cache: Option<std::time::Duration>,
    pub repairs: u32,
    pub max_turns: u32,
    /// How much of one tool result the model is shown.
    pub max_tool_result_bytes: usize,
    /// One for each capability that the skill requires, and for those built in that it needs.
    pub grants: IndexMap<String, Grant>,
    pub guidance: Option<Guidance>,
    /// The same call of the version that is being rolled out, if one is.
    pub candidate: Option<Box<SkillCall>>,
}

/// What is added to the system prompt when the step runs.
#[derive(Clone, Debug)]
pub struct Guidance {
    pub specialization: Option<Box<Formula>>,
    pub tier: &'static str,
    /// Whether it is downstream of the run's `language_skills` step.
    pub follows_language: bool,
}

#[derive(Debug)]
pub struct Route {
    pub candidates: Vec<SkillCall>,
    /// The built-in skill that picks one, if there can be several.
    pub chooser: Option<Box<SkillCall>>,
}

/// The version that a reference stands for, and why.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub prepared: Arc<Prepared>,
    pub arm: Arm,
    /// The number of the rollout that may give a run the candidate instead.
    pub rollout: Option<u32>,
    pub candidate: Option<Arc<Prepared>>,
}

impl Resolved {
    pub fn new(prepared: Arc<Prepared>, arm: Arm) -> Self {
        Self {
            prepared,
            arm,
            rollout: None,
            candidate: None,
        }
    }

    /// Itself, and then its candidate.
    pub fn versions(&self) -> impl Iterator<Item = Self> + use<> {
        let candidate = self.candidate.clone().map(|it| Self {
            rollout: self.rollout,
            ..Self::new(it, Arm::Canary)
        });
        [self.clone()].into_iter().chain(candidate)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Arm {
    /// The published version that its line stands on.
    Stable,
    Canary,
    /// Its answer is recorded, and not used.
    Shadow,
    /// The version before one that has just been promoted.
    Holdback,
    WorkingCopy,
    /// Named with `--use`.
    Forced,
}

impl Arm {
    /// The name under which a run keeps this arm of a reference.
    pub fn pin(self, reference: &impl std::fmt::Display) -> String {
        format!(
            "{reference}{}",
            if self == Self::Canary {
                " candidate"
            } else {
                ""
            }
        )
    }
}

impl std::fmt::Display for Arm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Stable => "stable",
            Self::Canary => "canary",
            Self::Shadow => "shadow",
            Self::Holdback => "holdback",
            Self::WorkingCopy => "working copy",
            Self::Forced => "forced",
        })
    }
}

/// Which model a step asks. How to reach it is no part of a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ModelId {
    /// Its name in the project.
    pub name: String,
    pub provider: String,
    /// Its name at the provider.
    pub requested: String,
}

impl Action {
    /// The skills that it may run, a route's chooser aside.
    pub fn skills(&self) -> &[SkillCall] {
        match self {
            Self::Skill(call) => std::slice::from_ref(call),
            Self::Route(route) => &route.candidates,
            _ => &[],
        }
    }

    /// The same, each followed by its candidate.
    pub fn versions(&self) -> impl Iterator<Item = &SkillCall> {
        self.skills().iter().flat_map(SkillCall::versions)
    }

    pub fn grants(&self) -> impl Iterator<Item = &Grant> {
        let own = if let Self::Call(grant) = self {
            Some(grant)
        } else {
            None
        };
        own.into_iter()
            .chain(self.versions().flat_map(|call| call.grants.values()))
    }
}

impl SkillCall {
    pub fn model(&self) -> &Arc<ModelId> {
        &self.models[0]
    }

    pub fn versions(&self) -> impl Iterator<Item = &Self> {
        [self].into_iter().chain(self.candidate.as_deref())
    }

    pub fn pin(&self) -> String {
        self.resolved.arm.pin(&self.reference)
    }

    /// An agent's command has tools of its own, whose writes nothing here could hold back.
    pub fn is_confined(&self) -> bool {
        self.is_confined
    }

    /// What any of its versions may give.
    pub(crate) fn output(&self) -> Type {
        let own = self.resolved.prepared.output.clone();
        self.candidate
            .iter()
            .fold(own, |own, candidate| own.or(candidate.output()))
    }

    /// The grants that the model is offered as tools.
    pub fn tools(&self) -> impl Iterator<Item = &Grant> {
        self.resolved
            .prepared
            .tools
            .iter()
            .map(String::as_str)
            .chain([crate::built_in::SKILL_TOOL])
            .filter_map(|name| self.grants.get(name))
    }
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
}

impl Step {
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
            most_items: Some(1),
        }
    }

    /// Whether its workflow succeeds only if this step has run and succeeded.
    pub(crate) fn must_succeed(&self) -> bool {
        self.options.when.is_none()
            && self.options.on_error == OnError::Fail
            && self.gates.is_empty()
    }

    /// The arguments of a capability that its `scope` pins.
    pub fn pinned(&self, capability: &str) -> Vec<&str> {
        crate::workflow::pinned_arguments(&self.scope, capability)
    }
}

impl Uses {
    pub(crate) fn include(&mut self, other: &Self) {
        self.skills.extend(other.skills.clone());
        self.workflows.extend(other.workflows.clone());
        self.models.extend(other.models.iter().cloned());
        self.capabilities.extend(other.capabilities.iter().cloned());
        self.steps = self.steps.saturating_add(other.steps);
        self.language_steps = self.language_steps.saturating_add(other.language_steps);
    }
}
