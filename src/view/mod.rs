//! Renders results, errors and progress for a person at a terminal.
//!
//! Most modules are pure functions from a result to its text. [`Output`] writes that text, and
//! [`ProgressDisplay`] draws progress. The text may hold ANSI styles, which are stripped on the way
//! out if the stream is not a terminal.

pub(crate) mod doctor;
pub(crate) mod eval;
pub(crate) mod events;
pub(crate) mod files;
pub(crate) mod firings;
pub(crate) mod github;
mod graph;
mod layout;
mod live;
pub(crate) mod log;
pub(crate) mod manager;
pub(crate) mod new_cases;
pub(crate) mod notices;
mod output;
pub(crate) mod plan;
pub(crate) mod report;
mod review;
pub(crate) mod rollout;
pub(crate) mod run;
pub(crate) mod skill;
mod style;
pub(crate) mod test;
mod text;
pub(crate) mod trace;
pub(crate) mod triggers;
mod units;
pub(crate) mod versions;
pub(crate) mod waits;
pub(crate) mod why;
pub(crate) mod workflows;

pub(crate) use self::live::ProgressDisplay;
pub(crate) use self::output::Output;
pub(crate) use self::style::dimmed;
pub(crate) use self::text::{brief_text, escape_controls, shell_quote};
pub(crate) use self::units::{calls_and_tokens, counted, diagnostic_counts, duration};
