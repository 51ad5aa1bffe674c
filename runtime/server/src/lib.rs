//! A project over HTTP and MCP, and its web UI.
//!
//! Each operation is one of a service. This crate adds who may ask for it, and keeps runs going. It
//! prints nothing.
#![warn(missing_docs)]

mod access;
mod api;
mod error;
mod hooks;
mod mcp;
mod metrics;
mod notices;
mod options;
mod run_view;
mod server;
mod state;
mod tasks;
mod trace;
mod triggers;
mod ui;
mod upkeep;

pub use self::mcp::stdio::serve_mcp;
pub use self::options::Options;
pub use self::server::Server;
