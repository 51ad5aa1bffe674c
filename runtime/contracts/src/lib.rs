//! What a skill promises, and the means to read it from files: descriptors, schemas, versions,
//! digests and diagnostics.
//!
//! This crate knows nothing of workflows, models or runs.

mod diagnostic;
mod digest;
mod files;
pub mod instant;
pub mod json;
mod placeholder;
mod readings;
pub mod schema;
pub mod skill;
mod source;
pub mod suggest;
pub mod types;
pub mod yaml;

pub use diagnostic::{Code, Diagnostic, Report, Severity};
pub use digest::Digest;
pub use files::{FileError, Files, decoded, has_extension, read_text};
pub use placeholder::Placeholder;
pub use readings::FileTimes;
pub use schema::Schema;
pub use semver::Version;
pub use skill::{Risk, Skill, SkillId, SkillRef};
pub use source::{Excerpt, Source, Span};
