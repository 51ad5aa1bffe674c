//! The checker, which turns a workflow into a plan or reports every reason why it cannot.
//!
//! `checker` goes through the steps of one workflow in the order that `dependencies` finds. For
//! each step, `actions` checks what it does, and `edge` proves that its input fits. `flow` then
//! looks at the finished plan as a whole.

mod actions;
mod approvals;
mod assertions;
mod bind;
mod checker;
mod children;
mod context;
mod corrections;
mod dependencies;
mod edge;
mod endings;
mod file_inputs;
mod flow;
mod guidance;
mod models;
mod resolver;
mod route;
mod single_skill;
mod sites;
mod skills;
mod trigger;
mod waits;

use std::sync::Arc;

use stipule_source::Report;

pub use self::bind::Restored;
use self::context::{Context, Mode};
use self::resolver::Resolver;
pub use self::single_skill::Placement;
pub use self::sites::StepSite;
use crate::{Library, Plan, Settings, Workflow};

/// Reads a workflow with `read` and checks it. There is a plan only if neither reported an error.
pub fn check(
    read: impl FnOnce() -> Option<Workflow>,
    library: &dyn Library,
    settings: &Settings,
    report: &Report,
) -> Option<Arc<Plan>> {
    report.if_clean(|| {
        let workflow = Arc::new(read()?);
        let context = Context::new(Resolver::Library(library), settings, report, Mode::Prove);
        checker::plan_root(&context, &workflow).map(Arc::new)
    })
}
