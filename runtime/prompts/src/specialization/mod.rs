//! Composes advisory guidance for one role on one tech stack, from templates and within a budget of
//! tokens.
//!
//! [`compose()`] loads the templates, finds out the stack, says who the model is, and trims the
//! block to its budget.

mod block;
mod compose;
mod detection;
mod features;
mod guards;
mod identity;
mod library;
mod role;
mod settings;
mod stack;
mod stated;
mod template;
mod versions;

pub use self::compose::{Specialization, SpecializationRequest, compose, token_limit};
pub use self::library::check_template;
pub use self::role::{Role, TestingMode, Tier};
pub use self::settings::{Budget, SpecializationConfig};
