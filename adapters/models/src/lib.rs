//! Gateways to model servers. Each protocol turns a request into its provider's wire format, and the reply back.
//!
//! None of them judges an answer, tries twice, or lets a key into a message.

mod client;
mod dialect;
mod endpoint;
mod protocol;
mod refusal;
mod remote;
mod settings;

pub use client::{client_for, root_cause};
pub use dialect::Dialect;
pub use remote::Remote;
pub use reqwest::Url;
pub use settings::{Api, Settings};
