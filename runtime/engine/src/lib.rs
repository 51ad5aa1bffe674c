//! Runs a checked workflow durably.
//!
//! ```text
//!         ┌────────────────── signal ◀── Executor ◀── effect ◀──┐
//!         ▼                           (Gateway, Capability)     │
//!      Machine ──▶ events ──▶ Store (durable) ──────────────────┘
//! ```
//!
//! The [`Machine`] decides, the [`Store`] commits, and only then does the [`Executor`] act. A
//! [`Driver`] runs that loop for one run. This crate names no provider and no database: adapters
//! implement [`Gateway`], [`Capability`] and [`Store`].
//!
//! # Where to start reading
//!
//! 1. [`event`] has the facts that a run's log is made of.
//! 2. `state` folds them into a [`RunState`].
//! 3. `machine` decides the next facts and effects. Its `mod.rs` explains how.
//! 4. `executor` performs the effects, and `answer` parses what a model says.
//! 5. `driver` and [`store`] make it all durable.
//! 6. [`record`] derives the documents that users see, and [`rehearsal`] tries a skill without
//!    letting it act.

#![warn(missing_docs)]

mod answer;
pub mod capability;
pub mod dispatch;
#[expect(clippy::disallowed_methods, reason = "it reads the clock")]
mod driver;
pub mod event;
#[expect(clippy::disallowed_methods, reason = "it reads the clock")]
mod executor;
mod failure;
pub mod files;
mod fork;
pub mod gateway;
pub mod guidance;
mod ledger;
mod machine;
pub mod monitor;
mod path;
mod progress;
pub mod record;
#[expect(clippy::disallowed_methods, reason = "it reads the clock")]
pub mod rehearsal;
mod run_id;
mod serialization;
#[expect(clippy::disallowed_methods, reason = "it reads the clock")]
pub mod simulation;
pub mod skill_context;
mod state;
mod status;
mod stop;
pub mod store;
#[expect(clippy::disallowed_methods, reason = "it reads the clock")]
mod template;
mod time;
pub mod trace;
mod usage;

pub use capability::Capability;
pub use driver::{
    ActiveRun, Driver, FollowUpWorker, IfFailed, Interruption, PolicySource, Relatives,
    ShadowError, ShadowOrigin, Started, Takeover,
};
pub use event::{CallOutcome, Estimate, WaitKind};
pub use executor::{Binding, Executor, Model, ModelParams, Price, Rates};
pub use failure::{Failure, FailureKind};
pub use fork::Inheritance;
pub use gateway::Gateway;
pub use ledger::{Ledger, SentWrite};
pub use machine::{Allowance, Effect, Machine, Signal, ToolOffer, Transition, Turn, TurnResult};
pub use path::Path;
pub use progress::{Observer, Progress};
pub use run_id::RunId;
pub use state::{CallRecord, HeldCall, PassedOver, RunState, Wait};
pub use status::Status;
pub use stipule_rollout as rollout;
pub use stop::Stop;
pub use store::Store;
pub use template::{PendingRun, RunTemplate};
pub use time::Timestamp;
pub use usage::Usage;

/// The version of stipule, which is recorded with every decision.
pub const RUNTIME_VERSION: &str = env!("CARGO_PKG_VERSION");
