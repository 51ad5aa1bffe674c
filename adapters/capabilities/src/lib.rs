//! Ways to the world: HTTP, commands, files and MCP.
//!
//! An adapter makes one call and says what it knows of the outcome. It knows nothing of policy, and never retries.

mod agent;
mod command;
mod environment;
mod files;
mod http;
mod mcp;
mod outcome;
mod process;
mod scripts;

pub use agent::Agent;
pub use command::Command;
pub use environment::Environment;
pub use files::{FileAction, Files, Guard, GuardedFiles, ReadOnly};
pub use http::{Http, HttpRequest};
pub use mcp::{Mcp, McpServer, McpTransport};
pub use outcome::HarmlessFailures;
pub use process::Program;

/// The most that a call may give back.
const MAX_RESULT_BYTES: usize = 16 << 20;

fn flooded() -> stipule_engine::capability::CallError {
    stipule_engine::capability::CallError::Unknown(format!("its result is larger than {} MiB", MAX_RESULT_BYTES >> 20))
}
