//! What a skill is held to, and how its decisions measure up.
//!
//! It is handed decisions, and asks no model itself.

mod adding;
mod case;
mod comparison;
mod difference;
pub mod judge;
mod junit;
mod metrics;
mod report;
mod trial;

pub use adding::{append, case_of};
pub use case::{Case, Suite};
pub use comparison::{CaseChange, Comparison};
pub use difference::{Difference, differences};
pub use metrics::{Metric, Threshold};
pub use report::{CaseResult, EvalReport};
pub use trial::Trial;
