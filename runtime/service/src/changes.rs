//! Subscribing to a store that may not exist yet.

use std::time::Duration;

use stipule_engine::store::{Subscription, Topic};

use crate::backend::Backend;

/// How often a process looks for a SQLite store that no run has made yet.
const MISSING_STORE_INTERVAL: Duration = Duration::from_millis(500);

/// A subscription to one topic of the store. It makes no store, and waits for one if need be.
pub struct Changes {
    backend: Backend,
    topic: Topic,
    subscription: Option<Subscription>,
}

impl Changes {
    /// Subscribes. Do this before reading what the topic is about, so that no change is missed.
    pub(crate) async fn subscribe(backend: &Backend, topic: Topic) -> Self {
        let mut changes = Self {
            backend: backend.clone(),
            topic,
            subscription: None,
        };
        changes.try_to_subscribe().await;
        changes
    }

    /// Returns once something may have changed since the last call.
    pub async fn changed(&mut self) {
        if let Some(subscription) = &mut self.subscription {
            return subscription.changed().await;
        }

        // A store that appears, or that cannot be opened, counts as a change.
        tokio::time::sleep(MISSING_STORE_INTERVAL).await;
        self.try_to_subscribe().await;
    }

    async fn try_to_subscribe(&mut self) {
        if let Ok(Some(store)) = self.backend.existing_store().await {
            self.subscription = Some(store.subscribe(self.topic.clone()));
        }
    }
}
