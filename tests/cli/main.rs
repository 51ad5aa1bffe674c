//! End-to-end tests, which run the binary in scratch projects. Start with the module `support`.
#![cfg(test)]

mod assertions;
mod check;
#[cfg(feature = "cluster")]
mod cluster;
mod conformance;
mod corrections;
mod diagnostics;
mod documents;
mod durability;
mod effects;
mod examples;
mod examples_served;
mod file_actions;
mod files;
mod files_history;
mod files_input;
mod files_server;
mod files_support;
mod filters;
mod follow_ups;
mod gateways;
mod input;
mod instructions;
mod limits;
mod logging;
mod mishaps;
mod model_rollouts;
mod monitors;
mod promises;
#[cfg(feature = "embedded")]
mod real_model;
mod releases;
mod repairs;
mod reports;
mod reviews;
mod runs;
mod scripts;
mod services;
mod serving;
mod steps;
mod store;
mod support;
mod tables;
mod tables_evals;
mod tables_output;
mod tool_files;
mod tracing;
mod triggers;
mod versions;
mod waits;
mod waking;
mod webhooks;
mod workflow_tests;
mod workflows;
