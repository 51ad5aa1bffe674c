//! The ways in which a store can fail.

use stipule_contracts::Digest;

use crate::RunId;

/// The reason why a store could not do what it was asked.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The caller's lease has ended, so nothing was written.
    #[error("another process has taken over the run")]
    Fenced,
    /// The run is not in the store. Callers find a run before they ask for more of it, so it has
    /// been deleted in between.
    #[error("run {0} is no longer in the store; it has been pruned")]
    Pruned(RunId),
    /// A write has named a blob that the store does not have, so nothing was written.
    #[error("the file {0} is not in the store")]
    MissingBlob(Digest),
    /// A new run would have had to wait for its turn, which its workflow does not allow. Nothing
    /// was written.
    #[error(
        "workflow `{workflow}` is busy with run {holder}, which has the same concurrency key, and \
         its `when_busy` is `reject`"
    )]
    QueueBusy {
        /// The name of the workflow.
        workflow: String,
        /// The first run in the queue.
        holder: RunId,
    },
    /// Something in the store cannot be read.
    #[error("the store is damaged: {0}")]
    Damaged(String),
    /// A later version of stipule has written the store.
    #[error(
        "the store has format {found}, but this version of stipule supports formats only up to \
         {known}; upgrade stipule"
    )]
    TooNew {
        /// The store's format.
        found: u32,
        /// The latest format that this version reads.
        known: u32,
    },
    /// The database cannot be reached, or has refused the operation. Another try may succeed.
    #[error("{0}")]
    Unavailable(String),
}

impl StoreError {
    /// Returns the error for a rollout that is asked for by number and does not exist.
    pub fn missing_rollout(number: u32) -> Self {
        Self::Damaged(format!("rollout {number} is missing"))
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(error.to_string())
    }
}
