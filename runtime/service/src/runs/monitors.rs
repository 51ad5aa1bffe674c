//! Giving each new run the monitors of its skills.

use std::sync::{Arc, Mutex, PoisonError};

use stipule_engine::monitor::Monitor;
use stipule_plan::Plan;
use stipule_workspace::{PlanMonitors, Workspace};

/// The monitors of one runner, as they were on disk when its workflow was checked.
pub(super) struct RunMonitors {
    written: PlanMonitors,
    /// A rollout can bring other versions, against which the monitors are checked again.
    last_bound: Mutex<Option<BoundMonitors>>,
}

struct BoundMonitors {
    plan: Arc<Plan>,
    monitors: Vec<Arc<Monitor>>,
}

impl RunMonitors {
    /// Reads the monitors of the skills that a plan runs. It may block.
    pub(super) fn load(workspace: &Workspace, plan: &Plan) -> Self {
        Self {
            written: PlanMonitors::load(workspace, plan),
            last_bound: Mutex::default(),
        }
    }

    /// Returns the monitors for the header of a run of `plan`.
    pub(super) fn for_run(&self, plan: &Arc<Plan>) -> Vec<Arc<Monitor>> {
        if self.written.is_empty() {
            return Vec::new();
        }

        let mut last_bound = self
            .last_bound
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if let Some(bound) = &*last_bound
            && Arc::ptr_eq(&bound.plan, plan)
        {
            return bound.monitors.clone();
        }

        let monitors = self.written.bind(plan);
        *last_bound = Some(BoundMonitors {
            plan: Arc::clone(plan),
            monitors: monitors.clone(),
        });
        monitors
    }
}
