//! Making deleted rows unreadable in the tables' files.
//!
//! A plain `VACUUM` only marks their space as free, so the tables are rewritten. `CLUSTER` does
//! that as `VACUUM FULL` does, but inside a transaction, which can also keep the drivers from being
//! taken for dead while they wait for it.

use std::time::{Duration, Instant};

use stipule_engine::store::StoreError;
use tokio_postgres::error::SqlState;

use super::database::Database;
use super::fault::Fault;
use super::migrations::{EXTEND_LEASES, PAUSE_DRIVERS};
use super::transaction::Transaction;

/// The tables that hold anything of a run.
const TABLES: &[&str] = &[
    "runs",
    "entries",
    "inbox",
    "contents",
    "samples",
    "feedback",
    "answers",
    "pin_sets",
    "pins",
    "blobs",
    "blob_holds",
    "run_blobs",
    "events",
    "listeners",
    "taken_events",
    "turns",
    "firings",
    "firing_blobs",
    "notices",
    "follow_ups",
    "decisions",
];

/// The planner's statistics keep samples of the columns with a run's data. Giving a column the type
/// that it has changes nothing, except that its statistics are dropped.
const DROP_STATISTICS: &str = "
    ALTER TABLE entries ALTER events TYPE text;
    ALTER TABLE inbox ALTER request TYPE text;
    ALTER TABLE contents ALTER body TYPE text;
    ALTER TABLE answers ALTER answer TYPE text;
    ALTER TABLE events ALTER name TYPE text, ALTER key TYPE text, ALTER request TYPE text;
    ALTER TABLE firings ALTER reason TYPE text, ALTER payload TYPE text;
    ALTER TABLE feedback ALTER expect TYPE text, ALTER note TYPE text, ALTER error TYPE text;
    ALTER TABLE follow_ups ALTER payload TYPE text;
    ALTER TABLE blobs ALTER bytes TYPE bytea;";

/// Gives the sessions whose transactions are older than the transaction id `$1`.
const OLDER_SESSIONS: &str = "
    SELECT pid FROM pg_stat_activity
    WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
        AND greatest(age(backend_xmin), age(backend_xid)) > age($1::text::xid)";

/// How long a transaction that can still see the deleted rows is waited for.
const READER_TIMEOUT: Duration = Duration::from_secs(30);
const READER_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn erase(database: &Database) -> Result<(), StoreError> {
    wait_for_older_transactions(database).await?;
    database.transact(rewrite).await?;

    // PostgreSQL skips this with a warning, unless the role owns the database.
    database
        .maintain("VACUUM (FULL, SKIP_LOCKED) pg_catalog.pg_statistic")
        .await
}

/// A rewrite keeps every deleted row that an open transaction could still see.
async fn wait_for_older_transactions(database: &Database) -> Result<(), StoreError> {
    let new_id = "SELECT (txid_current() % 4294967296)::text";
    let rows = database.write(new_id, &[]).await?;
    let current_id: Option<String> = rows.first().map(|row| row.get(0));

    let started = Instant::now();
    while let Some(session) = database.read(OLDER_SESSIONS, &[&current_id]).await?.pop() {
        if started.elapsed() > READER_TIMEOUT {
            let pid: i32 = session.get("pid");
            let message = format!("PostgreSQL's process {pid} keeps a transaction open");
            return Err(StoreError::Unavailable(message));
        }
        tokio::time::sleep(READER_INTERVAL).await;
    }
    Ok(())
}

async fn rewrite(transaction: Transaction) -> Result<(), Fault> {
    lock_tables(&transaction).await?;

    let mut script = String::from("SET LOCAL statement_timeout = 0;");
    for table in TABLES {
        script += &format!("CLUSTER {table} USING {table}_pkey;");
        script += &format!("ALTER TABLE {table} SET WITHOUT CLUSTER;");
    }
    script += DROP_STATISTICS;
    script += EXTEND_LEASES;
    transaction.script(&script).await?;
    transaction.commit().await
}

/// The timeout is short, because everybody else queues up behind a lock that is being waited for.
async fn lock_tables(transaction: &Transaction) -> Result<(), Fault> {
    let tables = TABLES.join(", ");
    let script = format!(
        "SET LOCAL lock_timeout = '500ms'; {PAUSE_DRIVERS}; LOCK {tables} IN ACCESS EXCLUSIVE MODE"
    );
    match transaction.client()?.batch_execute(&script).await {
        Ok(()) => Ok(()),
        Err(error) if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) => {
            let message = "another session keeps the tables locked";
            Err(Fault::Transient(message.to_owned()))
        }
        Err(error) => Err(error.into()),
    }
}
