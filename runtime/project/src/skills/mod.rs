//! A project's skills: on disk, published, and the choice between them.

mod catalog;
mod diff;
mod git;
mod listing;
mod paths;
mod publish;
mod registry;
mod rollbacks;
mod versions;

pub(crate) use self::catalog::Catalog;
pub use self::diff::{Compared, Diff, SkillChange};
pub use self::listing::{ListedSkill, SkillDetails, SkillFilter};
pub use self::publish::Publication;
pub(crate) use self::registry::Registry;
pub(crate) use self::rollbacks::Stranded;
pub use self::versions::VersionChoice;
pub(crate) use self::versions::Versions;
