//! Gateways to model servers. Each turns a request into its provider's wire format, and the reply back.
//!
//! None of them judges an answer, or lets a key into a message.

mod chat_completions;
mod client;
mod endpoint;
mod retry;

pub use chat_completions::ChatCompletions;
pub use client::{client_for, root_cause};
pub use endpoint::Connection;
pub use reqwest::Url;
