//! End-to-end tests through the binary.
#![cfg(test)]

mod diagnostics;
mod durability;
mod files;
mod input;
#[cfg(feature = "embedded")]
mod real_model;
mod running;
mod support;
