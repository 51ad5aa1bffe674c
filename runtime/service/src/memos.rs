//! Small facts about requests, which every process of a project can read.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::Timestamp;
use stipule_engine::store::{NewAnswer, StoreError};
use stipule_workspace::Result;

use crate::backend::Backend;

/// Reads and writes memos.
///
/// They share the store's cache with the answers of models. Pruning deletes them, so a missing
/// memo must always be safe.
#[derive(Clone)]
pub struct Memos {
    pub(crate) backend: Backend,
}

impl Memos {
    /// Stores a memo in place of any earlier one with this name. It may be deleted once `lifetime`
    /// has passed.
    pub async fn write(&self, name: &str, memo: &impl Serialize, lifetime: Duration) -> Result<()> {
        let now = Timestamp::now();
        let entry = NewAnswer {
            key: cache_key(name),
            answer: serde_json::to_string(memo).map_err(StoreError::from)?,
            stored_at: now,
            expires_at: now.after(lifetime),
        };
        Ok(self.backend.store().await?.put_answer(entry).await?)
    }

    /// Returns the memo with this name, if it was written at `since` or later.
    pub async fn read<T: DeserializeOwned>(
        &self,
        name: &str,
        since: Timestamp,
    ) -> Result<Option<T>> {
        let store = self.backend.store().await?;
        let Some(text) = store.cached_answer(&cache_key(name), since).await? else {
            return Ok(None);
        };
        Ok(Some(serde_json::from_str(&text).map_err(StoreError::from)?))
    }
}

fn cache_key(name: &str) -> Digest {
    Digest::of(&json!(["memo", name]))
}
