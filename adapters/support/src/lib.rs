//! This crate holds what the adapters share: the redactor, HTTP clients and child processes.
//!
//! The adapters log diagnostics at the `debug` level. No diagnostic has a URL's path or query, a
//! header, a body or a program's arguments, since each of those can hold a secret or users' data.

#![warn(missing_docs)]

pub mod http;
pub mod process;
mod redaction;

pub use redaction::{REDACTED, Redactor, TemporarySecret};
