//! Bytes that are stored once by digest, outside the log.

use async_trait::async_trait;
use stipule_contracts::Digest;

use super::StoreError;
use crate::Timestamp;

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
