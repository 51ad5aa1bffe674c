//! Small facts about requests, which every process of a project can read.
//!
//! They share the store's cache with models' answers. Pruning deletes them, so their absence must
//! always be safe.

use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use stipule_contracts::Digest;
use stipule_engine::Timestamp;
use stipule_engine::store::StoreError;

use crate::{Project, Result};

impl Project {
    /// Stores a memo in place of any earlier one with this name. It may be deleted once `lifetime`
    /// has passed.
    pub async fn write_memo(
        &self,
        name: &str,
        memo: &impl Serialize,
        lifetime: Duration,
    ) -> Result<()> {
        let text = serde_json::to_string(memo).map_err(StoreError::from)?;
        let now = Timestamp::now();
        Ok(self
            .store()?
            .cache_answer(key(name), text, now, now.after(lifetime))
            .await?)
    }

    /// Returns the memo with this name, if it was written at `since` or later.
    pub async fn read_memo<T: DeserializeOwned>(
        &self,
        name: &str,
        since: Timestamp,
    ) -> Result<Option<T>> {
        let Some(text) = self.store()?.cached_answer(&key(name), since).await? else {
            return Ok(None);
        };
        Ok(Some(serde_json::from_str(&text).map_err(StoreError::from)?))
    }
}

fn key(name: &str) -> Digest {
    Digest::of(&json!(["memo", name]))
}
