//! Prompts composed from the files that people share between agents: SKILL.md folders, language
//! skills, specialization templates and @skills.
//!
//! The same files always give the same text. This crate asks no model, and knows nothing of
//! workflows or runs.

pub mod atskills;
mod frontmatter;
pub mod language;
pub mod message;
pub mod skills;
pub mod specialization;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// What was asked for is malformed.
    #[error("{0}")]
    Refused(String),
    /// It is well formed, but could not be done.
    #[error("{0}")]
    Failed(String),
}

impl From<stipule_contracts::Diagnostic> for Error {
    fn from(found: stipule_contracts::Diagnostic) -> Self {
        Self::Refused(format!("{}: {}", found.span, found.summary()))
    }
}

/// What is worth saying, and stops nothing.
#[derive(Clone, Debug)]
pub enum Notice {
    Note(String),
    Warning(String),
}

pub type Tell<'a> = &'a dyn Fn(Notice);

fn one_line(text: &str) -> String {
    text.split(|c: char| c.is_whitespace() || c.is_control())
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join(" ")
}

/// No tokenizer is at hand for every model, so four characters count as one.
pub fn tokens(text: &str) -> usize {
    text.chars().count().div_ceil(4)
}
