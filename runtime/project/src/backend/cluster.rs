//! Wiring PostgreSQL and Temporal.

use std::collections::BTreeMap;
use std::sync::Arc;

use stipule_cluster::{PostgresStore, Temporal, TemporalSettings, Tls};
use stipule_engine::Store;
use stipule_sqlite::SqliteStore;

use super::Backend;
use crate::config::{BackendConfig, from_environment};
use crate::{Error, Result};

pub(super) fn connect(BackendConfig { postgres, temporal }: BackendConfig) -> Result<Backend> {
    let mut backend = Backend::default();
    if let Some(variable) = postgres {
        backend.store = (Arc::new(open(&variable)?) as Arc<dyn Store>).into();
    }
    if let Some(config) = temporal {
        let key = config
            .key_variable
            .map(|variable| secret("Temporal's API key", &variable))
            .transpose()?;
        let tls = config.tls.map(|it| Tls {
            authority: it.authority,
            identity: it.identity,
            server_name: it.server_name,
        });
        let settings = TemporalSettings {
            address: config.address,
            namespace: config.namespace,
            task_queue: config.task_queue,
            tls,
        };
        backend.dispatcher = Some(Arc::new(Temporal::new(settings, key)));
    }
    Ok(backend)
}

pub(super) async fn copy(
    source: SqliteStore,
    variable: &str,
) -> Result<BTreeMap<&'static str, u64>> {
    let (target, (send, rows)) = (open(variable)?, tokio::sync::mpsc::channel(2));
    let export = async {
        let sending = send.clone();
        let exported = source
            .export(move |rows| sending.blocking_send(Ok(Some(rows))).is_ok())
            .await;
        _ = send.send(exported.map(|()| None)).await;
    };
    Ok(tokio::join!(target.import(rows), export).0?)
}

fn open(variable: &str) -> Result<PostgresStore> {
    let url = secret("PostgreSQL's URL", variable)?;
    Ok(PostgresStore::new(&url, variable)?)
}

fn secret(what: &str, variable: &str) -> Result<String> {
    let unset = || {
        Error::usage(format!(
            "{what} belongs in the environment variable `{variable}`, which is not set"
        ))
    };
    from_environment(variable).ok_or_else(|| unset().help(format!("export {variable}=…")))
}
