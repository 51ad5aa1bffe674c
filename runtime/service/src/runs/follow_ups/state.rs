//! What the drivers of a process and its pump of follow-ups share.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use stipule_engine::{RunId, ShadowOrigin};
use tokio::sync::{Notify, watch};

use super::pump::Pump;
use crate::runs::scheduler::local::LocalScheduler;

/// Past this many, the plan of a shadow is restored from its run's log.
const MAX_ORIGINS: usize = 10_000;

/// What keeps failing is warned of this often.
const WARNING_INTERVAL: Duration = Duration::from_secs(600);

/// The state of a process's follow-ups. Clones share it.
#[derive(Clone, Default)]
pub(crate) struct FollowUpState(Arc<Shared>);

#[derive(Default)]
struct Shared {
    notes: Mutex<Notes>,
    requested: Notify,
    activity: watch::Sender<Activity>,
}

#[derive(Default)]
struct Notes {
    /// The latest call for work that the pump has not seen yet.
    request: Option<Request>,
    origins: HashMap<RunId, ShadowOrigin>,
    /// When each subject, such as a failing monitor, was last warned of.
    warned_at: HashMap<String, Instant>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Activity {
    #[default]
    Idle,
    Working,
    /// The store keeps failing. The pump goes on trying, but nobody waits for it.
    Stalled,
}

/// Whose follow-ups to do.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    Own,
    OwnAndAbandoned,
}

/// A call for the pump to look at the store.
pub(super) struct Request {
    /// It has the settings to work under.
    pub scheduler: Arc<LocalScheduler>,
    pub scope: Scope,
}

impl FollowUpState {
    /// Returns whether any follow-up is under way.
    pub(crate) fn is_working(&self) -> bool {
        *self.0.activity.borrow() == Activity::Working
    }

    /// Waits until no follow-up is under way, or until the store keeps failing.
    pub(crate) async fn wait(&self) {
        let mut activity = self.0.activity.subscribe();
        _ = activity.wait_for(|now| *now != Activity::Working).await;
    }

    /// Has the pump look at the store, and starts it if there is none.
    pub(super) fn wake(&self, scheduler: &LocalScheduler, scope: Scope) {
        // A run may be dropped along with its runtime. Its follow-ups are then left to others.
        let Ok(runtime) = tokio::runtime::Handle::try_current() else {
            return;
        };
        let mut request = Request {
            scheduler: Arc::new(scheduler.clone()),
            scope,
        };

        let mut notes = self.notes();
        if *self.0.activity.borrow() == Activity::Idle {
            self.0.activity.send_replace(Activity::Working);
            drop(notes);
            runtime.spawn(Pump::new(self.clone(), request).run());
            return;
        }
        if let Some(earlier) = &notes.request {
            request.scope = scope.max(earlier.scope);
        }
        notes.request = Some(request);
        self.0.requested.notify_one();
    }

    pub(super) fn take_request(&self) -> Option<Request> {
        self.notes().request.take()
    }

    pub(super) async fn requested(&self) {
        self.0.requested.notified().await;
    }

    /// Ends the pump's work, unless a request has come meanwhile. Returns whether it has.
    pub(super) fn try_to_rest(&self) -> bool {
        let notes = self.notes();
        if notes.request.is_some() {
            return false;
        }
        self.0.activity.send_replace(Activity::Idle);
        true
    }

    /// Ends the pump's work, whatever is left of it.
    pub(super) fn give_up(&self) {
        let mut notes = self.notes();
        notes.request = None;
        notes.origins.clear();
        self.0.activity.send_replace(Activity::Idle);
    }

    /// Says whether the store keeps failing. Only the pump and its tasks may call this.
    pub(super) fn set_stalled(&self, is_stalled: bool) {
        self.0.activity.send_if_modified(|activity| {
            match (*activity, is_stalled) {
                (Activity::Working, true) => *activity = Activity::Stalled,
                (Activity::Stalled, false) => *activity = Activity::Working,
                _ => return false,
            }
            true
        });
    }

    pub(super) fn add_origin(&self, run: &RunId, origin: ShadowOrigin) {
        let origins = &mut self.notes().origins;
        if origins.len() < MAX_ORIGINS {
            origins.insert(run.clone(), origin);
        }
    }

    pub(super) fn origin(&self, run: &RunId) -> Option<ShadowOrigin> {
        self.notes().origins.get(run).cloned()
    }

    /// Returns the runs that will ask for no more shadows. Only a few are looked at, since this is
    /// asked often.
    pub(super) fn origins_at_rest(&self) -> Vec<RunId> {
        let mut runs = Vec::new();
        for (run, origin) in self.notes().origins.iter().take(MAX_ORIGINS / 10) {
            if origin.is_at_rest() {
                runs.push(run.clone());
            }
        }
        runs
    }

    pub(super) fn forget_origins(&self, runs: &[RunId]) {
        let origins = &mut self.notes().origins;
        for run in runs {
            origins.remove(run);
        }
    }

    /// Returns whether a subject is news, and if so takes note that it is warned of.
    pub(super) fn should_warn_of(&self, subject: &str) -> bool {
        let warned_at = &mut self.notes().warned_at;
        let last = warned_at.get(subject);
        if last.is_some_and(|at| at.elapsed() < WARNING_INTERVAL) {
            return false;
        }
        warned_at.insert(subject.to_owned(), Instant::now());
        true
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.0.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
