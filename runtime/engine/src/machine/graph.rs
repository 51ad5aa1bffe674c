//! Running a workflow's steps, each as soon as those that it needs have ended.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;
use stipule_plan::Plan;

use super::site::{Frame, Site};
use super::{Agendum, Machine};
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
    pub(super) fn enter_workflow(&mut self, plan: Arc<Plan>, path: Path, input: Value) {
        // Steps see only the input that is declared, which is what `check` has proved things about.
        let input =
            match plan.input_schema.as_ref().map_or_else(|| Ok(input.clone()), |schema| schema.admit(input.clone())) {
                Ok(input) => input,
                Err(violations) => {
                    return self
                        .leave_workflow(&path, Err(Failure::new(FailureKind::InvalidInput, violations.to_string())));
                }
            };
        let frame = Arc::new(Frame { plan, path: path.clone(), input });
        let unmet: Vec<_> = frame.plan.steps.values().map(|step| step.needs.len()).collect();
        let ready = (0..unmet.len()).filter(|&step| unmet[step] == 0).collect();
        let failure =
            (0..unmet.len()).find_map(|step| self.state.task(&frame.step_path(step))?.fatal_failure().cloned());
        self.graphs.insert(path.clone(), Graph { frame, unmet, ready, running: 0, failure });
        self.advance_workflow(&path);
    }

    pub(super) fn step_settled(&mut self, site: &Site) {
        let Some(graph) = self.graphs.get_mut(&site.frame.path) else { return };
        graph.running -= 1;
        if let Some(failure) = self.state.task(&site.path).and_then(|task| task.fatal_failure()) {
            graph.failure.get_or_insert_with(|| failure.clone());
        }
        for &dependent in &site.step().dependents {
            graph.unmet[dependent] -= 1;
            graph.ready.extend((graph.unmet[dependent] == 0).then_some(dependent));
        }
        self.advance_workflow(&site.frame.path);
    }

    /// Whether work that has not started yet must stay that way, since other work beside it has failed.
    pub(super) fn is_stopped(&self, site: &Site) -> bool {
        let failed_beside = || match site.item {
            Some(_) => self.loops.get(&site.frame.step_path(site.index)).is_some_and(|each| each.is_stopped()),
            None => self.graphs.get(&site.frame.path).is_some_and(|graph| graph.failure.is_some()),
        };
        self.state.task(&site.path).is_none() && failed_beside()
    }

    fn advance_workflow(&mut self, path: &Path) {
        let Some(graph) = self.graphs.get_mut(path) else { return };
        graph.running += graph.ready.len();
        self.agenda.extend(graph.ready.drain(..).map(|step| Agendum::Enter(graph.frame.site(step))));
        if graph.running == 0
            && let Some(graph) = self.graphs.remove(path)
        {
            self.leave_workflow(path, graph.failure.map_or_else(|| self.output(&graph.frame), Err));
        }
    }

    fn output(&self, frame: &Frame) -> Result<Value, Failure> {
        let output =
            frame.plan.output.as_ref().map_or(Ok(Value::Null), |output| output.evaluate(&frame.scope(&self.state)))?;
        let Some(schema) = &frame.plan.output_schema else { return Ok(output) };
        schema.admit(output).map_err(|violations| {
            Failure::new(
                FailureKind::InvalidOutput,
                format!("the workflow's output does not fit its `output_schema`: {violations}"),
            )
        })
    }

    fn leave_workflow(&mut self, path: &Path, result: Result<Value, Failure>) {
        self.record(path, result.map_or_else(|failure| Fact::Failed { failure, tolerated: false }, Fact::Succeeded));
    }
}
