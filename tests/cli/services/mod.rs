//! Replies, services and habits as they are in the real world.

mod calls;
mod first_hour;
mod habits;
mod providers;
mod replies;
