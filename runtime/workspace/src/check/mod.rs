//! Checking a project: as it is, and as it would be after a change to its skills.

mod allowed_tools;
pub(crate) mod chat;
pub(crate) mod checker;
mod counterparts;
pub(crate) mod impact;
mod paths;
pub(crate) mod rollbacks;
mod triggers;
pub(crate) mod unmatched;
