//! End-to-end tests, which run the binary in scratch projects. Start with the module `support`.
#![cfg(test)]

mod assertions;
mod check;
#[cfg(feature = "cluster")]
mod cluster;
mod conformance;
mod diagnostics;
mod durability;
mod effects;
mod examples;
mod file_actions;
mod files;
mod gateways;
mod input;
mod instructions;
mod limits;
mod logging;
mod promises;
#[cfg(feature = "embedded")]
mod real_model;
mod releases;
mod repairs;
mod runs;
mod scripts;
mod services;
mod serving;
mod steps;
mod store;
mod support;
mod tracing;
mod versions;
mod workflows;
