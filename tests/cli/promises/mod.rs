//! The promises of the README hold under default settings.

mod adapters;
mod rollouts;
mod values;
