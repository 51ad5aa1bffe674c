//! End-to-end tests through the binary.
#![cfg(test)]

mod diagnostics;
mod durability;
mod files;
mod input;
mod proving;
#[cfg(feature = "embedded")]
mod real_model;
mod running;
mod support;
mod versions;
