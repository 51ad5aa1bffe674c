//! Taking a new version of a skill to production on evidence.

mod cases;
mod evaluating;
mod feedback;
mod replaying;
mod rollouts;
pub(crate) mod stand;

pub use self::cases::AddedCase;
pub use self::evaluating::EvalOptions;
pub use self::feedback::{Score, Scored};
pub use self::replaying::{Replay, Replayed};
pub use self::rollouts::{Launching, StartOptions};
