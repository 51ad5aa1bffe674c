//! Connecting to PostgreSQL and Temporal.

use std::collections::BTreeMap;
use std::sync::Arc;

use stipule_cluster::{PostgresStore, Temporal, TemporalSettings, Tls};
use stipule_engine::Store;
use stipule_engine::dispatch::Dispatcher;
use stipule_sqlite::SqliteStore;
use stipule_workspace::{BackendConfig, Result, TemporalConfig};

/// Makes the PostgreSQL store. It connects when it is first used.
pub(super) fn postgres(config: &BackendConfig) -> Result<Arc<dyn Store>> {
    Ok(Arc::new(open_postgres(config)?))
}

/// Makes the client of Temporal. It connects when it is first used.
pub(super) fn temporal(config: &TemporalConfig) -> Result<Arc<dyn Dispatcher>> {
    let api_key = config.api_key()?;
    let tls = config.tls.clone().map(|tls| Tls {
        authority: tls.authority,
        identity: tls.identity,
        server_name: tls.server_name,
    });
    let settings = TemporalSettings {
        address: config.address.clone(),
        namespace: config.namespace.clone(),
        task_queue: config.task_queue.clone(),
        tls,
    };
    Ok(Arc::new(Temporal::new(settings, api_key)))
}

/// Streams the rows of `source` into PostgreSQL, and returns how many each table has.
pub(super) async fn copy(
    source: SqliteStore,
    config: &BackendConfig,
) -> Result<BTreeMap<&'static str, u64>> {
    let target = open_postgres(config)?;
    let (sender, receiver) = tokio::sync::mpsc::channel(2);

    let export = async {
        let row_sender = sender.clone();
        let exported = source
            .export(move |rows| row_sender.blocking_send(Ok(Some(rows))).is_ok())
            .await;

        // The import commits only once it is told that the export has ended well.
        _ = sender.send(exported.map(|()| None)).await;
    };
    let (imported, ()) = tokio::join!(target.import(receiver), export);
    Ok(imported?)
}

fn open_postgres(config: &BackendConfig) -> Result<PostgresStore> {
    let url = config.postgres_url()?.unwrap_or_default();
    let variable = config.postgres_variable.as_deref().unwrap_or_default();
    Ok(PostgresStore::new(&url, variable)?)
}
