//! Declarative, typed and durable workflows of LLM skills.
//!
//! Every operation of the command line is reached through [`Project`]. A program can also bring its
//! own [`Gateway`] to a model, and its own [`Capability`]:
//!
//! ```no_run
#![doc = include_str!("../examples/library/main.rs")]
//! ```

pub use async_trait::async_trait;
pub use stipule_project::engine::{Capability, Gateway};
pub use stipule_project::*;
pub use stipule_server as server;
