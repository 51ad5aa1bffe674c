//! This crate has the capabilities that reach the world: HTTP, commands, files, MCP and skills'
//! scripts.
//!
//! An adapter makes one call and says what it knows of the outcome. It knows nothing of policy. It
//! sends a request again only if the server has turned it away and has said what would help: a new
//! token, a new session or a wait.

#![warn(missing_docs)]

mod auth;
mod command;
mod environment;
mod file_values;
mod files;
mod http;
mod mcp;
mod options;
mod outcome;
mod program;
mod quote;
mod scripts;
mod skill_scripts;
mod text;
mod transport;
mod wait_budget;

pub use auth::{Auth, OAuthClient};
pub use command::CommandCapability;
pub use environment::BindingEnvironment;
pub use file_values::{file_arguments, file_schema, is_file_schema};
pub use files::{FileAction, FileGuard, FilesBinding, FilesCapability, ReadOnlyPaths};
pub use http::{CursorPlace, HttpBinding, HttpCapability, Pagination, check_map_body};
pub use mcp::{McpCapability, McpServer, McpTransport, with_attachments_declared};
pub use options::{CallOptions, OutputFormat};
pub use outcome::HarmlessFailures;
pub use program::Program;
pub use skill_scripts::{ScriptFolders, ScriptsBinding, ScriptsCapability};
pub use text::Charset;
