//! The order of a workflow's steps.

use std::collections::{BTreeSet, HashMap, VecDeque};

use petgraph::algo::kosaraju_scc;
use petgraph::graph::{DiGraph, NodeIndex};
use stipule_contracts::{Code, Diagnostic, Report, Span};

use crate::Workflow;
use crate::expression::Expression;
use crate::workflow::Task;

/// Steps are numbered as they are written.
pub(super) struct Dependencies {
    /// For each step, those that it waits for, each with the first place that says so.
    needs: Vec<Vec<(usize, Span)>>,
    /// For each step, those whose results it reads.
    reads: Vec<BTreeSet<usize>>,
    /// Every step after those that it needs, cycles aside.
    pub order: Vec<usize>,
}

impl Dependencies {
    /// Reports unknown steps and cycles.
    pub(super) fn of(workflow: &Workflow, report: &Report) -> Self {
        let find = |name: &str, span: Span| {
            let unknown = || {
                Diagnostic::error(
                    Code::UnknownStep,
                    format!("there is no step `{name}`"),
                    &span,
                )
                .suggest(name, workflow.steps.keys())
            };
            Some((
                report.keep(workflow.steps.get_index_of(name).ok_or_else(unknown))?,
                span,
            ))
        };
        let read_by = |expression: &Expression| -> Vec<_> {
            expression
                .step_reads()
                .into_iter()
                .filter_map(|(name, _, span)| find(name, span))
                .collect()
        };
        workflow
            .output
            .iter()
            .flat_map(|output| output.expressions())
            .for_each(|expression| _ = read_by(expression));
        let mut graph = Self {
            needs: Vec::new(),
            reads: Vec::new(),
            order: Vec::new(),
        };
        for step in workflow.steps.values() {
            let mut needs: Vec<_> = step.expressions().into_iter().flat_map(read_by).collect();
            graph
                .reads
                .push(needs.iter().map(|(index, _)| *index).collect());
            needs.extend(
                step.needs
                    .iter()
                    .filter_map(|(name, span)| find(name, span.clone())),
            );
            needs.sort_by_key(|(index, _)| *index);
            needs.dedup_by_key(|(index, _)| *index);
            graph.needs.push(needs);
        }
        for group in graph.components() {
            if let Some(cycle) = graph.cycle(&group, workflow) {
                report.add(cycle);
            }
            graph.order.extend(group);
        }
        graph
    }

    pub(super) fn needs(&self, step: usize) -> impl Iterator<Item = usize> {
        self.needs[step].iter().map(|(index, _)| *index)
    }

    pub(super) fn dependents(&self) -> Vec<Vec<usize>> {
        let mut dependents = vec![Vec::new(); self.needs.len()];
        (0..self.needs.len()).for_each(|step| {
            self.needs(step)
                .for_each(|need| dependents[need].push(step))
        });
        dependents
    }

    /// For each step that makes a decision, the nearest such steps whose results reach it.
    pub(super) fn upstream(&self, workflow: &Workflow) -> Vec<Vec<usize>> {
        let only_computes = |step: usize| matches!(workflow.steps[step].task, Some(Task::Value));
        let nearest = |step: usize| {
            let (mut seen, mut pending) = (
                BTreeSet::new(),
                Vec::from_iter(self.reads[step].iter().copied()),
            );
            while let Some(read) = pending.pop() {
                if seen.insert(read) && only_computes(read) {
                    pending.extend(&self.reads[read]);
                }
            }
            seen.into_iter()
                .filter(|&read| !only_computes(read))
                .collect()
        };
        (0..self.reads.len())
            .map(|step| {
                if only_computes(step) {
                    Vec::new()
                } else {
                    nearest(step)
                }
            })
            .collect()
    }

    /// Groups of steps that need each other, those needed first.
    fn components(&self) -> Vec<BTreeSet<usize>> {
        let mut graph = DiGraph::<(), (), usize>::default();
        self.needs.iter().for_each(|_| _ = graph.add_node(()));
        (0..self.needs.len())
            .for_each(|step| graph.extend_with_edges(self.needs(step).map(|need| (step, need))));
        kosaraju_scc(&graph)
            .into_iter()
            .map(|group| group.into_iter().map(NodeIndex::index).collect())
            .collect()
    }

    /// The shortest cycle through the group's first step.
    fn cycle(&self, group: &BTreeSet<usize>, workflow: &Workflow) -> Option<Diagnostic> {
        let first = *group.first()?;
        let (mut needed_by, mut queue) = (HashMap::new(), VecDeque::from([first]));
        while let Some(step) = queue.pop_front() {
            for (need, span) in self.needs[step]
                .iter()
                .filter(|(need, _)| group.contains(need))
            {
                needed_by
                    .entry(*need)
                    .or_insert_with(|| (queue.push_back(*need), (step, span)).1);
            }
        }
        let mut links = vec![*needed_by.get(&first)?];
        while let Some(&(step, _)) = links.last().filter(|(step, _)| *step != first) {
            links.push(needed_by[&step]);
        }
        links.reverse();
        let name = |step: usize| {
            workflow
                .steps
                .get_index(step)
                .map_or("", |(name, _)| name.as_str())
        };
        let way: Vec<_> = links
            .iter()
            .map(|(step, _)| name(*step))
            .chain([name(first)])
            .collect();
        let message = format!(
            "these steps wait for each other in a cycle: {}",
            stipule_contracts::json::shorten(&way.join(" → "), 300)
        );
        let others = links.iter().zip(way.windows(2)).skip(1).take(4);
        Some(others.fold(
            Diagnostic::error(Code::Cycle, message, links[0].1),
            |error, ((_, span), pair)| {
                error.related(span, format!("`{}` waits for `{}` here", pair[0], pair[1]))
            },
        ))
    }
}
