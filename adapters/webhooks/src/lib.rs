//! Verifies signed webhooks, and sends notices.
//!
//! A [`Verifier`] turns a request into a [`Delivery`], or says why it refuses it. An [`Endpoint`]
//! makes one attempt at sending a [`Message`]. Neither stores anything, and neither retries.

#![warn(missing_docs)]

mod body;
mod delivery;
mod endpoint;
mod headers;
mod key;
mod refusal;
mod scheme;
mod verifier;

pub use self::delivery::{Delivery, Received};
pub use self::endpoint::{Endpoint, Message, SendError};
pub use self::headers::may_hold_credential;
pub use self::key::{Key, KeyError};
pub use self::refusal::Refusal;
pub use self::scheme::Scheme;
pub use self::verifier::Verifier;
