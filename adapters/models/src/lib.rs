//! Gateways to model servers. Each protocol turns a request into its provider's wire format, and
//! the reply back.
//!
//! None of them judges an answer or lets a key into a message. A request is sent again only in a
//! corrected form: with a new key, or without a schema that the server has refused. All other
//! retrying is the engine's.

mod client;
mod dialect;
mod endpoint;
mod key;
mod prices;
mod probe;
mod protocol;
mod refusal;
mod refused_schemas;
mod remote;
mod settings;
mod surrogates;

pub use client::{client_for, root_cause};
pub use dialect::Dialect;
pub use key::{Key, KeyCommand};
pub use prices::ListPrice;
pub use remote::Remote;
pub use reqwest::Url;
pub use settings::{Api, Settings};
