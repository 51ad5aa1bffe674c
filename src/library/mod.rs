//! The library's front door. Each method is one call of a service.

pub(crate) mod project;
pub(crate) mod runner;
