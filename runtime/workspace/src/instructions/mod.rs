//! Instruction skills: SKILL.md files, @skills, language skills and specialization.

pub(crate) mod built_in;
pub(crate) mod compose;
pub(crate) mod guidance;
pub(crate) mod preview;
pub(crate) mod skill_access;
mod skill_search;
mod skill_tool;
pub(crate) mod turn;

use std::sync::Arc;

/// Asks a person which skill suits an entry of a tech stack that no profile detects.
///
/// A blank answer skips the entry, and no answer leaves it unmatched.
pub type Adviser = Arc<dyn Fn(&str) -> Option<String> + Send + Sync>;
