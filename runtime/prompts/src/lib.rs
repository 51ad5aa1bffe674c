//! Composes prompts from the files that people share between agents: SKILL.md folders, language
//! skills, specialization templates and @skills.
//!
//! The same files always give the same text. This crate asks no model, and knows nothing of
//! workflows or runs.

#![warn(missing_docs)]

pub mod atskills;
mod error;
pub mod language;
pub mod message;
mod paths;
pub mod skills;
pub mod specialization;
mod text;

use stipule_source::frontmatter;

pub use self::error::{Error, Notice, Notify, Result};
pub use self::text::estimate_tokens;
