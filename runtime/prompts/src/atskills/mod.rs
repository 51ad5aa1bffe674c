//! A client of the @skills protocol, whose whole state is files that other clients share.
//!
//! An [`Address`] names a skill or a collection of them: in the project's `.atskills/` folder, or
//! on GitHub. Remote skills are kept in a cache on this machine, and can be saved into the project.
//! The file `.autotrigger` lists the skills that every prompt mentions.
//!
//! Resolving a skill runs none of its scripts.

mod address;
mod atomic;
mod cache;
mod client;
mod collection;
mod git;
mod github_url;
mod provenance;
mod resolved;
mod revision;
mod save;
mod triggers;

pub use self::address::{Address, Reference};
pub use self::client::AtSkills;
pub use self::resolved::{Content, Resolved};
pub use self::save::Saved;
pub use self::triggers::{Fetch, Resident, Trigger, Triggers};

/// The folder in which a project keeps its own and its saved skills.
pub const FOLDER: &str = ".atskills";
/// The instructions that any agent needs in order to follow the protocol.
pub const GUIDE: &str = include_str!("SKILLS.md");
/// A saved copy records the address and the commit that it came from in a file of this name.
const SOURCE_FILE: &str = ".source";
