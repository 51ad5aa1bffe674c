//! Decides who gets a new version or model of a skill, and when its rollout advances or is rolled
//! back.
//!
//! A [`Rollout`] compares a *candidate*, which is a version, a model or both, with what is *stable*.
//! It goes through [`Stage`]s that give the candidate a growing share of the traffic. Decisions
//! become [`Sample`]s, and each sample feeds *guards*: sequential tests of failures, cost, latency
//! and the user's own metrics. A guard's alarm rolls the candidate back.
//!
//! This crate has no clock, no randomness and no I/O. A [`Rollout`] is stored whole as JSON, so the
//! serialized names of its types are a stored format.
#![warn(missing_docs)]

mod assignment;
mod conditions;
mod config;
mod evidence;
mod guard;
mod head_start;
mod lifecycle;
mod model;
mod names;
mod routing;
mod sample;
mod scoring;
mod side;
mod spending;
mod stage;
mod state;
mod status;
mod stored_sample;
mod tally;
mod wealth;

pub use assignment::Assignment;
pub use conditions::Conditions;
pub use config::RolloutConfig;
pub use lifecycle::{HistoryEntry, Rollout, RolloutCommand};
pub use model::{ModelChange, ModelRef};
pub use routing::{RolloutRouting, model_rollback_of, rollback_of};
pub use sample::{Measurement, Observed, Sample};
pub use scoring::CountedScores;
pub use side::Side;
pub use stage::{Phase, Stage};
pub use state::RolloutState;
pub use status::{
    AffectedWorkflow, GuardStatus, GuardVerdict, MonitorErrors, RolloutStatus, Samples, Saving,
    Savings,
};
pub use stored_sample::{Scores, StoredSample};
pub use tally::Tally;
