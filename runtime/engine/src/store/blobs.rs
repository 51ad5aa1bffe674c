//! Bytes that are stored once by digest, outside the log.

use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::try_join_all;
use stipule_contracts::Digest;
use stipule_contracts::skill::FileContents;

use super::{Admitted, Entry, Finishing, FollowUpLease, FollowUpResult, NewRun, Store, StoreError};
use crate::Timestamp;

/// How long the files of a skill are kept before a run or a release is tied to them.
const FILE_HOLD: Duration = Duration::from_secs(3600);
/// This many files are sent at once, so that they share a commit.
const FILES_AT_ONCE: usize = 64;

/// The part of a store that holds blobs.
///
/// A blob is stored first. It is then tied to a run by [`Entry::blobs`](super::Entry::blobs) or
/// by the run's [`Pins`](super::Pins), or to a release by
/// [`NewRelease::blobs`](super::NewRelease::blobs). A write that names a missing blob fails with
/// [`StoreError::MissingBlob`]. A blob is deleted with the last run that uses it, unless a release
/// has it.
#[async_trait]
pub trait BlobStore: Send + Sync {
    /// Stores a blob unless it is there already, and holds it either way.
    async fn put_blob(&self, blob: NewBlob) -> Result<(), StoreError>;

    /// Returns a blob's bytes, or nothing if the store does not have it.
    async fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>, StoreError>;
}

/// A blob on its way into a store.
#[derive(Clone, Debug)]
pub struct NewBlob {
    /// The name of the bytes. The store trusts the caller that equal digests mean equal bytes.
    pub digest: Digest,
    /// The blob's content.
    pub bytes: Vec<u8>,
    /// The store keeps the blob until this time even if nothing uses it, so that the caller can
    /// tie it to a run. The hold ends when the blob is next tied.
    pub held_until: Timestamp,
}

/// Stores the files of a skill, so that a run or a release can be tied to them.
#[expect(clippy::disallowed_methods, reason = "it reads the clock")]
pub async fn put_files(store: &dyn Store, files: &FileContents) -> Result<(), StoreError> {
    let held_until = Timestamp::now().after(FILE_HOLD);
    let files: Vec<_> = files.iter().collect();

    for chunk in files.chunks(FILES_AT_ONCE) {
        let mut puts = Vec::new();
        for (digest, bytes) in chunk {
            puts.push(store.put_blob(NewBlob {
                digest: (*digest).clone(),
                bytes: bytes.to_vec(),
                held_until,
            }));
        }
        try_join_all(puts).await?;
    }
    Ok(())
}

/// Stores a new run. The files of its skills are sent only if the store lacks one of them, which is
/// so for the first run of a working copy, and after the last such run has been deleted.
pub(crate) async fn admit_run(
    store: &dyn Store,
    run: NewRun,
    entry: Entry,
) -> Result<Admitted, StoreError> {
    if !run.pins.files().is_empty() {
        match store.admit(run.clone(), entry.clone()).await {
            Err(StoreError::MissingBlob(_)) => put_files(store, run.pins.files()).await?,
            outcome => return outcome,
        }
    }
    store.admit(run, entry).await
}

/// Finishes a follow-up. The files of a shadow's skills are sent only if the store lacks one.
pub async fn finish_follow_up(
    store: &dyn Store,
    lease: &FollowUpLease,
    result: FollowUpResult,
) -> Result<Finishing, StoreError> {
    if let Some((run, _)) = &result.shadow
        && !run.pins.files().is_empty()
    {
        match store.finish_follow_up(lease, result.clone()).await {
            Err(StoreError::MissingBlob(_)) => put_files(store, run.pins.files()).await?,
            outcome => return outcome,
        }
    }
    store.finish_follow_up(lease, result).await
}
