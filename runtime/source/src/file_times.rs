//! Detects whether files have changed since they were read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

/// The modification time and length of each file and folder, as they were when it was first read.
#[derive(Debug, Default)]
pub struct FileTimes {
    /// A path that did not exist has no stamp, so that its creation counts as a change.
    stamps: Mutex<HashMap<PathBuf, Option<Stamp>>>,
    is_closed: AtomicBool,
}

impl FileTimes {
    /// Records the state of a path that is about to be read, unless it is recorded already.
    pub(crate) fn record(&self, path: &Path) {
        if self.is_closed.load(Ordering::Relaxed) {
            return;
        }
        self.stamps()
            .entry(path.to_owned())
            .or_insert_with(|| Stamp::of(path));
    }

    /// Stops recording, so that files that are read later are not watched.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    /// Returns whether any recorded path has been changed, created or removed since it was read.
    pub fn have_changed(&self) -> bool {
        self.stamps()
            .iter()
            .any(|(path, recorded)| Stamp::of(path) != *recorded)
    }

    fn stamps(&self) -> MutexGuard<'_, HashMap<PathBuf, Option<Stamp>>> {
        self.stamps.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Debug, PartialEq)]
struct Stamp {
    modified: SystemTime,
    length: u64,
}

impl Stamp {
    fn of(path: &Path) -> Option<Self> {
        let metadata = path.metadata().ok()?;
        Some(Self {
            modified: metadata.modified().ok()?,
            length: metadata.len(),
        })
    }
}
