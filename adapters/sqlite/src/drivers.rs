//! Telling at once whether a run's driver still lives.
//!
//! Each process that drives runs locks a file of its own. The system drops that lock however the
//! process ends.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use crate::private;

pub(crate) struct Drivers {
    state: PathBuf,
    folder: PathBuf,
    own_name: String,
    own_lock: OnceLock<File>,
}

impl Drivers {
    pub(crate) fn new(state: &Path) -> Self {
        let own_name = format!("{}-{:016x}", std::process::id(), fastrand::u64(..));
        Self {
            state: state.to_owned(),
            folder: state.join("drivers"),
            own_name,
            own_lock: OnceLock::new(),
        }
    }

    /// This process's name as a driver. Its lock is held before the name is stored anywhere.
    pub(crate) fn enlist(&self) -> io::Result<&str> {
        if self.own_lock.get().is_none() {
            private::create_folder(&self.state, &self.folder)?;
            let file = private::open(&self.state, &self.folder.join(&self.own_name))?;
            file.lock()?;
            _ = self.own_lock.set(file);
        }
        Ok(&self.own_name)
    }

    pub(crate) fn is_alive(&self, name: &str) -> io::Result<bool> {
        if name == self.own_name {
            return Ok(true);
        }
        let path = self.folder.join(name);
        let file = match File::open(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            opened => opened?,
        };
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
            Ok(()) => {
                if path.parent() == Some(&self.folder) {
                    _ = fs::remove_file(path);
                }
                Ok(false)
            }
        }
    }
}

impl Drop for Drivers {
    fn drop(&mut self) {
        if self.own_lock.get().is_some() {
            _ = fs::remove_file(self.folder.join(&self.own_name));
        }
    }
}
