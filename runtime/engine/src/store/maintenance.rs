//! Deleting runs, and checking a store's health.

use std::fmt;

use async_trait::async_trait;
use serde::Serialize;

use super::StoreError;
use crate::{RunId, Timestamp};

/// The part of a store that operators use.
#[async_trait]
pub trait Maintenance: Send + Sync {
    /// Deletes the runs that had ended by `before`, with their shadows, their feedback, their
    /// follow-ups, and the content and blobs that nothing else uses. Then it erases all deleted
    /// text from the database's files.
    ///
    /// It also erases the data of the events that were sent by `before` and that no remaining run
    /// can get, and the payloads of the firings that had failed. Their ids stay, so that a repeat
    /// is still known. And it does all that [`expire`](Self::expire) does.
    async fn prune(&self, before: Timestamp) -> Result<Pruned, StoreError>;

    /// Deletes one ended run, with all that [`prune`](Self::prune) would delete along with it.
    ///
    /// A cached answer does not name its run, so all that were stored during the run or its
    /// shadows go too. The text may stay in the database's files until the next prune, since
    /// erasing it means rewriting them.
    ///
    /// The data of an event that the run has taken goes as soon as no unfinished run can get it.
    async fn delete_run(&self, run: &RunId) -> Result<Deletion, StoreError>;

    /// Deletes the events, the firings and the notices whose time is up by `now`, and erases the
    /// data of deleted runs' events that is no longer needed.
    async fn expire(&self, now: Timestamp) -> Result<(), StoreError>;

    /// Looks for damage, tries a write, and describes the store.
    async fn check_health(&self) -> Result<Health, StoreError>;
}

/// What a prune has deleted.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Pruned {
    /// The number of runs, without their shadows.
    pub runs: u64,
    /// The space that they took.
    pub freed_bytes: u64,
}

/// The outcome of deleting one run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Deletion {
    /// The run is gone.
    Deleted,
    /// The run has not ended, or has a driver, and stays as it is.
    Unfinished,
    /// The store has no such run.
    NotFound,
}

/// The description of a store that works. It displays as a sentence for `stipule doctor`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    /// The store is a file, and all of it has been read.
    File {
        /// The number of the stored format.
        format: u32,
        /// The number of runs, shadows included.
        runs: u64,
        /// The size of the database.
        bytes: u64,
    },
    /// The store is on a database server.
    Server {
        /// The kind of server and its address, without credentials.
        name: String,
        /// The number of the stored format.
        format: u32,
        /// The number of runs, shadows included.
        runs: u64,
    },
    /// The store is in this process's memory.
    Memory {
        /// The number of runs, shadows included.
        runs: u64,
    },
}

impl fmt::Display for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File {
                format,
                runs,
                bytes,
            } => {
                let megabytes = *bytes as f64 / 1e6;
                write!(
                    f,
                    "it is intact, in format {format}; runs: {runs}, size: {megabytes:.1} MB"
                )
            }
            Self::Server { name, format, runs } => {
                write!(f, "{name} accepts writes, in format {format}; runs: {runs}")
            }
            Self::Memory { runs } => write!(f, "it is in memory; runs: {runs}"),
        }
    }
}
