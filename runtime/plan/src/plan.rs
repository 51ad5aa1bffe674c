//! A checked workflow, with every name resolved.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use stipule_contracts::{Digest, Schema, SkillRef};

use crate::expression::{Expression, Formula};
use crate::{ForEach, OnError, Prepared};

/// Proof that a workflow was checked: only [`check`](crate::check) makes one.
#[derive(Debug)]
#[non_exhaustive]
pub struct Plan {
    pub name: String,
    pub description: Option<String>,
    /// The workflow as a run stores it.
    pub source: Arc<Value>,
    pub digest: Digest,
    pub input_schema: Option<Schema>,
    pub output_schema: Option<Schema>,
    pub steps: IndexMap<String, Step>,
    /// Every step after those that it needs.
    pub order: Vec<usize>,
    pub output: Option<Formula>,
    pub skills: IndexMap<SkillRef, Resolved>,
}

#[derive(Debug)]
#[non_exhaustive]
pub struct Step {
    pub action: Action,
    /// The steps that must end first, by index, whether they are named in `needs` or read.
    pub needs: Vec<usize>,
    pub dependents: Vec<usize>,
    /// The steps whose decisions it reads, directly or through `value` steps.
    pub upstream: Vec<usize>,
    pub when: Option<Expression>,
    pub for_each: Option<ForEach>,
    /// How often its action can run, if there is a limit.
    pub most_runs: Option<usize>,
    pub on_error: OnError,
}

#[derive(Debug)]
pub enum Action {
    Skill(SkillCall),
    Value(Formula),
}

#[derive(Debug)]
pub struct SkillCall {
    pub reference: SkillRef,
    pub resolved: Resolved,
    pub with: Formula,
    pub model: Arc<ModelId>,
    pub repairs: u32,
    pub max_turns: u32,
}

/// The version that a reference stands for, and why.
#[derive(Clone, Debug)]
pub struct Resolved {
    pub prepared: Arc<Prepared>,
    pub arm: Arm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Arm {
    /// The published version that its line stands on.
    Stable,
    WorkingCopy,
    /// Named with `--use`.
    Forced,
}

impl std::fmt::Display for Arm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Stable => "stable",
            Self::WorkingCopy => "working copy",
            Self::Forced => "forced",
        })
    }
}

/// Which model a step asks. How to reach it is no part of a plan.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ModelId {
    /// Its name in the project.
    pub name: String,
    pub provider: String,
    /// Its name at the provider.
    pub requested: String,
}

impl Plan {
    pub fn models(&self) -> impl Iterator<Item = &Arc<ModelId>> {
        self.steps.values().filter_map(|step| match &step.action {
            Action::Skill(call) => Some(&call.model),
            Action::Value(_) => None,
        })
    }
}
