//! The HTTP API. `router` lists the routes, and each other file has the handlers of one resource.

pub(crate) mod body_limit;
mod events;
mod feedback;
mod files;
mod inbox;
mod openapi;
mod project;
mod reports;
pub(crate) mod request;
mod responses;
mod rollouts;
pub(crate) mod router;
mod runs;
mod send_event;
mod triggers;

/// The path of the health check, which needs no token.
const HEALTH_PATH: &str = "/healthz";

// The requests to these paths can have files.
const FILES_PATH: &str = "/api/files";
const RUNS_PATH: &str = "/api/runs";
const RESOLVE_PATH: &str = "/api/runs/{id}/resolve";
pub(crate) const MCP_PATH: &str = "/mcp";
