//! Which steps of a workflow wait for which, and the order that follows from that.

use std::collections::hash_map::Entry;
use std::collections::{BTreeSet, HashMap, VecDeque};

use indexmap::IndexMap;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use stipule_source::{Code, Diagnostic, Report, Span, json};

use crate::expression::{Expression, StepPart};
use crate::workflow::Task;
use crate::{Step, Workflow};

const MAX_CYCLE_CHARS: usize = 300;
/// How many links of a cycle an error points at, besides the first.
const MAX_RELATED_LINKS: usize = 4;

/// The edges between a workflow's steps, which are numbered as they are written.
pub(super) struct Dependencies {
    /// For each step, the steps that it waits for.
    needs: Vec<Vec<Need>>,
    /// For each step, the steps whose results it reads.
    reads: Vec<BTreeSet<usize>>,
    /// Every step comes after those that it needs, unless they are in a cycle.
    pub order: Vec<usize>,
}

/// A step that another waits for, with the first place that says so.
struct Need {
    step: usize,
    span: Span,
}

/// One edge of a cycle.
#[derive(Clone, Copy)]
struct Link<'a> {
    waiting: usize,
    need: &'a Need,
}

impl Dependencies {
    /// Finds the edges, and reports unknown steps and cycles.
    pub(super) fn of(workflow: &Workflow, report: &Report) -> Self {
        // No step waits for the output, but the steps that it names must exist.
        if let Some(output) = &workflow.output {
            steps_read_by(output.expressions(), workflow, report);
        }

        let mut dependencies = Self {
            needs: Vec::new(),
            reads: Vec::new(),
            order: Vec::new(),
        };
        for step in workflow.steps.values() {
            let mut needs = steps_read_by(step.expressions(), workflow, report);
            let reads = needs.iter().map(|need| need.step).collect();

            for (name, span) in &step.needs {
                if let Some(need) = find_step(name, span.clone(), workflow, report) {
                    needs.push(need);
                }
            }
            needs.sort_by_key(|need| need.step);
            needs.dedup_by_key(|need| need.step);

            dependencies.needs.push(needs);
            dependencies.reads.push(reads);
        }

        for component in dependencies.components() {
            if let Some(cycle) = dependencies.shortest_cycle(&component) {
                report.add(cycle_error(&cycle, workflow));
            }
            dependencies.order.extend(component);
        }
        dependencies
    }

    /// Returns the steps that a step waits for.
    pub(super) fn needs(&self, step: usize) -> impl Iterator<Item = usize> {
        self.needs[step].iter().map(|need| need.step)
    }

    /// Writes the edges into the steps of a plan.
    pub(super) fn link(&self, steps: &mut IndexMap<String, Step>, workflow: &Workflow) {
        for index in 0..steps.len() {
            steps[index].needs = self.needs(index).collect();
            steps[index].upstream = self.upstream(index, workflow);
            for need in self.needs(index) {
                steps[need].dependents.push(index);
            }
        }
    }

    /// Returns the nearest steps whose decisions reach a step. A `value` step makes no decision, so
    /// it is looked through, and has nothing upstream itself.
    fn upstream(&self, step: usize, workflow: &Workflow) -> Vec<usize> {
        let is_value = |step: usize| matches!(workflow.steps[step].task, Some(Task::Value));
        if is_value(step) {
            return Vec::new();
        }

        // An assertion makes no decision either, but a repair asks which decisions it has judged.
        let is_transparent = |step: usize| {
            is_value(step) || matches!(workflow.steps[step].task, Some(Task::Assert(_)))
        };
        let mut seen = BTreeSet::new();
        let mut pending: Vec<usize> = self.reads[step].iter().copied().collect();
        while let Some(read) = pending.pop() {
            if seen.insert(read) && is_transparent(read) {
                pending.extend(&self.reads[read]);
            }
        }
        seen.into_iter()
            .filter(|&read| !is_transparent(read))
            .collect()
    }

    /// Returns the strongly connected components, with those that are needed first.
    fn components(&self) -> Vec<BTreeSet<usize>> {
        let mut graph = DiGraph::<(), (), usize>::default();
        for _ in &self.needs {
            graph.add_node(());
        }
        for step in 0..self.needs.len() {
            graph.extend_with_edges(self.needs(step).map(|need| (step, need)));
        }

        kosaraju_scc(&graph)
            .into_iter()
            .map(|component| component.into_iter().map(NodeIndex::index).collect())
            .collect()
    }

    /// Returns the shortest cycle through a component's first step, starting from that step.
    fn shortest_cycle(&self, component: &BTreeSet<usize>) -> Option<Vec<Link<'_>>> {
        let first = *component.first()?;

        // A breadth-first search notes the link by which it first reaches each step.
        let mut reached_by = HashMap::new();
        let mut queue = VecDeque::from([first]);
        while let Some(waiting) = queue.pop_front() {
            for need in &self.needs[waiting] {
                if component.contains(&need.step)
                    && let Entry::Vacant(entry) = reached_by.entry(need.step)
                {
                    entry.insert(Link { waiting, need });
                    queue.push_back(need.step);
                }
            }
        }

        let mut link = *reached_by.get(&first)?;
        let mut cycle = vec![link];
        while link.waiting != first {
            link = reached_by[&link.waiting];
            cycle.push(link);
        }
        cycle.reverse();
        Some(cycle)
    }
}

fn steps_read_by(expressions: Vec<&Expression>, workflow: &Workflow, report: &Report) -> Vec<Need> {
    let mut needs = Vec::new();
    for read in expressions.into_iter().flat_map(Expression::step_reads) {
        let Some(need) = find_step(read.step, read.span, workflow, report) else {
            continue;
        };

        let is_loop = workflow.steps[need.step].options.for_each.is_some();
        if read.part == StepPart::Errors && !is_loop {
            let message = format!("`{}` has no `for_each`, so it has no `errors`", read.step);
            let help = format!("did you mean `steps.{}.error`?", read.step);
            report.add(Diagnostic::error(Code::UnknownName, message, &need.span).help(help));
        }
        needs.push(need);
    }
    needs
}

fn find_step(name: &str, span: Span, workflow: &Workflow, report: &Report) -> Option<Need> {
    let Some(step) = workflow.steps.get_index_of(name) else {
        let message = format!("there is no step `{name}`");
        let error = Diagnostic::error(Code::UnknownStep, message, &span);
        report.add(error.suggest(name, workflow.steps.keys()));
        return None;
    };
    Some(Need { step, span })
}

/// Describes a cycle, which has at least one link.
fn cycle_error(cycle: &[Link<'_>], workflow: &Workflow) -> Diagnostic {
    let first = cycle[0];
    let mut names = vec![workflow.step_name(first.waiting)];
    for link in cycle {
        names.push(workflow.step_name(link.need.step));
    }

    let message = format!(
        "these steps wait for each other in a cycle: {}",
        json::shorten(&names.join(" → "), MAX_CYCLE_CHARS)
    );
    let mut error = Diagnostic::error(Code::Cycle, message, &first.need.span);
    for link in cycle.iter().skip(1).take(MAX_RELATED_LINKS) {
        let waiting = workflow.step_name(link.waiting);
        let needed = workflow.step_name(link.need.step);
        let role = format!("`{waiting}` waits for `{needed}` here");
        error = error.related(&link.need.span, role);
    }
    error
}
