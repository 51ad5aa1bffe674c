//! Looking at stored runs and their decisions.
//!
//! Nothing here fails for a mistake in a workflow, a skill or `stipule.yaml`, unless the mistake
//! makes it uncertain which store the project uses.

pub(crate) mod approvers;
pub(crate) mod condition;
pub(crate) mod decision_filter;
pub(crate) mod decision_reader;
pub(crate) mod decisions;
pub(crate) mod export;
pub(crate) mod moment;
pub(crate) mod old_runs;
pub(crate) mod runs;
pub(crate) mod selector;
pub(crate) mod writes;

/// How many runs are fetched from the store at once.
const PAGE_SIZE: u32 = 512;
