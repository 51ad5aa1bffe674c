//! Telling at once whether a run's driver still lives.
//!
//! Each process that drives runs locks a file of its own. The system drops that lock however the
//! process ends.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use crate::permissions;

/// The lock files of all drivers, this process's among them.
pub(crate) struct Drivers {
    store_folder: PathBuf,
    lock_folder: PathBuf,
    own_name: String,
    own_lock: OnceLock<File>,
    others: Mutex<Others>,
}

/// What this process has seen of other drivers, so that the watcher can notice their deaths.
#[derive(Default)]
struct Others {
    last_seen_alive: HashSet<String>,
    deaths: u64,
}

impl Drivers {
    pub(crate) fn new(store_folder: &Path) -> Self {
        Self {
            store_folder: store_folder.to_owned(),
            lock_folder: store_folder.join("drivers"),
            own_name: format!("{}-{:016x}", std::process::id(), fastrand::u64(..)),
            own_lock: OnceLock::new(),
            others: Mutex::default(),
        }
    }

    /// Returns this process's name as a driver. It takes its lock first, so that the name is never
    /// stored without it.
    pub(crate) fn register(&self) -> io::Result<&str> {
        if self.own_lock.get().is_none() {
            permissions::create_folder(&self.store_folder, &self.lock_folder)?;
            let path = self.lock_folder.join(&self.own_name);
            let file = permissions::open(&self.store_folder, &path)?;
            file.lock()?;
            _ = self.own_lock.set(file);
        }
        Ok(&self.own_name)
    }

    /// Returns this process's name as a driver, for a caller that does not store it.
    pub(crate) fn own_name(&self) -> &str {
        &self.own_name
    }

    pub(crate) fn is_alive(&self, name: &str) -> io::Result<bool> {
        if name == self.own_name {
            return Ok(true);
        }

        let is_alive = self.holds_lock(name)?;
        let mut others = self.others();
        if is_alive {
            others.last_seen_alive.insert(name.to_owned());
        } else if others.last_seen_alive.remove(name) {
            tracing::debug!(driver = name, "a driver has ended");
            others.deaths += 1;
        }
        Ok(is_alive)
    }

    /// Returns a checker for the drivers of many runs, which looks at each lock only once.
    pub(crate) fn liveness(&self) -> Liveness<'_> {
        Liveness {
            drivers: self,
            known: HashMap::new(),
        }
    }

    /// Returns how many of the drivers that were ever found alive have ended since.
    pub(crate) fn count_deaths(&self) -> io::Result<u64> {
        let names = self.others().last_seen_alive.clone();
        for name in &names {
            self.is_alive(name)?;
        }
        Ok(self.others().deaths)
    }

    /// Returns whether a driver's file is locked, and removes the file if it is not.
    fn holds_lock(&self, name: &str) -> io::Result<bool> {
        let path = self.lock_folder.join(name);
        let file = match File::open(&path) {
            Ok(file) => file,
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            Err(error) => return Err(error),
        };

        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Ok(true),
            Err(TryLockError::Error(error)) => Err(error),
            Ok(()) => {
                // The name comes from the database, and must not lead to any other file.
                if path.parent() == Some(&self.lock_folder) {
                    _ = fs::remove_file(path);
                }
                Ok(false)
            }
        }
    }

    fn others(&self) -> MutexGuard<'_, Others> {
        self.others.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Drivers {
    fn drop(&mut self) {
        if self.own_lock.get().is_some() {
            _ = fs::remove_file(self.lock_folder.join(&self.own_name));
        }
    }
}

/// The result of [`Drivers::liveness`].
pub(crate) struct Liveness<'a> {
    drivers: &'a Drivers,
    known: HashMap<String, bool>,
}

impl Liveness<'_> {
    /// Returns whether a run's `driver` column names a living driver.
    pub(crate) fn is_alive(&mut self, driver: Option<String>) -> io::Result<bool> {
        let Some(name) = driver else {
            return Ok(false);
        };
        if let Some(&is_alive) = self.known.get(&name) {
            return Ok(is_alive);
        }

        let is_alive = self.drivers.is_alive(&name)?;
        self.known.insert(name, is_alive);
        Ok(is_alive)
    }
}
