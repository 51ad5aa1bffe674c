//! What `doctor` asks: whether a run could be stored.

use std::time::Duration;

use stipule_engine::store::{StoreError, TABLES};

use super::database::Database;
use super::fault::Fault;
use super::migrating::FORMAT;
use super::transaction::Transaction;

const COMMIT_PATIENCE: Duration = Duration::from_secs(10);

const MISSING_RIGHTS: &str = "SELECT privilege || ' on stipule.' || name
        FROM unnest($1) AS name, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
        WHERE NOT has_table_privilege(name, privilege)
    UNION ALL SELECT 'EXECUTE on stipule.' || proname FROM pg_proc
        WHERE pronamespace = 'stipule'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')";

pub(super) async fn examine(database: &Database) -> Result<String, StoreError> {
    let runs = database.with(try_writing).await?;
    Ok(format!(
        "PostgreSQL at {} takes writes, in format {FORMAT}; runs: {runs}",
        database.place()
    ))
}

/// Commits as a driver does, over several round trips, and returns the number of runs.
async fn try_writing(transaction: Transaction) -> Result<i64, Fault> {
    let mut tables = TABLES.to_vec();
    tables.push("drivers");
    if let Some(missing) = transaction.query(MISSING_RIGHTS, &[&tables]).await?.first() {
        let right: &str = missing.get(0);
        return Err(Fault::Refused(format!(
            "its role lacks {right}; grant that, or connect as the tables' owner"
        )));
    }

    let runs = transaction
        .query_one("SELECT count(*) FROM runs", &[])
        .await?
        .get(0);
    transaction
        .script("INSERT INTO drivers VALUES ('doctor', 0, now()); DELETE FROM drivers WHERE name = 'doctor'")
        .await?;

    match tokio::time::timeout(COMMIT_PATIENCE, transaction.commit()).await {
        Ok(committed) => committed.map(|()| runs),
        Err(_) => Err(Fault::Refused(
            "a commit does not end; check that its synchronous standby runs".to_owned(),
        )),
    }
}
