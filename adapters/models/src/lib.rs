//! This crate has the gateways to model servers, and to programs that answer as a model does. Each
//! protocol turns a request into its provider's wire format, and the response into a reply.
//!
//! No gateway judges an answer or lets a key into a message. A request is sent again only in a
//! corrected form: with a new key, or without a schema that the server has rejected. All other
//! retrying is the engine's.

#![warn(missing_docs)]

mod command;
mod dialect;
mod endpoint;
mod error_response;
mod failure;
mod files;
mod key;
mod prices;
mod probe;
mod protocol;
mod rejected_schemas;
mod remote;
mod settings;
mod surrogates;

pub use command::CommandGateway;
pub use dialect::Dialect;
pub use files::FileFeatures;
pub use key::{KeyCommand, KeySource};
pub use prices::ListPrice;
pub use remote::RemoteGateway;
pub use reqwest::Url;
pub use settings::{Api, RemoteSettings};
