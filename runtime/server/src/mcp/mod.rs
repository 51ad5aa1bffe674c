//! Offering workflows as MCP tools. No tool answers a wait, so a model cannot approve anything.

mod arguments;
mod call;
pub(crate) mod cancellations;
mod file_arguments;
mod handler;
pub(crate) mod http;
mod lookup;
mod repeats;
mod results;
mod session;
pub(crate) mod stdio;
mod tools;

use std::time::Duration;

/// The name of the tool that looks a run up. No workflow's tool gets this name.
const LOOKUP_TOOL: &str = "stipule_get_run";

/// How long after its end a run that may have written is joined by an identical call. An approval
/// can come hours after the call.
const MAX_JOIN_WINDOW: Duration = Duration::from_secs(24 * 60 * 60);
