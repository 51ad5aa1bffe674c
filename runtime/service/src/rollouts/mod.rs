//! Rolling a version of a skill out, steering the rollout by hand, and showing how it stands.

pub(crate) mod commands;
mod preconditions;
pub(crate) mod status;
mod update;
