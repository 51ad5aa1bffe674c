//! Checking a project: as it is, and as it would be after a change to its skills.

pub(crate) mod checker;
pub(crate) mod impact;
mod paths;
pub(crate) mod rollbacks;
mod unmatched;
