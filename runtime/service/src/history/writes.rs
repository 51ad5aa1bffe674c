//! Finding the writes that came of a decision.

use std::collections::HashMap;

use indexmap::{IndexMap, IndexSet};
use schemars::JsonSchema;
use serde::Serialize;
use stipule_engine::record::Decision;

/// The writes that one step has made with one capability.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Writes {
    /// The step that made them.
    pub step: String,
    /// The capability that it called.
    pub capability: String,
    /// How many calls may have been applied.
    pub count: usize,
}

/// Says which top-level steps of a run read which, and what each has written. The items of a loop
/// are not told apart.
pub(super) struct WriteGraph<'a> {
    /// The steps that read each step directly.
    readers: HashMap<&'a str, IndexSet<&'a str>>,
    /// How often each step has written with each capability.
    counts: HashMap<&'a str, IndexMap<&'a str, usize>>,
    /// The writes downstream of each step that has been asked about.
    downstream_cache: HashMap<&'a str, Vec<Writes>>,
}

impl<'a> WriteGraph<'a> {
    pub(super) fn new(decisions: &'a [Decision]) -> Self {
        let mut graph = Self {
            readers: HashMap::new(),
            counts: HashMap::new(),
            downstream_cache: HashMap::new(),
        };
        for decision in decisions {
            let step = decision.step.top_step();
            for upstream in &decision.upstream {
                graph
                    .readers
                    .entry(upstream.top_step())
                    .or_default()
                    .insert(step);
            }
            for call in &decision.calls {
                if call.may_have_written() {
                    let counts = graph.counts.entry(step).or_default();
                    *counts.entry(&call.capability).or_default() += 1;
                }
            }
        }
        graph
    }

    /// Returns a decision's own writes, and those of the steps that it fed, however indirectly.
    pub(super) fn writes_of(&mut self, decision: &'a Decision) -> Vec<Writes> {
        let step = decision.step.top_step();
        if !self.downstream_cache.contains_key(step) {
            self.downstream_cache
                .insert(step, self.downstream_writes(step));
        }
        let downstream = &self.downstream_cache[step];

        // Inside a child workflow, a step can feed its own top-level step. Its writes are then
        // counted already.
        let mut writes = Vec::new();
        if !downstream.iter().any(|later| later.step == step) {
            for call in &decision.calls {
                if call.may_have_written() {
                    writes.push(Writes {
                        step: decision.step.to_string(),
                        capability: call.capability.clone(),
                        count: 1,
                    });
                }
            }
        }
        writes.extend_from_slice(downstream);
        writes
    }

    fn downstream_writes(&self, step: &str) -> Vec<Writes> {
        let mut writes = Vec::new();
        if self.counts.is_empty() {
            return writes;
        }

        for later in self.downstream_steps(step) {
            let Some(counts) = self.counts.get(later) else {
                continue;
            };
            for (&capability, &count) in counts {
                writes.push(Writes {
                    step: later.to_owned(),
                    capability: capability.to_owned(),
                    count,
                });
            }
        }
        writes
    }

    /// Returns the steps that read `step`, directly or not, in breadth-first order.
    fn downstream_steps(&self, step: &str) -> IndexSet<&'a str> {
        let mut steps = self.readers.get(step).cloned().unwrap_or_default();
        let mut next = 0;
        while let Some(&current) = steps.get_index(next) {
            if let Some(readers) = self.readers.get(current) {
                steps.extend(readers);
            }
            next += 1;
        }
        steps
    }
}
