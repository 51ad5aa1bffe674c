//! The order in which transactions take their locks, so that no two wait for each other.
//!
//! 1. The process's own row in `drivers`.
//! 2. The rows of follow-ups, in the order of their numbers.
//! 3. The names of subjects, queues and idempotency keys, all in one statement.
//! 4. The lock on contents, and the rows of new runs.
//! 5. The rows of stored runs, in the order of their ids.
//! 6. New series and the rows of decisions, in the order of their runs.
//! 7. The rows of rollouts, in the order of their numbers, all in one statement.
//! 8. The rows of samples, in the order of their numbers.
//!
//! Every lock ends with its transaction, so they all work through a pooler.

use super::fault::Fault;
use super::transaction::Transaction;

/// Locks some names.
pub(super) async fn lock_names(transaction: &Transaction, names: Vec<&str>) -> Result<(), Fault> {
    if !names.is_empty() {
        let sql = "SELECT FROM lock_names($1)";
        transaction.query(sql, &[&names]).await?;
    }
    Ok(())
}

/// Locks the rows of some runs.
pub(super) async fn lock_runs(transaction: &Transaction, runs: Vec<&str>) -> Result<(), Fault> {
    if !runs.is_empty() {
        let sql = "SELECT FROM runs WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE";
        transaction.query(sql, &[&runs]).await?;
    }
    Ok(())
}
