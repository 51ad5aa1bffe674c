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
pub mod correction;
mod difference;
mod files;
pub mod judge;
mod junit;
mod metrics;
mod models;
mod monitors;
mod report;
mod suite;
mod trial;

pub use append::{append_case, append_cases};
pub use capture::capture_case;
pub use case::{Case, StepValues};
pub use comparison::{CaseChange, Comparison};
pub use difference::{Difference, differences};
pub use junit::escape as escape_xml;
pub use metrics::{Metric, Threshold};
pub use models::ByModel;
pub use monitors::{WrittenMonitor, WrittenRule, monitor_entries};
pub use report::{CaseResult, EvalReport};
pub use suite::Suite;
pub use trial::Trial;
