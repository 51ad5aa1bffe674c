//! Waiting for something in the store to change.
//!
//! A store tells its [`Notifier`] of each of its own commits, which wakes the subscribers at once.
//! The commits of other processes are found by a watcher, which polls the store's [`Probe`] on
//! behalf of all subscribers.

mod subscribers;
#[expect(clippy::disallowed_methods, reason = "runs become due as time passes")]
mod watcher;

use std::sync::{Arc, Weak};

use tokio::sync::watch;

use self::subscribers::{Kind, Subscribers};
use self::watcher::Watcher;
pub use self::watcher::{Mark, Probe};
use super::Sending;
use crate::{RunId, Status};

/// The part of a store that reports changes.
pub trait ChangeFeed: Send + Sync {
    /// Starts to follow a topic. This is cheap, and does not touch the database.
    ///
    /// To miss nothing, subscribe first, then read the store, and then wait.
    fn subscribe(&self, topic: Topic) -> Subscription;
}

/// Something that a subscriber can wait for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Topic {
    /// The run's entries, inbox or status change, it is offered its turn, its driver dies, or it is
    /// deleted.
    Run(RunId),
    /// The run gets a message. The subscriber is woken again and again while one is unread.
    /// This topic is for the run's driver, whose own commits do not wake it.
    Inbox(RunId),
    /// The set of due runs changes. The subscriber is woken again and again while any run is due.
    Due,
    /// A version is published, or a rollout's routing changes.
    Registry,
    /// A firing becomes pending. The subscriber is woken again and again while any is.
    Firings,
    /// A notice becomes due. The subscriber is woken again and again while any is.
    Notices,
    /// This process stores a follow-up, or one can be adopted. The subscriber is woken again and
    /// again while any can.
    FollowUps,
}

/// One subscriber's interest in a topic.
pub struct Subscription {
    notifier: Notifier,
    topic: Topic,
    receiver: watch::Receiver<()>,
}

impl Subscription {
    /// Returns once the topic has changed since the subscription was made or this last returned.
    ///
    /// It may also return when nothing has changed. While the store cannot be reached, it returns
    /// about once a second, so that the caller reads the store and sees the error. Cancelling it
    /// loses no change.
    pub async fn changed(&mut self) {
        self.notifier.ensure_watcher(Kind::of(&self.topic));
        // The sender lives for as long as the topic has a subscriber.
        _ = self.receiver.changed().await;
    }

    /// Returns whether [`changed`](Self::changed) would return at once, and takes that change.
    pub fn take_change(&mut self) -> bool {
        // Without a watcher, nobody has looked at what other processes did.
        let was_unwatched = self.notifier.ensure_watcher(Kind::of(&self.topic));
        let has_changed = self.receiver.borrow_and_update().has_changed();
        has_changed || was_unwatched
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.notifier.subscribers.remove(&self.topic);
    }
}

/// Wakes the subscribers of one store. The store calls it after each commit.
#[derive(Clone)]
pub struct Notifier {
    subscribers: Arc<Subscribers>,
    /// This is weak, so that a subscription does not keep a store open.
    probe: Weak<dyn Probe>,
}

impl Notifier {
    /// Makes a notifier that finds the changes of other processes through `probe`.
    pub fn new<P: Probe + 'static>(probe: &Arc<P>) -> Self {
        let probe: Weak<P> = Arc::downgrade(probe);
        Self {
            subscribers: Arc::default(),
            probe,
        }
    }

    /// Implements [`ChangeFeed::subscribe`].
    pub fn subscribe(&self, topic: Topic) -> Subscription {
        Subscription {
            notifier: self.clone(),
            receiver: self.subscribers.add(&topic),
            topic,
        }
    }

    /// Reports that a run was admitted or appended to, with an entry of this status.
    pub fn appended(&self, run: &RunId, status: Status) {
        self.subscribers.wake_run(run);
        // The watcher finds a waiting or pending run when its time has come.
        if status == Status::Interrupted {
            self.subscribers.wake_all(Kind::Due);
        }
    }

    /// Reports that a run was claimed.
    pub fn claimed(&self, run: &RunId) {
        self.subscribers.wake_run(run);
        self.subscribers.wake_all(Kind::Due);
    }

    /// Reports that a run has got a message.
    pub fn posted(&self, run: &RunId) {
        self.subscribers.mark_unconfirmed(run);
        self.subscribers.wake_run(run);
        self.subscribers.wake(&Topic::Inbox(run.clone()));
        self.subscribers.wake_all(Kind::Due);
    }

    /// Reports that some runs were deleted.
    pub fn deleted_runs(&self) {
        self.subscribers.wake_all(Kind::Run);
        self.subscribers.wake_all(Kind::Due);
    }

    /// Reports that a version was published, or that a routing has changed.
    pub fn registry_changed(&self) {
        self.subscribers.wake_all(Kind::Registry);
        // The change may be a rollback, which comes with a notice.
        self.notices_due();
    }

    /// Reports that these runs have been offered their turns.
    pub fn turns_offered(&self, runs: &[RunId]) {
        for run in runs {
            self.subscribers.wake_run(run);
            self.subscribers.wake_all(Kind::Due);
        }
    }

    /// Reports the outcome of sending an event.
    pub fn event_sent(&self, sending: &Sending) {
        if let Sending::Stored { woken } = sending {
            for run in woken {
                self.posted(run);
            }
        }
    }

    /// Reports that a firing has become pending.
    pub fn firing_pending(&self) {
        self.subscribers.wake_all(Kind::Firings);
    }

    /// Reports that some notices have become due.
    pub fn notices_due(&self) {
        self.subscribers.wake_all(Kind::Notices);
    }

    /// Reports that this process has stored some follow-ups.
    pub fn follow_ups_stored(&self) {
        self.subscribers.wake_all(Kind::FollowUps);
    }

    /// Starts the watcher for a kind of topic unless it runs. Returns whether it did not run.
    fn ensure_watcher(&self, kind: Kind) -> bool {
        if !self.subscribers.start_watching(kind) {
            return false;
        }

        let watcher = Watcher::new(kind, Arc::clone(&self.subscribers), self.probe.clone());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(watcher.run());
        }
        true
    }
}
