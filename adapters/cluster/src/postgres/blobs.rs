//! The statements that store blobs and tie them to runs.

use stipule_contracts::Digest;
use stipule_engine::RunId;
use stipule_engine::store::{MAX_COMMIT_BYTES, NewBlob};

use super::fault::Fault;
use super::transaction::Transaction;
use super::values::{column, millis};

const HOLD: &str = "
    INSERT INTO blob_holds (digest, held_until) VALUES ($1, $2)
    ON CONFLICT (digest) DO UPDATE SET held_until = greatest(blob_holds.held_until, $2)";

pub(super) async fn put(transaction: Transaction, blob: &NewBlob) -> Result<(), Fault> {
    if blob.bytes.len() > MAX_COMMIT_BYTES {
        return Err(Fault::too_large());
    }
    let digest = blob.digest.as_str();
    transaction.script("SELECT share_contents_lock()").await?;

    // The bytes are sent only if they are new.
    let find = "SELECT FROM blobs WHERE digest = $1";
    if transaction.query(find, &[&digest]).await?.is_empty() {
        let insert = "INSERT INTO blobs (digest, bytes) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        let bytes = blob.bytes.as_slice();
        transaction.query(insert, &[&digest, &bytes]).await?;
    }

    let held_until = millis(blob.held_until);
    transaction.query(HOLD, &[&digest, &held_until]).await?;
    transaction.commit().await
}

/// Keeps each blob for as long as its run exists. It fails if one of them is missing.
pub(super) async fn tie_to_runs(
    transaction: &Transaction,
    uses: &[(&RunId, &Digest)],
) -> Result<(), Fault> {
    if uses.is_empty() {
        return Ok(());
    }
    let runs = column(uses, |(run, _)| &run.0);
    let digests = column(uses, |(_, digest)| digest.as_str());

    let end_holds = "SELECT FROM end_holds($1)";
    transaction.query(end_holds, &[&digests]).await?;
    let insert = "INSERT INTO run_blobs SELECT * FROM unnest($1, $2) ON CONFLICT DO NOTHING";
    transaction.query(insert, &[&runs, &digests]).await?;
    Ok(())
}
