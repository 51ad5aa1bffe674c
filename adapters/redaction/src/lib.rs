//! Re-exports the redactor.

// REMOVE: use stipule_support::Redactor
pub use stipule_support::Redactor;
