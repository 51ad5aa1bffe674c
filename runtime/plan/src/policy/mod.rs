//! Capabilities as contracts, and the rules that grant them.

mod approval;
mod contract;
mod grant;
mod paths;
mod pattern;
mod rule;

pub use self::approval::{Approval, Principal};
pub(crate) use self::contract::lint_schema;
pub use self::contract::{Contract, Label};
pub use self::grant::{Grant, PolicyRequest, Port, Ruling};
pub use self::paths::PathPolicy;
pub use self::pattern::{Pattern, matches};
pub use self::rule::{Policy, Rule};
