//! Taking in the rows of another store, all or none.

use std::collections::BTreeMap;

use stipule_engine::store::{Rows, StoreError, TABLES};
use tokio::sync::{Mutex, mpsc};

use super::fault::Fault;
use super::transaction::Transaction;
use super::values::Value;

/// `None` says that there are no more. A channel that closes without it has broken off.
pub(super) type Source = mpsc::Receiver<Result<Option<Rows>, StoreError>>;

pub(super) async fn import(
    transaction: Transaction,
    source: &Mutex<Option<Source>>,
) -> Result<BTreeMap<&'static str, u64>, Fault> {
    let broken = || Fault::Refused("the copy broke off, and nothing was stored".to_owned());
    let mut source = source.lock().await.take().ok_or_else(broken)?;
    let lock = format!(
        "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK {} IN EXCLUSIVE MODE",
        TABLES.join(", ")
    );
    transaction.script(&lock).await?;
    for table in TABLES {
        if !transaction
            .query(&format!("SELECT FROM {table} LIMIT 1"), &[])
            .await?
            .is_empty()
        {
            let why = format!(
                "the PostgreSQL store has {table} already, and a copy goes only into an empty store"
            );
            return Err(Fault::Store(StoreError::Unavailable(why)));
        }
    }
    let mut counts = BTreeMap::from(TABLES.map(|table| (table, 0)));
    while let Some(Rows { table, json }) = source
        .recv()
        .await
        .ok_or_else(broken)?
        .map_err(Fault::Store)?
    {
        let insert = format!(
            "INSERT INTO {table} SELECT * FROM json_populate_recordset(NULL::{table}, $1::text::json)"
        );
        *counts.entry(table).or_default() += transaction
            .client()?
            .execute_typed(&insert, &[json.typed()])
            .await?;
    }
    for table in TABLES
        .into_iter()
        .filter(|table| !["contents", "answers"].contains(table))
    {
        let go_on = format!(
            "SELECT setval(pg_get_serial_sequence('{table}', 'number'), max(number)) FROM {table}; ANALYZE {table}"
        );
        transaction.script(&go_on).await?;
    }
    transaction.commit().await.map(|()| counts)
}
