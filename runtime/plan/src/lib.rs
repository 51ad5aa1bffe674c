//! Workflows, their expressions, and the checker that turns a workflow into a [`Plan`].
//!
//! A plan is a [`Graph`], which a run is pinned to, together with [`Bindings`], which can change.
//! [`check()`] reads a workflow and makes its first plan. [`Graph::bind`] and
//! [`Graph::bind_for_resume`] make later ones.
//!
//! This crate runs nothing, and knows no provider and no store.

#![warn(missing_docs)]

mod bindings;
mod briefing;
pub mod built_in;
mod check;
pub mod expression;
mod graph;
mod keys;
mod known;
mod library;
mod model_routing;
mod outline;
mod plan;
pub mod policy;
mod prepared;
mod prompt_parts;
mod rehearsal;
mod resolved;
mod settings;
mod skill_call;
mod test_assertion;
mod trigger;
mod workflow;

pub use bindings::{Bindings, PinnedSkills, StoredSkill};
pub use briefing::Briefing;
pub use check::{Placement, Restored, StepSite, check};
pub use graph::{Graph, StoredWorkflows};
pub use keys::{key_text, validate_event_name};
pub use known::{KnownFields, KnownValues};
pub use library::{Library, Prompt};
pub use model_routing::{Exemption, ModelRouting, ModelTrial, PromotedModel};
pub use outline::{ConcurrencyOutline, GrantOutline, Outline, SkillOutline, StepOutline};
pub use plan::{Action, Gate, Plan, Route, Step, Uses};
pub use prepared::{ContextCall, FOLDER_PLACEHOLDERS, Prepared};
pub use prompt_parts::{GuidanceSizes, PartKind, PromptPart};
pub use resolved::{Arm, Resolved, VersionChoice};
pub use settings::{ModelOptions, ModelProfile, Settings, normalize_feature};
pub use skill_call::{Guidance, MentionedSkill, ModelId, SkillCall};
pub use trigger::{MappedFiring, TriggerMapping};
pub use workflow::{
    Assertion, Budget, ChatOptions, Concurrency, ConcurrencyGroup, Editable, EventWait, ForEach,
    OnError, Options, Repeat, Retry, Review, Scope, Sleep, WhenBusy, Workflow,
};
