//! Reads a project's files, parses YAML and JSON, and reports mistakes at their place in the text.
//!
//! [`Files`] reads a file into a [`Source`]. [`yaml::parse`] turns that into a tree in which every
//! value has a [`Span`]. Whatever reads the tree adds a [`Diagnostic`] to a [`Report`] for each
//! mistake that it finds.
//!
//! This crate knows nothing of skills, schemas, workflows or runs.
#![warn(missing_docs)]

pub mod csv;
mod diagnostic;
mod file_times;
mod files;
pub mod frontmatter;
pub mod json;
mod source;
pub mod suggest;
mod text;
pub mod yaml;

pub use diagnostic::{Code, Diagnostic, Related, Report, Severity};
pub use file_times::FileTimes;
pub use files::{FileError, Files, OpenedFiles, decoded, has_extension, read_text};
pub use source::{Excerpt, Source, Span};
pub use text::one_line;
