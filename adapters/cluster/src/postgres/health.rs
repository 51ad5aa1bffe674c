//! What `doctor` asks: whether a run could be stored.

use std::time::Duration;

use stipule_engine::store::{Health, StoreError, all_tables};

use super::database::Database;
use super::fault::Fault;
use super::migrations::FORMAT;
use super::transaction::Transaction;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

const MISSING_RIGHTS: &str = "
    SELECT privilege || ' on stipule.' || name
    FROM unnest($1) AS name, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS privilege
    WHERE NOT has_table_privilege(name, privilege)
    UNION ALL
    SELECT 'EXECUTE on stipule.' || proname FROM pg_proc
    WHERE pronamespace = 'stipule'::regnamespace AND NOT has_function_privilege(oid, 'EXECUTE')";

const TRIAL_WRITE: &str = "
    INSERT INTO drivers VALUES ('doctor', 0, now());
    DELETE FROM drivers WHERE name = 'doctor'";

pub(super) async fn check(database: &Database) -> Result<Health, StoreError> {
    let runs = database.transact(try_writing).await?;
    Ok(Health::Server {
        name: format!("PostgreSQL at {}", database.location()),
        format: FORMAT,
        runs: runs.cast_unsigned(),
    })
}

/// Commits as a driver does, over several round trips, and returns the number of runs.
async fn try_writing(transaction: Transaction) -> Result<i64, Fault> {
    check_rights(&transaction).await?;
    let count = "SELECT count(*) FROM runs";
    let runs = transaction.query_one(count, &[]).await?.get(0);

    transaction.script(TRIAL_WRITE).await?;
    let Ok(committed) = tokio::time::timeout(COMMIT_TIMEOUT, transaction.commit()).await else {
        let message = "a commit did not finish; check that the synchronous standby is running";
        return Err(Fault::Refused(message.to_owned()));
    };
    committed?;
    Ok(runs)
}

async fn check_rights(transaction: &Transaction) -> Result<(), Fault> {
    let mut tables: Vec<_> = all_tables().collect();
    tables.push("drivers");

    if let Some(missing) = transaction.query(MISSING_RIGHTS, &[&tables]).await?.first() {
        let right: &str = missing.get(0);
        let message =
            format!("its role lacks {right}; grant that, or connect as the tables' owner");
        return Err(Fault::Refused(message));
    }
    Ok(())
}
