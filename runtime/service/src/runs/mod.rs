//! Starting runs, and carrying stored ones on.
//!
//! A [`Runner`](runner::Runner) starts runs of one workflow, and [`Runs`](control::Runs) resumes,
//! cancels and forks stored ones. Both leave it to a [`Scheduler`](scheduler::Scheduler) whether
//! this process or a Temporal worker drives a run.

pub(crate) mod accepted;
pub(crate) mod batch;
pub(crate) mod control;
pub(crate) mod drivers;
mod family;
pub(crate) mod forks;
pub(crate) mod recovery;
mod refresh;
pub(crate) mod retry;
pub(crate) mod runner;
pub(crate) mod scheduler;
pub(crate) mod watcher;
