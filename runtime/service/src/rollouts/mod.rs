//! Rolling out a version or a model of a skill, steering the rollout by hand, and showing how it
//! stands.

mod candidate;
pub(crate) mod commands;
mod preconditions;
pub(crate) mod status;
pub(crate) mod supersede;
mod update;
mod usage;
