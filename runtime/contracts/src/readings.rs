//! Telling whether files have changed since they were read.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::SystemTime;

/// A file's time and length, if it is there.
type Stamp = Option<(SystemTime, u64)>;

#[derive(Debug, Default)]
pub struct FileTimes {
    stamps: Mutex<HashMap<PathBuf, Stamp>>,
    is_closed: AtomicBool,
}

impl FileTimes {
    pub(crate) fn note(&self, path: &Path) {
        if !self.is_closed.load(Ordering::Relaxed) {
            let mut stamps = self.stamps.lock().unwrap_or_else(PoisonError::into_inner);
            stamps.entry(path.to_owned()).or_insert_with(|| stamp(path));
        }
    }

    /// Later readings are not noted.
    pub fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
    }

    pub fn are_stale(&self) -> bool {
        self.stamps
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .iter()
            .any(|(path, then)| stamp(path) != *then)
    }
}

fn stamp(path: &Path) -> Stamp {
    path.metadata()
        .and_then(|found| Ok((found.modified()?, found.len())))
        .ok()
}
