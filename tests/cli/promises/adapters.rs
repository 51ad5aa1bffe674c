//! Adapters report only what they know, and let no secret or protected file out.

#[cfg(unix)]
mod files;
mod outcomes;
mod rules;
mod secrets;
