//! Trying a skill outside any workflow: on its eval cases, or on past decisions.

pub(crate) mod case_files;
pub(crate) mod cases;
pub(crate) mod harness;
pub(crate) mod new_cases;
pub(crate) mod replay;
