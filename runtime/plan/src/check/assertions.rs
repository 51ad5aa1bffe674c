//! What the `assert` steps of a workflow prove to the steps after them.

use super::dependencies::Dependencies;
use crate::Workflow;
use crate::expression::{Expression, TypeEnv};
use crate::workflow::Task;

/// Tracks assertions while the checker goes through a workflow's steps in order.
pub(super) struct Assertions<'a> {
    /// The assertions that have been checked, each after those that it needs.
    proofs: Vec<Proof<'a>>,
    /// For each step, the sorted indexes into `proofs` of those that have ended when it has.
    ended_by: Vec<Vec<usize>>,
}

/// A condition that holds wherever its step is known to have succeeded.
struct Proof<'a> {
    step: &'a str,
    condition: &'a Expression,
}

impl<'a> Assertions<'a> {
    pub(super) fn new(workflow: &Workflow) -> Self {
        Self {
            proofs: Vec::new(),
            ended_by: vec![Vec::new(); workflow.steps.len()],
        }
    }

    /// Notes the assertions upstream of a step, before the step is checked.
    pub(super) fn enter(&mut self, index: usize, dependencies: &Dependencies) {
        let mut upstream = Vec::new();
        for need in dependencies.needs(index) {
            upstream.extend_from_slice(&self.ended_by[need]);
        }
        upstream.sort_unstable();
        upstream.dedup();
        self.ended_by[index] = upstream;
    }

    /// Notes what a step proves itself, after it has been checked.
    pub(super) fn leave(&mut self, index: usize, workflow: &'a Workflow) {
        let step = &workflow.steps[index];
        let Some(Task::Assert(assertion)) = &step.task else {
            return;
        };
        // Such a condition is about one item or one round, and an empty loop tests nothing.
        if step.options.for_each.is_some() || step.options.repeat.is_some() {
            return;
        }

        self.ended_by[index].push(self.proofs.len());
        self.proofs.push(Proof {
            step: workflow.step_name(index),
            condition: &assertion.condition,
        });
    }

    /// Adds to `env` what the assertions upstream of a step have proved.
    pub(super) fn apply_upstream(&self, index: usize, env: &mut TypeEnv<'_>) {
        for &proof in &self.ended_by[index] {
            self.proofs[proof].apply(env);
        }
    }

    /// Adds to `env` what has been proved once every step has ended.
    pub(super) fn apply_all(&self, env: &mut TypeEnv<'_>) {
        for proof in &self.proofs {
            proof.apply(env);
        }
    }
}

impl Proof<'_> {
    fn apply(&self, env: &mut TypeEnv<'_>) {
        if env.has_succeeded(self.step) {
            env.assume(self.condition);
        }
    }
}
