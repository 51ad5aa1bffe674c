//! SKILL.md files: found, read, advertised and linted.

mod catalog;
mod discovery;
mod file;
mod lint;

pub use self::catalog::Catalog;
pub use self::discovery::{AGENT_FOLDERS, Found, Walk};
pub use self::file::{SkillFile, bundled_files, read_bundled};
pub use self::lint::lint;
