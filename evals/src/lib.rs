//! Reads a skill's eval cases, and measures its decisions against them.
//!
//! A [`Suite`] holds the cases. Each decision on a case is graded as a [`Trial`], and the trials
//! are summed up in an [`EvalReport`]. This crate is handed the decisions, and asks no model
//! itself.

#![warn(missing_docs)]

mod append;
mod capture;
mod case;
mod comparison;
mod difference;
pub mod judge;
mod junit;
mod metrics;
mod report;
mod suite;
mod trial;

pub use append::append_case;
pub use capture::capture_case;
pub use case::{Case, StepValues};
pub use comparison::{CaseChange, Comparison};
pub use difference::{Difference, differences};
pub use metrics::{Metric, Threshold};
pub use report::{CaseResult, EvalReport};
pub use suite::Suite;
pub use trial::Trial;
