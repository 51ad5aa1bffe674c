//! What a skill promises: its descriptor, its schemas, its version and its digest.
//!
//! - [`skill`] reads a skill's folder, and compares two versions of a skill.
//! - [`schema`] bundles JSON Schemas, validates values, and fills in defaults.
//! - [`types`] says what a value can be before a run, and whether that fits a schema.
//!
//! This crate knows nothing of workflows, models or runs.
#![warn(missing_docs)]

mod digest;
pub mod features;
pub mod file;
pub mod instant;
mod placeholder;
pub mod schema;
pub mod skill;
pub mod types;

pub use digest::Digest;
pub use placeholder::Placeholder;
pub use schema::Schema;
pub use semver::Version;
pub use skill::{Risk, Skill, SkillId, SkillRef};
