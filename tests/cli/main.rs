//! End-to-end tests through the binary.
#![cfg(test)]

#[cfg(feature = "cluster")]
mod cluster;
mod conformance;
mod diagnostics;
mod durability;
mod effects;
mod examples;
mod files;
mod gateways;
mod input;
mod instructions;
mod limits;
mod promises;
mod proving;
#[cfg(feature = "embedded")]
mod real_model;
mod releasing;
mod running;
mod services;
mod serving;
mod steps;
mod store;
mod support;
mod tracing;
mod versions;
