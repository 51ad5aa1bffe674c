//! Decides what a fork keeps when it runs only failed items again, and what follows them.
//!
//! Each step is treated in one of three ways.
//!
//! - It is **kept** if it has ended, has no failed item inside, and needs only kept steps.
//! - It is **reopened** if it needs only kept steps, but cannot be kept itself. It has the same input
//!   as before, so its finished items, rounds and child steps stay where they are.
//! - It **follows** if it needs a step that runs again. It runs again too, but its loops keep each
//!   item that turns out to be the same as before.

use std::collections::HashSet;

use stipule_contracts::Digest;
use stipule_plan::expression::Expression;
use stipule_plan::{Action, OnError, Plan, Step};

use super::Inheritance;
use super::parent::{self, Parent};
use crate::event::{CarriedItem, CarriedLoop, Fact};
use crate::machine::gates;
use crate::{FailureKind, Path, Status};

/// Returns what a repair of `parent` keeps.
pub(super) fn inheritance(plan: &Plan, parent: &Parent<'_>) -> Inheritance {
    let mut repair = Repair {
        parent,
        inheritance: Inheritance::default(),
    };
    repair.reopen_workflow(plan, &Path::root());
    repair.inheritance
}

struct Repair<'a> {
    parent: &'a Parent<'a>,
    inheritance: Inheritance,
}

/// What the expressions of one workflow read as they did in the parent.
#[derive(Default)]
struct Unchanged<'a> {
    input: bool,
    steps: HashSet<&'a str>,
}

impl Unchanged<'_> {
    /// Returns whether an expression gives for an item what it gave before, wherever the item is.
    fn includes(&self, expression: &Expression) -> bool {
        (self.input || !expression.mentions("input"))
            && !expression.mentions("index")
            && expression
                .steps_read()
                .all(|step| self.steps.contains(step))
    }
}

// Work that has the same input as before.
impl Repair<'_> {
    fn reopen_workflow(&mut self, plan: &Plan, workflow: &Path) {
        let state = self.parent.state;
        let is_in_failed_item = self.parent.is_in_failed_item(workflow);
        let mut refuted = HashSet::new();
        if is_in_failed_item {
            refuted = self.refuted_steps(plan, workflow);
        }

        let mut is_kept = vec![false; plan.steps.len()];
        let mut unchanged = Unchanged {
            input: true,
            steps: HashSet::new(),
        };
        for &index in &plan.order {
            let Some((name, step)) = plan.steps.get_index(index) else {
                continue;
            };
            let path = workflow.step(name);
            if refuted.contains(&index) {
                continue;
            }
            if !step.needs.iter().all(|&need| is_kept[need]) {
                self.follow(step, &path, &unchanged);
                continue;
            }

            let task = state.task(&path);
            let is_final = match task.map(|task| task.status) {
                Some(Status::Succeeded | Status::Skipped) => true,
                // Inside a failed item, a tolerated failure may be why the item failed.
                Some(Status::Failed) => {
                    step.options.on_error == OnError::Continue && !is_in_failed_item
                }
                _ => false,
            };
            if let Some(task) = task
                && is_final
                && !self.parent.has_failed_items(&path)
            {
                let refused = gates::refused_inside(state, step, &path);
                let fact = parent::kept(task, refused, self.parent.details(&path));
                self.inheritance.keep(path, fact);
                is_kept[index] = true;
                unchanged.steps.insert(name);
            } else if step.options.for_each.is_some() {
                self.reopen_loop(step, &path);
            } else {
                self.reopen_rounds(step, &path);
            }
        }
    }

    /// Returns the steps whose answers a failed assertion has judged, unless they can write. If
    /// they were kept, the assertion could only fail again.
    fn refuted_steps(&self, plan: &Plan, workflow: &Path) -> HashSet<usize> {
        let mut refuted = HashSet::new();
        for (name, step) in &plan.steps {
            let failure = self.parent.state.failure(&workflow.step(name));
            let has_failed = failure.is_some_and(|failure| failure.kind == FailureKind::Assertion);
            if has_failed && matches!(step.action, Action::Assert(_)) {
                let judged = step.upstream.iter().copied();
                refuted.extend(judged.filter(|&index| only_reads(&plan.steps[index])));
            }
        }
        refuted
    }

    fn reopen_loop(&mut self, step: &Step, path: &Path) {
        let carried = match self.parent.list(path) {
            Some(list) => CarriedLoop {
                list: Some(list.to_vec()),
                items: self.succeeded_items(step, path),
            },
            // The parent may be a repair that has not come as far as this loop.
            None => match self.parent.state.carried_loops.get(path) {
                Some(carried) => carried.clone(),
                None => return,
            },
        };

        if let Some(list) = &carried.list {
            let kept: HashSet<usize> = carried.items.iter().map(|item| item.index).collect();
            for index in 0..list.len() {
                let item = path.item(index);
                if kept.contains(&index) {
                    self.inheritance.paths.insert(item);
                } else {
                    self.reopen_rounds(step, &item);
                }
            }
        }
        self.carry(path, carried);
    }

    /// Reopens an item, or a step that has no items, at its first round that cannot be kept.
    fn reopen_rounds(&mut self, step: &Step, path: &Path) {
        let state = self.parent.state;
        let mut attempt = path.clone();

        if let Some(repeat) = &step.options.repeat {
            // If every round succeeded and `until` never held, keeping them would only fail again.
            let last_round = state.task(&path.round(repeat.max));
            let is_exhausted = last_round.is_some_and(|task| task.status == Status::Succeeded);
            let mut rounds = (1..=repeat.max).map(|round| path.round(round));
            if is_exhausted && !rounds.any(|round| self.parent.has_failed_items(&round)) {
                return;
            }

            for round in 1..=repeat.max {
                attempt = path.round(round);
                let Some(task) = state.task(&attempt) else {
                    break;
                };
                if task.status != Status::Succeeded || self.parent.has_failed_items(&attempt) {
                    break;
                }
                let refused = gates::refused_in_part(state, step, &attempt);
                let fact = parent::kept(task, refused, None);
                self.inheritance.keep(attempt.clone(), fact);
            }
        }

        if let Action::Workflow(child) = &step.action {
            self.reopen_workflow(child, &attempt);
        }
    }
}

// Work whose input may have changed.
impl Repair<'_> {
    fn follow(&mut self, step: &Step, path: &Path, unchanged: &Unchanged<'_>) {
        if step.options.for_each.is_some() {
            self.follow_loop(step, path, unchanged);
        } else if let Action::Workflow(child) = &step.action
            && step.options.repeat.is_none()
        {
            for (name, inner) in &child.steps {
                self.follow(inner, &path.step(name), &Unchanged::default());
            }
        }
    }

    fn follow_loop(&mut self, step: &Step, path: &Path, unchanged: &Unchanged<'_>) {
        let is_free = matches!(step.action, Action::Value | Action::Assert(_));
        let is_unchanged = |expression: &Expression| unchanged.includes(expression);
        if is_free || !settings_of(step).into_iter().all(is_unchanged) {
            return;
        }

        if self.parent.list(path).is_none() {
            // The parent may be a repair that has not come as far as this loop.
            if let Some(carried) = self.parent.state.carried_loops.get(path)
                && carried.list.is_none()
            {
                self.carry(path, carried.clone());
            }
            return;
        }

        let mut items = self.succeeded_items(step, path);
        if !step.input.expressions().into_iter().all(is_unchanged) {
            for item in &mut items {
                item.input = self.parent.input_digest(&path.item(item.index));
            }
            items.retain(|item| item.input.is_some());
        }
        self.carry(path, CarriedLoop { list: None, items });
    }
}

// Carrying items.
impl Repair<'_> {
    fn succeeded_items(&self, step: &Step, path: &Path) -> Vec<CarriedItem> {
        let list = self.parent.list(path).unwrap_or_default();

        let mut items = Vec::new();
        for (index, value) in list.iter().enumerate() {
            if let Some(output) = self.parent.item_output(path, index) {
                let item = path.item(index);
                items.push(CarriedItem {
                    index,
                    value: Digest::of(value),
                    input: None,
                    output: output.clone(),
                    refused_inside: gates::refused_in_part(self.parent.state, step, &item),
                });
            }
        }
        items
    }

    fn carry(&mut self, path: &Path, carried: CarriedLoop) {
        for item in &carried.items {
            self.inheritance
                .items
                .insert((path.clone(), item.value.clone()));
        }
        let fact = Fact::ItemsCarried {
            step: path.clone(),
            carried: Box::new(carried),
        };
        self.inheritance.facts.push((Path::root(), fact));
    }
}

/// Returns whether a step asks a model or a capability, and cannot write.
fn only_reads(step: &Step) -> bool {
    let asks = matches!(
        step.action,
        Action::Skill(_) | Action::Route(_) | Action::Call(_)
    );
    asks && step.action.grants().all(|grant| !grant.contract.writes())
}

/// Returns the expressions beside its input that decide what an item of a step does.
fn settings_of(step: &Step) -> Vec<&Expression> {
    let mut expressions = Vec::new();
    if let Some(repeat) = &step.options.repeat {
        expressions.push(&repeat.until);
    }
    if let Action::Approval(review) = &step.action {
        expressions.extend(review.expressions());
    }
    for (_, pins) in step.scope.values() {
        expressions.extend(pins.expressions());
    }
    for call in step.action.skills() {
        if let Some(specialization) = call.specialization() {
            expressions.extend(specialization.expressions());
        }
    }
    expressions
}
