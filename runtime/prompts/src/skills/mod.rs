//! Finds, reads, lists and lints SKILL.md files.

mod catalog;
mod discovery;
mod file;
mod lint;

pub use self::catalog::Catalog;
pub(crate) use self::discovery::skill_files_in;
pub use self::discovery::{AGENT_FOLDERS, SkillFolder, SkillSearch};
pub use self::file::{SkillFile, bundled_files, read_bundled};
pub use self::lint::lint;
