//! Answers that may be used again for a while.

use async_trait::async_trait;
use stipule_contracts::Digest;

use super::StoreError;
use crate::Timestamp;

/// The part of a store that caches answers. It may forget any of them at any time.
#[async_trait]
pub trait AnswerCache: Send + Sync {
    /// Returns the answer under a key, if it was stored at `since` or later.
    async fn cached_answer(
        &self,
        key: &Digest,
        since: Timestamp,
    ) -> Result<Option<String>, StoreError>;

    /// Stores an answer, and forgets those that have expired by the time of this one.
    async fn put_answer(&self, answer: NewAnswer) -> Result<(), StoreError>;
}

/// An answer on its way into the cache.
#[derive(Clone, Debug)]
pub struct NewAnswer {
    /// The digest of the question. A later answer under the same key replaces this one.
    pub key: Digest,
    /// The text to return for the key.
    pub answer: String,
    /// The present time.
    pub stored_at: Timestamp,
    /// The time after which nobody needs the answer.
    pub expires_at: Timestamp,
}
