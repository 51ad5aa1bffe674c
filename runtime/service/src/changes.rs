//! Subscribing to a store that may not exist yet.

use std::time::Duration;

use stipule_engine::store::{Subscription, Topic};
use tokio::time::{Instant, sleep_until};

use crate::backend::Backend;

/// How soon the store is tried again if no run has made it yet, or if reading it has failed.
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// A subscription to one topic of the store. It makes no store, and waits for one if need be.
pub struct Changes {
    backend: Backend,
    topic: Topic,
    subscription: Option<Subscription>,
    /// When to wake without a change. It is kept here so that a cancelled wait does not put it off.
    retry_at: Option<Instant>,
}

impl Changes {
    /// Subscribes. Do this before reading what the topic is about, so that no change is missed.
    pub(crate) async fn subscribe(backend: &Backend, topic: Topic) -> Self {
        let mut changes = Self {
            backend: backend.clone(),
            topic,
            subscription: None,
            retry_at: None,
        };
        changes.try_to_subscribe().await;
        changes
    }

    /// Returns once something may have changed since the last call. While there is no store to
    /// subscribe to, it returns twice a second. It is safe to cancel.
    pub async fn changed(&mut self) {
        let retry = sleep_until_if_set(self.retry_at);
        match &mut self.subscription {
            Some(subscription) => {
                tokio::select! {
                    () = subscription.changed() => {}
                    () = retry => {}
                }
                self.retry_at = None;
            }
            None => {
                retry.await;
                self.try_to_subscribe().await;
            }
        }
    }

    /// Makes the next wait end soon, with or without a change. A caller whose read has failed
    /// needs this, because the store reports each change only once.
    pub(crate) fn retry_soon(&mut self) {
        self.retry_at = Some(Instant::now() + RETRY_INTERVAL);
    }

    async fn try_to_subscribe(&mut self) {
        match self.backend.existing_store().await {
            Ok(Some(store)) => {
                self.subscription = Some(store.subscribe(self.topic.clone()));
                self.retry_at = None;
            }
            Ok(None) | Err(_) => self.retry_soon(),
        }
    }
}

/// Sleeps until the deadline, or for ever if there is none.
pub(crate) async fn sleep_until_if_set(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}
