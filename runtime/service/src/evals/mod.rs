//! Trying a skill outside any workflow: on its eval cases, or on past decisions.

mod case_files;
pub(crate) mod cases;
pub(crate) mod harness;
pub(crate) mod replay;
