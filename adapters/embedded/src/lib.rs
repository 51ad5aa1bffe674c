//! This crate runs a Llama-architecture model in this process, on the CPU. The model can write only
//! what fits the schema.
//!
//! It needs no key and no server. Nothing is fetched or loaded until the first turn.

#![warn(missing_docs)]

mod chat;
mod files;
mod gateway;
mod grammar;
mod hub;
mod llama;
mod model;
mod sampling;

pub use self::gateway::{EmbeddedGateway, ModelSource};
pub use self::hub::{Hub, default_cache};
pub use self::sampling::Sampling;

/// The libraries behind a model each have their own errors, and all that we do with one is show it.
type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
