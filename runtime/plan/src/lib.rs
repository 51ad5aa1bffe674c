//! Workflows, their expressions, and the checker that turns one into a [`Plan`].
//!
//! This crate runs nothing, and knows no provider and no store.

pub mod built_in;
mod check;
pub mod expression;
mod outline;
mod plan;
pub mod policy;
mod prepared;
mod rehearsal;
mod workflow;

pub use check::{
    Library, ModelOptions, ModelProfile, Prompt, Restored, Settings, SingleSkillPlan, check,
    feature, restore,
};
pub use outline::{GrantOutline, Outline, SkillOutline, StepOutline};
pub use plan::{
    Action, Arm, Gate, Guidance, ModelId, Plan, Resolved, Route, SkillCall, Step, Uses,
};
pub use prepared::{Briefing, ContextCall, Prepared};
pub use workflow::{Budget, ForEach, OnError, Options, Repeat, Retry, Scope, Workflow};
