//! What all bindings share in taking files as arguments, and in returning files.

mod folder;
mod given;
pub(crate) mod names;
mod schema;
mod store;
pub(crate) mod substitute;

pub(crate) use self::folder::CallFolder;
pub(crate) use self::given::GivenFiles;
pub use self::schema::{file_arguments, file_schema, is_file_schema};
pub(crate) use self::schema::{has_file, is_list_of_files, only_accepted_type};
pub(crate) use self::store::{FileStore, read_limited, too_large};
