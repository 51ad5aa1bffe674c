//! The HTTP API. `router` lists the routes, and each other file has the handlers of one resource.

mod events;
mod inbox;
mod openapi;
mod project;
mod request;
mod responses;
mod rollouts;
pub(crate) mod router;
mod runs;

/// The path of the health check, which needs no token.
const HEALTH_PATH: &str = "/healthz";
