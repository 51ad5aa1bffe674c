//! Finds, reads, lists and lints SKILL.md files.

mod allowed_tools;
mod catalog;
mod discovery;
mod file;
mod lint;
mod names;

pub use self::allowed_tools::{AllowedTool, AllowedTools};
pub use self::catalog::{CatalogEntry, CatalogText, render_catalog};
pub(crate) use self::discovery::skill_files_in;
pub use self::discovery::{AGENT_FOLDERS, SkillFolder, SkillSearch};
pub use self::file::SkillFile;
pub(crate) use self::file::bundled_files;
pub use self::lint::lint;
pub use self::names::SkillNames;
