//! Many machines: PostgreSQL holds the one log, and Temporal places and wakes its drivers.
//!
//! Neither knows what is in a run. Temporal's history holds only ids, signals and timers.
#![warn(missing_docs)]

mod postgres;
mod temporal;

pub use self::postgres::PostgresStore;
pub use self::temporal::{Temporal, TemporalSettings, Tls};
