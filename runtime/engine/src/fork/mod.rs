//! Decides what a fork takes over from its parent.
//!
//! A fork from a step keeps whole top-level steps. A *repair*, which runs failed items again, keeps
//! work at every level, and is in `repair`.

mod parent;
mod repair;

use std::collections::HashSet;

use stipule_plan::Plan;

use self::parent::Parent;
use crate::event::{Event, Fact};
use crate::ledger::LoopItem;
use crate::machine::gates;
use crate::{Path, RunState, SentWrite};

/// The results that a fork takes over.
#[derive(Default)]
pub struct Inheritance {
    /// The facts that follow the fork's header.
    pub(crate) facts: Vec<(Path, Fact)>,
    /// The work that is kept with all of its parts.
    paths: HashSet<Path>,
    /// The items that are kept, wherever they stand in their lists.
    items: HashSet<LoopItem>,
}

impl Inheritance {
    /// Keeps these top-level steps of the run that has this `state` and these `events`.
    pub fn of_steps(plan: &Plan, state: &RunState, events: &[Event], steps: &[&str]) -> Self {
        let parent = Parent::new(state, events);
        let mut inheritance = Self::default();

        // The fork can be repaired in its turn only if it knows the parts of what it keeps.
        let is_repairable = parent.has_failed_items(&Path::root());
        if is_repairable {
            let names: HashSet<&str> = steps.iter().copied().collect();
            let mut parts = Vec::new();
            for (path, task) in state.tasks() {
                let top_step = path.top_step();
                if task.status.has_ended() && names.contains(top_step) && path.as_str() != top_step
                {
                    parts.push((path, task));
                }
            }
            parts.sort_by_key(|(path, _)| *path);

            for (path, task) in parts {
                let details = parent.full_details(path);
                let fact = parent::kept(task, task.refused_inside.clone(), details);
                inheritance.facts.push((path.clone(), fact));
            }
        }

        for &name in steps {
            let path = Path::root().step(name);
            if let Some(task) = state.task(&path)
                && let Some(step) = plan.steps.get(name)
            {
                let details = if is_repairable {
                    parent.full_details(&path)
                } else {
                    parent.details(&path)
                };
                let refused = gates::refused_inside(state, step, &path);
                inheritance.keep(path, parent::kept(task, refused, details));
            }
        }
        inheritance
    }

    /// Keeps all that has succeeded and does not follow a failed item. Returns `None` if no item
    /// has failed.
    pub fn without_failed_items(plan: &Plan, state: &RunState, events: &[Event]) -> Option<Self> {
        let parent = Parent::new(state, events);
        if !parent.has_failed_items(&Path::root()) {
            return None;
        }
        Some(repair::inheritance(plan, &parent))
    }

    /// Returns whether a write is a part of work that the fork keeps.
    pub fn includes_write(&self, write: &SentWrite) -> bool {
        self.includes(&write.step) || write.items.iter().any(|item| self.items.contains(item))
    }

    /// Returns whether the work at `path` is kept, by itself or as a part of other work.
    pub(crate) fn includes(&self, path: &Path) -> bool {
        path.ancestors().any(|work| self.paths.contains(&work))
    }

    fn keep(&mut self, path: Path, fact: Fact) {
        self.paths.insert(path.clone());
        self.facts.push((path, fact));
    }
}
