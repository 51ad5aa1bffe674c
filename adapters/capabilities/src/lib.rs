//! This crate has the capabilities that reach the world: HTTP, commands, files and MCP.
//!
//! An adapter makes one call and says what it knows of the outcome. It knows nothing of policy. It
//! sends a request again only if the server has turned it away and has said what would help: a new
//! token, a new session or a wait.

#![warn(missing_docs)]

mod auth;
mod command;
mod environment;
mod files;
mod http;
mod mcp;
mod options;
mod outcome;
mod program;
mod quote;
mod scripts;
mod text;
mod transport;
mod wait_budget;

pub use auth::{Auth, OAuthClient};
pub use command::Command;
pub use environment::Environment;
pub use files::{FileAction, Files, Guard, GuardedFiles, ReadOnly};
pub use http::{CursorPlace, Http, HttpRequest, Paging, check_map_body};
pub use mcp::{Mcp, McpServer, McpTransport, declaring_attachments};
pub use options::{CallOptions, OutputFormat};
pub use outcome::HarmlessFailures;
pub use program::Program;
pub use text::Charset;
