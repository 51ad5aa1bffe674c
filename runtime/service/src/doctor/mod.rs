//! Finding out whether all that a project depends on is there.

pub(crate) mod checks;
mod live;
pub(crate) mod report;
mod webhooks;
