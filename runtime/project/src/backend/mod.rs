//! Where a project's runs are kept, and who drives them.

#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
mod worker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use stipule_engine::dispatch::{Dispatcher, Reason};
use stipule_engine::{RunId, Store};
use stipule_sqlite::SqliteStore;

pub use self::worker::WorkerOptions;
use crate::{Error, Project, Result, STATE_FOLDER};

/// It is chosen once, so a process keeps its store whatever becomes of `stipule.yaml`.
#[derive(Default)]
pub(crate) struct Backend {
    /// Empty until a SQLite store is first needed.
    store: OnceLock<Arc<dyn Store>>,
    dispatcher: Option<Arc<dyn Dispatcher>>,
}

impl Project {
    /// Fails if the store or Temporal cannot be used.
    pub async fn reach(&self) -> Result<()> {
        if let Some(store) = self.existing_store()? {
            store.courses().await?;
        }
        if let Some(dispatcher) = &self.backend()?.dispatcher {
            dispatcher.reach().await?;
        }
        Ok(())
    }

    /// Copies the SQLite store in `.stipule/` into the empty PostgreSQL store that `stipule.yaml`
    /// names, whole or not at all. Gives the number of rows in each table. The SQLite store stays
    /// as it is.
    pub async fn copy_store(&self) -> Result<BTreeMap<&'static str, u64>> {
        let variable = self.backend_config()?.postgres.ok_or_else(|| {
            Error::usage("`stipule.yaml` names no store to copy into")
                .help("add `store: {postgres: {url_env: DATABASE_URL}}`")
        })?;
        if !SqliteStore::exists(&self.state_folder()) {
            return Err(Error::usage(format!(
                "there is no store in `{}` to copy",
                self.state_folder().display()
            )));
        }
        cluster::copy(SqliteStore::open(&self.state_folder())?, &variable).await
    }

    pub(crate) fn store(&self) -> Result<&Arc<dyn Store>> {
        let store = &self.backend()?.store;
        if let Some(store) = store.get() {
            return Ok(store);
        }
        let opened = SqliteStore::open(&self.state_folder())?;
        Ok(store.get_or_init(|| Arc::new(opened)))
    }

    /// Merely looking makes no SQLite store.
    pub(crate) fn existing_store(&self) -> Result<Option<&Arc<dyn Store>>> {
        let exists =
            self.backend()?.store.get().is_some() || SqliteStore::exists(&self.state_folder());
        exists.then(|| self.store()).transpose()
    }

    /// Absent if this process drives its runs itself.
    pub(crate) fn dispatcher(&self) -> Result<Option<&Arc<dyn Dispatcher>>> {
        Ok(self
            .backend()?
            .dispatcher
            .as_ref()
            .filter(|_| !self.drives_itself))
    }

    /// What is to be dispatched is stored already, and the workers will find it even if this fails.
    pub(crate) async fn hand_over(&self, dispatcher: &dyn Dispatcher, run: &RunId, reason: Reason) {
        if let Err(error) = dispatcher.dispatch(run, reason).await {
            self.warn(&format!(
                "run {run} is stored, and goes on once a worker finds it: {error}"
            ));
        }
    }

    fn backend(&self) -> Result<&Backend> {
        if let Some(backend) = self.backend.get() {
            return Ok(backend);
        }
        let config = self.backend_config()?;
        let backend = if config.postgres.is_some() {
            cluster::connect(config)?
        } else {
            Backend::default()
        };
        Ok(self.backend.get_or_init(|| backend))
    }

    fn state_folder(&self) -> PathBuf {
        self.root().join(STATE_FOLDER)
    }
}
