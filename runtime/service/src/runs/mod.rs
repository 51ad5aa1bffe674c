//! Starting runs, and carrying stored ones on.
//!
//! A [`Runner`](runner::Runner) starts runs of one workflow. [`Runs`](control::Runs) resumes and
//! cancels stored runs, and [`Forks`](forks::Forks) forks them. All leave it to a
//! [`Scheduler`](scheduler::Scheduler) whether this process or a Temporal worker drives a run.
//!
//! A run's *family* is the run that was started first, and all forks of it and of its forks. The
//! other members are its *relatives*.

pub(crate) mod accepted;
pub(crate) mod batch;
pub(crate) mod claim_backoff;
pub(crate) mod control;
pub(crate) mod drivers;
pub(crate) mod follow_ups;
pub(crate) mod follower;
pub(crate) mod forks;
mod legacy_forks;
mod monitors;
pub(crate) mod recovery;
mod refresh;
pub(crate) mod runner;
pub(crate) mod scheduler;
mod turns;
pub(crate) mod waiter;
