//! Runs a plan durably.
//!
//! The [`Machine`] decides, the [`Store`] commits, and only then does the [`Driver`] act.
//! This crate names no provider and no database.

mod answer;
pub mod capability;
pub mod dispatch;
#[expect(clippy::disallowed_methods, reason = "it tells the machine the time")]
mod driver;
pub mod event;
#[expect(clippy::disallowed_methods, reason = "it tells the machine the time")]
mod executor;
mod failure;
pub mod gateway;
#[expect(clippy::disallowed_methods, reason = "it tells the machine the time")]
mod launch;
mod ledger;
mod machine;
mod path;
mod progress;
pub mod record;
#[expect(clippy::disallowed_methods, reason = "it tells the machine the time")]
pub mod rehearsal;
mod run_id;
mod state;
mod status;
mod stop;
pub mod store;
mod time;
pub mod trace;
mod usage;

pub use capability::Capability;
pub use driver::{
    ActiveRun, Driver, IfFailed, Interruption, PolicySource, Relatives, Started, Takeover,
};
pub use executor::{Binding, Executor, Model, ModelTerms, Price, Rates};
pub use failure::{Failure, FailureKind};
pub use gateway::Gateway;
pub use launch::{PendingRun, RunTemplate};
pub use ledger::{Ledger, SentWrite};
pub use machine::{Allowance, Answered, Effect, Machine, Signal, Transition, Turn};
pub use path::Path;
pub use progress::{Observer, Progress};
pub use run_id::RunId;
pub use state::{Call, HeldCall, Outcome, RunState, Wait, WaitKind};
pub use status::Status;
pub use stipule_rollout as rollout;
pub use stop::Stop;
pub use store::Store;
pub use time::Timestamp;
pub use usage::{Estimate, Usage};

/// Recorded with every decision.
pub const RUNTIME_VERSION: &str = env!("CARGO_PKG_VERSION");
