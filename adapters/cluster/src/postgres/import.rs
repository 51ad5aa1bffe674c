//! Taking in the rows of another store, all or none.

use std::collections::BTreeMap;

use stipule_engine::store::{MAIN_TABLES, Rows, StoreError, all_tables};
use tokio::sync::{Mutex, mpsc};

use super::database::Database;
use super::fault::Fault;
use super::transaction::Transaction;
use super::values::Value;

/// The rows to import. `None` says that there are no more.
pub(super) type Source = mpsc::Receiver<Result<Option<Rows>, StoreError>>;

type Counts = BTreeMap<&'static str, u64>;

/// The tables whose column `number` comes from a sequence.
const NUMBERED_TABLES: &[&str] = &[
    "runs",
    "entries",
    "inbox",
    "releases",
    "rollouts",
    "samples",
    "feedback",
    "pin_sets",
    "events",
    "turns",
    "firings",
    "notices",
    "follow_ups",
];

/// A run may have been admitted after events that have expired since. A new event's number must be
/// higher than theirs too, or the run would not get it.
const CONTINUE_EVENT_NUMBERS: &str = "
    SELECT setval(
        pg_get_serial_sequence('events', 'number'),
        greatest((SELECT max(number) FROM events), (SELECT max(events_after) FROM runs), 1)
    )";

pub(super) async fn import(database: &Database, source: Source) -> Result<Counts, StoreError> {
    // The rows can be read only once, so they are used up by the first try.
    let source = Mutex::new(Some(source));
    database
        .transact(|transaction| try_import(transaction, &source))
        .await
}

async fn try_import(
    transaction: Transaction,
    source: &Mutex<Option<Source>>,
) -> Result<Counts, Fault> {
    let mut source = source.lock().await.take().ok_or_else(broken_off)?;
    lock_empty_tables(&transaction).await?;

    let mut counts: Counts = MAIN_TABLES.into_iter().map(|table| (table, 0)).collect();
    loop {
        let received = source.recv().await.ok_or_else(broken_off)?;
        let Some(rows) = received? else { break };

        let inserted = insert(&transaction, &rows).await?;
        if let Some(count) = counts.get_mut(rows.table) {
            *count += inserted;
        }
    }

    for table in NUMBERED_TABLES {
        let continue_numbers = format!(
            "SELECT setval(pg_get_serial_sequence('{table}', 'number'), max(number)) FROM {table};
             ANALYZE {table}"
        );
        transaction.script(&continue_numbers).await?;
    }
    transaction.script(CONTINUE_EVENT_NUMBERS).await?;
    transaction.script("ANALYZE decisions").await?;
    transaction.commit().await?;
    Ok(counts)
}

fn broken_off() -> Fault {
    Fault::Refused("the copy was interrupted, and nothing was stored".to_owned())
}

async fn lock_empty_tables(transaction: &Transaction) -> Result<(), Fault> {
    let tables = all_tables().collect::<Vec<_>>().join(", ");
    let lock = format!(
        "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK {tables} IN EXCLUSIVE MODE"
    );
    transaction.script(&lock).await?;

    for table in all_tables() {
        let any_row = format!("SELECT FROM {table} LIMIT 1");
        if !transaction.query(&any_row, &[]).await?.is_empty() {
            let message = format!(
                "the PostgreSQL store already has {table}, but the copy needs an empty store"
            );
            return Err(StoreError::Unavailable(message).into());
        }
    }
    Ok(())
}

/// Inserts some rows, and returns their number.
async fn insert(transaction: &Transaction, rows: &Rows) -> Result<u64, Fault> {
    let table = rows.table;
    let sql = format!(
        "INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::text::json)"
    );
    let client = transaction.client()?;
    Ok(client.execute_typed(&sql, &[rows.json.typed()]).await?)
}
