//! Triggers: storing their firings, and making one run or one event of each.
//!
//! A firing is stored first, under an id that every server arrives at. Any server may then launch
//! it, under an idempotency key that is made of that id. So a crash between the two loses nothing,
//! and two servers that launch one firing start one run.

mod clock;
mod folder;
mod launcher;
mod payload;
mod service;
mod status;
mod waits;

pub use self::clock::ScheduleClock;
pub use self::folder::FolderWatcher;
pub(crate) use self::launcher::TriggeredWorkflow;
pub use self::launcher::{Launch, Launched, Launcher, Room};
pub use self::service::{Delivered, ManualFiring, Triggers};
pub use self::status::{FiringView, TriggerStatus};
