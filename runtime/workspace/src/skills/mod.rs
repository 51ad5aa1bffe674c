//! A project's skills: those on disk, those that are published, and the choice between them.

pub(crate) mod catalog;
pub(crate) mod git;
pub(crate) mod listing;
mod models;
pub(crate) mod paths;
pub(crate) mod reference;
pub(crate) mod registry;
pub(crate) mod resolver;
pub(crate) mod skill_files;
