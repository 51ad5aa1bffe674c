//! The table of who is subscribed to what.

use std::collections::HashSet;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;
use tokio::sync::{Notify, watch};

use super::Topic;
use crate::RunId;

/// A kind of topic. All topics of one kind are polled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Run,
    Inbox,
    Due,
    Registry,
    Firings,
    Notices,
    FollowUps,
}

impl Kind {
    pub(super) fn of(topic: &Topic) -> Self {
        match topic {
            Topic::Run(_) => Self::Run,
            Topic::Inbox(_) => Self::Inbox,
            Topic::Due => Self::Due,
            Topic::Registry => Self::Registry,
            Topic::Firings => Self::Firings,
            Topic::Notices => Self::Notices,
            Topic::FollowUps => Self::FollowUps,
        }
    }
}

#[derive(Default)]
pub(super) struct Subscribers {
    runs: Mutex<Group>,
    inboxes: Mutex<Group>,
    due: Mutex<Group>,
    registry: Mutex<Group>,
    firings: Mutex<Group>,
    notices: Mutex<Group>,
    follow_ups: Mutex<Group>,
    /// The runs whose subscribers may have read a state that the watcher has never seen. The
    /// watcher cannot compare with that state, so it wakes them after its next look.
    unconfirmed: Mutex<HashSet<RunId>>,
    /// Tells the watcher that `unconfirmed` has grown.
    pub(super) has_unconfirmed: Notify,
}

/// The topics of one kind that have subscribers.
#[derive(Default)]
struct Group {
    channels: HashMap<Topic, Channel>,
    is_watched: bool,
}

#[derive(Default)]
struct Channel {
    sender: watch::Sender<()>,
    subscribers: usize,
}

impl Subscribers {
    pub(super) fn add(&self, topic: &Topic) -> watch::Receiver<()> {
        let receiver = {
            let mut group = self.group(Kind::of(topic));
            let channel = group.channels.entry(topic.clone()).or_default();
            channel.subscribers += 1;
            channel.sender.subscribe()
        };

        if let Topic::Run(run) = topic {
            self.mark_unconfirmed(run);
        }
        receiver
    }

    pub(super) fn remove(&self, topic: &Topic) {
        let mut group = self.group(Kind::of(topic));
        let Some(channel) = group.channels.get_mut(topic) else {
            return;
        };
        channel.subscribers -= 1;
        if channel.subscribers > 0 {
            return;
        }

        group.channels.remove(topic);
        if let Topic::Run(run) = topic {
            lock(&self.unconfirmed).remove(run);
        }
    }

    pub(super) fn is_empty(&self, kind: Kind) -> bool {
        self.group(kind).channels.is_empty()
    }

    /// Returns the runs that have subscribers to [`Topic::Run`].
    pub(super) fn followed_runs(&self) -> Vec<RunId> {
        let mut runs = Vec::new();
        for topic in self.group(Kind::Run).channels.keys() {
            if let Topic::Run(run) = topic {
                runs.push(run.clone());
            }
        }
        runs
    }

    pub(super) fn mark_unconfirmed(&self, run: &RunId) {
        let group = self.group(Kind::Run);
        if group.channels.contains_key(&Topic::Run(run.clone())) {
            lock(&self.unconfirmed).insert(run.clone());
            self.has_unconfirmed.notify_one();
        }
    }

    pub(super) fn take_unconfirmed(&self) -> HashSet<RunId> {
        std::mem::take(&mut lock(&self.unconfirmed))
    }

    pub(super) fn wake(&self, topic: &Topic) {
        if let Some(channel) = self.group(Kind::of(topic)).channels.get(topic) {
            channel.sender.send_replace(());
        }
    }

    /// Wakes the subscribers to [`Topic::Run`]. Every commit calls this, and there usually are
    /// none.
    pub(super) fn wake_run(&self, run: &RunId) {
        if !self.is_empty(Kind::Run) {
            self.wake(&Topic::Run(run.clone()));
        }
    }

    pub(super) fn wake_all(&self, kind: Kind) {
        for channel in self.group(kind).channels.values() {
            channel.sender.send_replace(());
        }
    }

    /// Notes that a kind has a watcher. Returns false if it has one already.
    pub(super) fn start_watching(&self, kind: Kind) -> bool {
        let was_watched = std::mem::replace(&mut self.group(kind).is_watched, true);
        !was_watched
    }

    /// Notes that a kind's watcher has ended. Any subscribers are woken, so that they start another
    /// when they wait again.
    pub(super) fn stop_watching(&self, kind: Kind) {
        self.group(kind).is_watched = false;
        self.wake_all(kind);
    }

    fn group(&self, kind: Kind) -> MutexGuard<'_, Group> {
        lock(match kind {
            Kind::Run => &self.runs,
            Kind::Inbox => &self.inboxes,
            Kind::Due => &self.due,
            Kind::Registry => &self.registry,
            Kind::Firings => &self.firings,
            Kind::Notices => &self.notices,
            Kind::FollowUps => &self.follow_ups,
        })
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
