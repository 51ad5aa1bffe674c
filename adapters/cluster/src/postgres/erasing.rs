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
use super::transaction::Transaction;

/// The tables that hold anything of a run.
const TABLES: [&str; 7] = [
    "runs", "entries", "inbox", "contents", "samples", "feedback", "answers",
];

/// The columns with a run's text. The planner's statistics keep samples of their values.
const TEXT_COLUMNS: [(&str, &str); 4] = [
    ("entries", "events"),
    ("inbox", "request"),
    ("contents", "body"),
    ("answers", "answer"),
];

const READER_PATIENCE: Duration = Duration::from_secs(30);
const READER_INTERVAL: Duration = Duration::from_millis(100);

pub(super) async fn erase(database: &Database) -> Result<(), StoreError> {
    outlast_older_transactions(database).await?;
    database.with(rewrite).await?;

    // PostgreSQL skips this with a warning, unless the role owns the database.
    database
        .maintain("VACUUM (FULL, SKIP_LOCKED) pg_catalog.pg_statistic")
        .await
}

/// A rewrite keeps every deleted row that an open transaction could still see.
async fn outlast_older_transactions(database: &Database) -> Result<(), StoreError> {
    let now = database
        .write("SELECT (txid_current() % 4294967296)::text", &[])
        .await?;
    let now: Option<String> = now.first().map(|row| row.get(0));
    let older = "SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND usesysid IS NOT NULL AND pid <> pg_backend_pid()
        AND greatest(age(backend_xmin), age(backend_xid)) > age($1::text::xid)";

    let started = Instant::now();
    while let Some(session) = database.read(older, &[&now]).await?.pop() {
        if started.elapsed() > READER_PATIENCE {
            let pid: i32 = session.get(0);
            return Err(StoreError::Unavailable(format!(
                "PostgreSQL's process {pid} keeps a transaction open"
            )));
        }
        tokio::time::sleep(READER_INTERVAL).await;
    }
    Ok(())
}

async fn rewrite(transaction: Transaction) -> Result<(), Fault> {
    // Every commit of a driver starts at `drivers`, so none can claim a run from here on. The
    // timeout is short because everybody else queues up behind a lock that is being waited for.
    let lock = format!(
        "SET LOCAL lock_timeout = '500ms'; LOCK drivers IN EXCLUSIVE MODE; LOCK {} IN ACCESS EXCLUSIVE MODE",
        TABLES.join(", ")
    );
    if let Err(error) = transaction.client()?.batch_execute(&lock).await {
        if error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE) {
            return Err(Fault::Passing(
                "another session keeps the tables locked".to_owned(),
            ));
        }
        return Err(error.into());
    }

    let mut script = String::from("SET LOCAL statement_timeout = 0;");
    for table in TABLES {
        script += &format!(
            "CLUSTER {table} USING {table}_pkey; ALTER TABLE {table} SET WITHOUT CLUSTER;"
        );
    }
    // Giving a column the type that it has changes nothing, except that its statistics are dropped.
    for (table, column) in TEXT_COLUMNS {
        script += &format!("ALTER TABLE {table} ALTER {column} TYPE text;");
    }
    // No driver could renew its lease meanwhile, so each gets that time back.
    script += "UPDATE drivers SET alive_until = alive_until + (clock_timestamp() - now()) WHERE alive_until > now()";
    transaction.script(&script).await?;
    transaction.commit().await
}
