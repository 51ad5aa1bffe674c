//! Reloading `policy` when `stipule.yaml` is edited while runs are under way.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use stipule_engine::PolicySource;
use stipule_plan::Settings;
use stipule_plan::policy::Policy;
use stipule_source::{Diagnostic, Report};

use crate::config::Config;
use crate::error::{Error, Result};
use crate::notifier::Notifier;
use crate::project_dir::ProjectDir;

/// The policy of this moment, for every driver in the process.
///
/// Asking for it costs one `stat`. The file is read only after it has changed.
pub struct LivePolicy {
    dir: ProjectDir,
    notifier: Notifier,
    last_seen: Arc<Mutex<LastSeen>>,
}

struct LastSeen {
    stamp: Option<FileStamp>,
    /// The last edited policy that had no mistakes. There is none before the first edit.
    policy: Option<Arc<Policy>>,
}

#[derive(Clone, Copy, PartialEq)]
struct FileStamp {
    modified: SystemTime,
    length: u64,
}

impl LivePolicy {
    /// Starts to follow the file from its present state.
    pub fn new(dir: &ProjectDir, notifier: &Notifier) -> Self {
        let last_seen = LastSeen {
            stamp: FileStamp::of(dir),
            policy: None,
        };
        Self {
            dir: dir.clone(),
            notifier: notifier.clone(),
            last_seen: Arc::new(Mutex::new(last_seen)),
        }
    }

    /// Returns the same policy, whose warnings go to another notifier.
    pub fn with_notifier(&self, notifier: &Notifier) -> Self {
        Self {
            dir: self.dir.clone(),
            notifier: notifier.clone(),
            last_seen: Arc::clone(&self.last_seen),
        }
    }

    /// Reads the policy from the file as it is now.
    ///
    /// A mistake elsewhere in the file is ignored, so that it cannot keep a revoked grant alive.
    pub fn read(&self) -> Result<Policy> {
        let report = Report::default();
        let config = Config::load(&self.dir, &report);
        let mut errors = report.finish();
        errors.retain(Diagnostic::is_error);

        match config {
            Some(config) if config.has_valid_policy || errors.is_empty() => {
                warn_of_unmatched_denials(&config.settings, &self.notifier);
                Ok(config.settings.policy())
            }
            _ => Err(Error::invalid_project(errors)),
        }
    }
}

impl PolicySource for LivePolicy {
    fn current(&self) -> Option<Arc<Policy>> {
        let stamp = FileStamp::of(&self.dir);
        let mut last_seen = self
            .last_seen
            .lock()
            .unwrap_or_else(PoisonError::into_inner);

        // An editor that saves a file may remove or empty it first.
        let is_being_saved = stamp.is_none_or(|stamp| stamp.length == 0);
        if stamp == last_seen.stamp || is_being_saved {
            return last_seen.policy.clone();
        }

        let policy = self.read();
        if FileStamp::of(&self.dir) != stamp {
            // The file changed again while it was read, so the next call reads it once more.
            return last_seen.policy.clone();
        }

        last_seen.stamp = stamp;
        match policy {
            Ok(policy) => {
                tracing::info!(rules = policy.rules.len(), "reloaded the policy");
                last_seen.policy = Some(Arc::new(policy));
            }
            Err(error) => self.notifier.warn(&format!(
                "the edited policy has errors, so the previous policy stays in effect:\n{error}"
            )),
        }
        last_seen.policy.clone()
    }
}

impl FileStamp {
    fn of(dir: &ProjectDir) -> Option<Self> {
        let metadata = dir.root().join(dir.config_file()?).metadata().ok()?;
        Some(Self {
            modified: metadata.modified().ok()?,
            length: metadata.len(),
        })
    }
}

/// Warns of each `deny` that matches no capability.
///
/// A run that has started is not checked again, so nothing else would report a mistyped one.
pub fn warn_of_unmatched_denials(settings: &Settings, notifier: &Notifier) {
    for rule in &settings.policy {
        if !rule.allows && !settings.capabilities.keys().any(|name| rule.covers(name)) {
            notifier.warn(&format!(
                "the rule `{rule}` matches no capability, so it denies nothing"
            ));
        }
    }
}
