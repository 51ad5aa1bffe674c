//! When a cron schedule fires in a time zone.
//!
//! [`CronLine`] matches times on a wall clock, and [`Schedule`] turns them into instants. Nothing
//! here reads a clock. The time zones are compiled in, so that the servers of one project agree on
//! every instant whatever their machines have installed.
#![warn(missing_docs)]

mod cron_line;
mod error;
mod schedule;
mod zone;

pub use self::cron_line::CronLine;
pub use self::error::ScheduleError;
pub use self::schedule::{Schedule, UnixSeconds};
pub use self::zone::Zone;
