//! Opening the store, and Temporal if the project uses it.

#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;

use std::collections::BTreeMap;
use std::sync::Arc;

use stipule_engine::Store;
use stipule_engine::dispatch::Dispatcher;
use stipule_engine::store::NoticeRoute;
use stipule_sqlite::SqliteStore;
use stipule_workspace::{BackendConfig, Error, NotifyConfig, ProjectDir, Result};
use tokio::sync::OnceCell;

use crate::blocking::blocking;

/// Where a project's runs are kept, and who drives them. Clones share their connections.
///
/// It is chosen once, on first use, so a process keeps its store whatever becomes of
/// `stipule.yaml`.
#[derive(Clone)]
pub struct Backend(Arc<Shared>);

struct Shared {
    dir: ProjectDir,
    cluster: OnceCell<Cluster>,
    sqlite: OnceCell<Arc<dyn Store>>,
}

/// The shared services that `stipule.yaml` names. A project on one machine has neither.
#[derive(Default)]
struct Cluster {
    postgres: Option<Arc<dyn Store>>,
    temporal: Option<Arc<dyn Dispatcher>>,
}

impl Backend {
    pub(crate) fn new(dir: &ProjectDir) -> Self {
        Self(Arc::new(Shared {
            dir: dir.clone(),
            cluster: OnceCell::new(),
            sqlite: OnceCell::new(),
        }))
    }

    /// Fails if the store or Temporal cannot be used.
    pub async fn check_reachable(&self) -> Result<()> {
        if let Some(store) = self.existing_store().await? {
            store.routings().await?;
        }
        if let Some(dispatcher) = self.dispatcher().await? {
            dispatcher.check_connection().await?;
        }
        Ok(())
    }

    /// Copies the SQLite store into the empty PostgreSQL store that `stipule.yaml` names, whole or
    /// not at all. Returns the number of rows in each table. The SQLite store stays as it is.
    pub async fn copy_to_postgres(&self) -> Result<BTreeMap<&'static str, u64>> {
        let config = self.config().await?;
        if config.postgres_variable.is_none() {
            return Err(
                Error::not_configured("`stipule.yaml` names no store to copy into")
                    .with_help("add `store: {postgres: {url_env: DATABASE_URL}}`"),
            );
        }

        let folder = self.0.dir.state_folder();
        if !SqliteStore::exists(&folder) {
            let message = format!("there is no store in `{}` to copy", folder.display());
            return Err(Error::not_found(message));
        }
        let source = blocking(move || Ok(SqliteStore::open(&folder)?)).await?;
        cluster::copy(source, &config).await
    }

    /// Sets where the notices of this process's commits go. A store that is not open yet reads the
    /// routes from `stipule.yaml` when it opens.
    pub fn set_notice_routes(&self, routes: Vec<NoticeRoute>) {
        if let Some(store) = self.opened_store() {
            store.notice_router().set_routes(routes);
        }
    }

    /// Returns whether this process may have stored a notice.
    pub fn has_stored_notices(&self) -> bool {
        self.opened_store()
            .is_some_and(|store| store.notice_router().has_stored_notices())
    }

    /// Returns the store, and makes a SQLite store if there is none yet.
    pub(crate) async fn store(&self) -> Result<&Arc<dyn Store>> {
        if let Some(store) = self.opened_store() {
            return Ok(store);
        }

        // Opening is rare, so its future is boxed to keep that of every run small.
        Box::pin(self.open_store()).await
    }

    /// Returns the store if there is one. A command that only reads makes no SQLite store.
    pub(crate) async fn existing_store(&self) -> Result<Option<&Arc<dyn Store>>> {
        let exists = self.0.sqlite.initialized()
            || self.cluster().await?.postgres.is_some()
            || SqliteStore::exists(&self.0.dir.state_folder());
        if !exists {
            return Ok(None);
        }
        Ok(Some(self.store().await?))
    }

    /// Returns Temporal, if its workers drive the project's runs.
    pub(crate) async fn dispatcher(&self) -> Result<Option<&Arc<dyn Dispatcher>>> {
        Ok(self.cluster().await?.temporal.as_ref())
    }

    /// Reads `store` and `engine` from `stipule.yaml`.
    pub(crate) async fn config(&self) -> Result<BackendConfig> {
        let dir = self.0.dir.clone();
        blocking(move || BackendConfig::load(&dir)).await
    }

    fn opened_store(&self) -> Option<&Arc<dyn Store>> {
        match self.0.sqlite.get() {
            Some(store) => Some(store),
            None => self.0.cluster.get()?.postgres.as_ref(),
        }
    }

    async fn open_store(&self) -> Result<&Arc<dyn Store>> {
        if let Some(postgres) = &self.cluster().await?.postgres {
            return Ok(postgres);
        }

        let open = || {
            let dir = self.0.dir.clone();
            blocking(move || {
                let folder = dir.state_folder();
                tracing::debug!(folder = %folder.display(), "opening the SQLite store");
                let store: Arc<dyn Store> = Arc::new(SqliteStore::open(&folder)?);
                load_notice_routes(&*store, &dir);
                Ok(store)
            })
        };
        self.0.sqlite.get_or_try_init(open).await
    }

    async fn cluster(&self) -> Result<&Cluster> {
        let connect = || {
            let dir = self.0.dir.clone();
            blocking(move || Cluster::new(&dir))
        };
        self.0.cluster.get_or_try_init(connect).await
    }
}

impl Cluster {
    fn new(dir: &ProjectDir) -> Result<Self> {
        let config = BackendConfig::load(dir)?;
        let mut cluster = Self::default();
        if config.postgres_variable.is_some() {
            let store = cluster::postgres(&config)?;
            load_notice_routes(&*store, dir);
            cluster.postgres = Some(store);
        }
        if let Some(temporal) = &config.temporal {
            cluster.temporal = Some(cluster::temporal(temporal)?);
        }
        Ok(cluster)
    }
}

/// Every command that writes may cause a notice, also one that reads no other settings.
fn load_notice_routes(store: &dyn Store, dir: &ProjectDir) {
    let routes = NotifyConfig::load(dir).routes();
    store.notice_router().set_routes(routes);
}
