//! Storing a firing for each new content in a folder.

mod scanner;
mod writers;

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use serde_json::json;
use stipule_contracts::Digest;
use stipule_contracts::file::FileRef;
use stipule_engine::Timestamp;
use stipule_source::Files;
use stipule_workspace::{FolderConfig, Result};

pub(super) use self::scanner::why_unreadable;
use self::scanner::{Scanner, SettledFile, Stamp};
use super::payload::{Payload, to_seconds, unusable_file};
use super::service::Triggers;
use crate::blocking::blocking;
use crate::files::reading::read_any_file;
use crate::files::stored::put;
use crate::memos::Memos;

const POLL_INTERVAL: Duration = Duration::from_millis(500);
/// How soon the watcher goes on while files are waiting to be taken.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(100);
/// Further files stay in the folder, so that a large folder holds up no other trigger.
const MAX_PENDING: u64 = 16;
/// This many files are looked at before the watcher gives way to a reload or a shutdown.
const BATCH_SIZE: usize = 1000;
/// How long a file that has not changed is known without being read again.
const MEMO_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);

/// Watches one folder. It polls, since notifications do not work on network drives or mounts.
pub struct FolderWatcher {
    triggers: Triggers,
    name: String,
    location: PathBuf,
    scanner: Arc<Mutex<Scanner>>,
    /// The files that have stopped changing and are yet to be taken, oldest first.
    settled: VecDeque<SettledFile>,
    /// The last thing that was reported about the folder itself.
    problem: Option<String>,
}

/// What reading a file has given.
enum Content {
    Whole(FileRef, Vec<u8>),
    /// It cannot be used, for this reason.
    Refused(String),
    /// It has changed since it settled, and the scanner will find it again.
    Changed,
}

impl FolderWatcher {
    /// Makes the watcher of the trigger `name`.
    pub fn new(triggers: Triggers, name: &str, folder: FolderConfig) -> Self {
        let root = triggers.loader.dir().root().to_owned();
        Self {
            triggers,
            name: name.to_owned(),
            location: folder.location(&root),
            scanner: Arc::new(Mutex::new(Scanner::new(folder, &root))),
            settled: VecDeque::new(),
            problem: None,
        }
    }

    /// Stores a firing for each file that has stopped changing. Returns how long to wait before
    /// the next call.
    pub async fn tick(&mut self) -> Result<Duration> {
        self.scan().await?;
        if self.settled.is_empty() {
            return Ok(POLL_INTERVAL);
        }

        let store = self.triggers.backend.store().await?;
        let mut pending = store.unfinished_firings(&self.name).await?.pending;
        for _ in 0..BATCH_SIZE {
            let Some(file) = self.settled.front() else {
                return Ok(POLL_INTERVAL);
            };
            if pending >= MAX_PENDING {
                break;
            }

            // After an outage of the store, the file is still first in line.
            if self.take(file).await? {
                pending += 1;
            }
            self.settled.pop_front();
        }
        Ok(BACKLOG_INTERVAL)
    }

    async fn scan(&mut self) -> Result<()> {
        let scanner = Arc::clone(&self.scanner);
        let (settled, problem) = blocking(move || {
            let mut scanner = scanner.lock().unwrap_or_else(PoisonError::into_inner);
            Ok((scanner.poll(), scanner.problem.clone()))
        })
        .await?;
        self.settled.extend(settled);

        if problem != self.problem
            && let Some(problem) = &problem
        {
            let warning = format!("the trigger `{}` waits, because {problem}", self.name);
            self.triggers.notifier.warn(&warning);
        }
        self.problem = problem;
        Ok(())
    }

    /// Stores the firing of one file, unless its content is known. Returns whether it has.
    async fn take(&self, file: &SettledFile) -> Result<bool> {
        // The memo spares a restarted server the reading of every file.
        let path = Files::show(&file.path);
        let identity = json!(["folder", self.name, path, file.stamp]);
        let memo = identity.to_string();
        let memos = Memos {
            backend: self.triggers.backend.clone(),
        };
        if memos.read::<bool>(&memo, Timestamp(0)).await?.is_some() {
            return Ok(false);
        }

        let location = self.location.join(&file.path);
        let stamp = file.stamp;
        let is_new = match blocking(move || Ok(read(&location, stamp))).await? {
            Content::Changed => return Ok(false),
            Content::Whole(file, bytes) => self.add_content(file, bytes, &path).await?,
            Content::Refused(cause) => {
                let id = Digest::of(&identity);
                let payload = Payload::Refuse(unusable_file(&path) + &cause);
                self.add(&id, payload).await?
            }
        };
        memos.write(&memo, &true, MEMO_LIFETIME).await?;
        Ok(is_new)
    }

    async fn add_content(&self, file: FileRef, bytes: Vec<u8>, path: &str) -> Result<bool> {
        let digest = file.digest.clone();
        if self
            .triggers
            .find(&self.name, digest.as_str())
            .await?
            .is_some()
        {
            self.triggers.notifier.note(&format!(
                "the trigger `{}` has already fired for the content of `{path}`",
                self.name
            ));
            return Ok(false);
        }

        put(&self.triggers.backend, &file, bytes).await?;
        let payload = Payload::of_file(file, path, to_seconds(Timestamp::now()));
        self.add(&digest, payload).await
    }

    async fn add(&self, id: &Digest, payload: Payload) -> Result<bool> {
        let added = self
            .triggers
            .add(&self.name, id.as_str(), payload, Timestamp::NEVER);
        Ok(added.await?.is_new)
    }
}

/// Reads a file that has settled with `stamp`. It may block.
fn read(path: &Path, stamp: Stamp) -> Content {
    if Stamp::of_path(path) != Some(stamp) {
        return Content::Changed;
    }

    // Whoever can write to the folder could otherwise have a run read any file of the server.
    if stamp.is_link {
        return Content::Refused("it is a symbolic link, and links are not followed".to_owned());
    }

    tracing::debug!(path = %path.display(), "reading a file of a watched folder");
    let result = read_any_file(path);
    if Stamp::of_path(path) != Some(stamp) {
        return Content::Changed;
    }
    match result {
        Ok((file, bytes)) => Content::Whole(file, bytes),
        Err(cause) => Content::Refused(cause),
    }
}
