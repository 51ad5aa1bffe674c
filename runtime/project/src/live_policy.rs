//! Following edits to `policy` while runs are under way.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::SystemTime;

use stipule_engine::PolicySource;
use stipule_plan::Settings;
use stipule_plan::policy::Policy;

use crate::Project;

/// A file's time of modification and its length, if it is there.
type Stamp = Option<(SystemTime, u64)>;

/// All clones of a project share one.
pub(crate) struct LivePolicy {
    file: Option<PathBuf>,
    seen: Mutex<Seen>,
}

struct Seen {
    stamp: Stamp,
    /// The last policy without mistakes. It is not read while the file stays as it was when the
    /// project was opened.
    policy: Option<Arc<Policy>>,
}

impl LivePolicy {
    pub(crate) fn new(file: Option<PathBuf>) -> Self {
        let seen = Seen {
            stamp: file.as_deref().and_then(stamp),
            policy: None,
        };
        Self {
            file,
            seen: Mutex::new(seen),
        }
    }

    fn stamp(&self) -> Stamp {
        self.file.as_deref().and_then(stamp)
    }

    fn lock(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PolicySource for Project {
    fn current(&self) -> Option<Arc<Policy>> {
        let stamp = self.live_policy.stamp();
        let mut seen = self.live_policy.lock();

        // An editor that saves a file may remove or empty it first.
        let is_being_saved = matches!(stamp, None | Some((_, 0)));
        if stamp != seen.stamp && !is_being_saved {
            let read = self.read_policy();
            if self.live_policy.stamp() == stamp {
                seen.stamp = stamp;
                match read {
                    Ok(policy) => seen.policy = Some(Arc::new(policy)),
                    Err(error) => self.warn(&format!(
                        "the edited policy has mistakes, so the last one holds:\n{error}"
                    )),
                }
            }
        }
        seen.policy.clone()
    }
}

impl Project {
    /// Returns the policy of this moment, also if there has been no edit. Returns nothing if it
    /// cannot be read.
    pub(crate) fn policy(&self) -> Option<Arc<Policy>> {
        if let Some(policy) = PolicySource::current(self) {
            return Some(policy);
        }
        let policy = match &self.settled {
            Some(settled) => settled.config.settings.policy(),
            None => self.read_policy().ok()?,
        };
        Some(Arc::new(policy))
    }

    /// A run that has started is not checked again, so nothing else would tell of a mistyped
    /// `deny`.
    pub(crate) fn warn_of_idle_denials(&self, settings: &Settings) {
        for rule in settings.policy.iter().filter(|rule| !rule.allows) {
            if !settings.capabilities.keys().any(|name| rule.covers(name)) {
                self.warn(&format!(
                    "the rule `{rule}` matches no capability, so it forbids nothing"
                ));
            }
        }
    }
}

fn stamp(file: &Path) -> Stamp {
    let metadata = file.metadata().ok()?;
    Some((metadata.modified().ok()?, metadata.len()))
}
