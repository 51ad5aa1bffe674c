//! Running a workflow's steps, each as soon as those that it needs have ended.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;
use stipule_plan::Plan;

use super::site::{Frame, Level, Site};
use super::{Machine, WorkItem, gates};
use crate::event::Fact;
use crate::{Failure, FailureKind, Path};

pub(super) struct Graph {
    frame: Arc<Frame>,
    /// For each step, how many of its needs have yet to end.
    unmet: Vec<usize>,
    ready: VecDeque<usize>,
    running: usize,
    /// With one, no new step starts.
    failure: Option<Failure>,
}

impl Machine {
    pub(super) fn enter_workflow(&mut self, plan: Arc<Plan>, caller: Option<Site>, input: Value) {
        // Steps see only the input that is declared, which is what `check` has proved things about.
        let admitted = match &plan.input_schema {
            Some(schema) => schema.admit_input(input),
            None => Ok(input),
        };
        let input = match admitted {
            Ok(input) => input,
            Err(violations) => {
                let message = format!(
                    "the input does not fit the workflow `{}`: {violations}",
                    plan.name
                );
                return self.leave_workflow(
                    caller,
                    Err(Failure::new(FailureKind::InvalidInput, message)),
                );
            }
        };
        let path = caller
            .as_ref()
            .map_or_else(Path::root, |caller| caller.path.clone());
        let frame = Arc::new(Frame {
            plan,
            path: path.clone(),
            input,
            caller,
        });
        let unmet: Vec<_> = frame
            .plan
            .steps
            .values()
            .map(|step| step.needs.len())
            .collect();
        let ready = (0..unmet.len()).filter(|&step| unmet[step] == 0).collect();
        let failure = (0..unmet.len()).find_map(|step| {
            self.state
                .task(&frame.step_path(step))?
                .fatal_failure()
                .cloned()
        });
        self.graphs.insert(
            path.clone(),
            Graph {
                frame,
                unmet,
                ready,
                running: 0,
                failure,
            },
        );
        self.advance_workflow(&path);
    }

    pub(super) fn step_settled(&mut self, site: &Site) {
        let Some(graph) = self.graphs.get_mut(&site.frame.path) else {
            return;
        };
        graph.running -= 1;
        if let Some(failure) = self
            .state
            .task(&site.path)
            .and_then(|task| task.fatal_failure())
        {
            graph.failure.get_or_insert_with(|| failure.clone());
        }
        for &dependent in &site.step().dependents {
            graph.unmet[dependent] -= 1;
            graph
                .ready
                .extend((graph.unmet[dependent] == 0).then_some(dependent));
        }
        self.advance_workflow(&site.frame.path);
    }

    /// Whether work that has not started yet must stay that way, since other work beside it has
    /// failed.
    pub(super) fn is_stopped(&self, site: &Site) -> bool {
        self.state.task(&site.path).is_none() && self.failure_beside(site).is_some()
    }

    pub(super) fn failure_beside(&self, site: &Site) -> Option<&Failure> {
        match site.level() {
            Level::Step => self.graphs.get(&site.frame.path)?.failure.as_ref(),
            Level::Item(_) => self
                .loops
                .get(&site.frame.step_path(site.index))?
                .fatal_failure(),
            Level::Round(_) | Level::Choice => None,
        }
    }

    /// Returns the fact that skips a step, if an approval upstream was not given or its own `when`
    /// is false.
    pub(super) fn reason_to_skip(&self, site: &Site) -> Result<Option<Fact>, Failure> {
        let step = site.step();
        if (step.gates.is_empty() && step.options.when.is_none()) || self.has_begun(site) {
            return Ok(None);
        }

        if let Some(approval) =
            gates::refused(&self.state, &site.frame.plan, &site.frame.path, &step.gates)
        {
            return Ok(Some(Fact::HeldBack(approval)));
        }
        if let Some(when) = &step.options.when
            && !when.holds(&site.scope(&self.state))?
        {
            return Ok(Some(Fact::Skipped));
        }
        Ok(None)
    }

    /// A step that has begun may have a wait or a write open, so a later driver must not skip it.
    pub(super) fn has_begun(&self, site: &Site) -> bool {
        let Some(task) = self.state.task(&site.path) else {
            return false;
        };
        let parts = [site.path.round(1), site.choice().path];
        task.activity.is_some()
            || task.items.is_some()
            || parts.iter().any(|part| self.state.task(part).is_some())
    }

    fn advance_workflow(&mut self, path: &Path) {
        let Some(graph) = self.graphs.get_mut(path) else {
            return;
        };
        graph.running += graph.ready.len();
        self.agenda.extend(
            graph
                .ready
                .drain(..)
                .map(|step| WorkItem::Enter(graph.frame.site(step))),
        );
        if graph.running == 0
            && let Some(graph) = self.graphs.remove(path)
        {
            self.leave_workflow(
                graph.frame.caller.clone(),
                graph.failure.map_or_else(|| self.output(&graph.frame), Err),
            );
        }
    }

    fn output(&self, frame: &Frame) -> Result<Value, Failure> {
        let output = frame
            .plan
            .output
            .as_ref()
            .map_or(Ok(Value::Null), |output| {
                output.evaluate(&frame.scope(&self.state))
            })?;
        let Some(schema) = &frame.plan.output_schema else {
            return Ok(output);
        };
        schema.admit(output).map_err(|violations| {
            Failure::new(
                FailureKind::InvalidOutput,
                format!("the workflow's output does not fit its `output_schema`: {violations}"),
            )
        })
    }

    fn leave_workflow(&mut self, caller: Option<Site>, result: Result<Value, Failure>) {
        match (caller, result) {
            (Some(site), Ok(output)) => self.succeed(site, output),
            (Some(site), Err(failure)) => self.fail_attempt(site, failure),
            (None, result) => self.record(
                &Path::root(),
                result.map_or_else(
                    |failure| Fact::Failed {
                        failure,
                        tolerated: false,
                    },
                    Fact::Succeeded,
                ),
            ),
        }
    }
}
