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

pub use check::{Library, ModelOptions, Settings, check};
pub use outline::{Outline, SkillOutline, StepOutline};
pub use plan::{Action, Arm, ModelId, Plan, Resolved, SkillCall, Step};
pub use prepared::{Briefing, ContextSource, Prepared};
pub use workflow::{ForEach, OnError, Workflow};
