//! Workflows, their expressions, and the checker that turns one into a [`Plan`].
//!
//! This crate runs nothing, and knows no provider and no store.

mod check;
pub mod expression;
mod outline;
mod plan;
pub mod policy;
mod prepared;
mod workflow;

pub use check::{Library, ModelOptions, ModelProfile, Settings, check, feature};
pub use outline::{GrantOutline, Outline, SkillOutline, StepOutline};
pub use plan::{Action, Arm, ModelId, Plan, Resolved, Route, SkillCall, Step, Uses};
pub use prepared::{Briefing, ContextCall, ContextSource, Prepared};
pub use workflow::{Budget, ForEach, OnError, Options, Repeat, Retry, Scope, Workflow};
