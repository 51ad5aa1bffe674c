//! Firing triggers: keeping their clocks and folders watched, and launching what they store.

mod pending;
mod watchers;

pub(crate) use self::pending::deliver;
pub(crate) use self::watchers::fire_triggers;
