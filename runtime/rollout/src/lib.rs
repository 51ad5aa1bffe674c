//! Rolling a skill's version out on evidence: who gets it, what counts as a sample, and when it
//! goes on or back.
//!
//! It has no clock, no randomness and no I/O. A [`Rollout`] is stored whole, so its types are a
//! stored format.

mod conditions;
mod evidence;
mod guard;
mod lifecycle;
mod sample;
mod stage;
mod standing;
mod tally;

pub use conditions::{Conditions, rollback_of};
pub use lifecycle::{Change, Rollout, RolloutCommand, RolloutRouting, State, Terms};
pub use sample::{Assignment, Measure, Observed, Phase, Sample, Side};
pub use stage::Stage;
pub use standing::{AffectedWorkflow, GuardStanding, RolloutStatus, Samples, Verdict};
pub use tally::Tally;
