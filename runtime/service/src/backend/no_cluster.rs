//! What stands in for PostgreSQL and Temporal in a build without the `cluster` feature.

use std::collections::BTreeMap;
use std::sync::Arc;

use stipule_engine::Store;
use stipule_engine::dispatch::Dispatcher;
use stipule_sqlite::SqliteStore;
use stipule_workspace::{BackendConfig, Error, Result, TemporalConfig};

pub(super) fn postgres(_: &BackendConfig) -> Result<Arc<dyn Store>> {
    Err(not_built_in())
}

pub(super) fn temporal(_: &TemporalConfig) -> Result<Arc<dyn Dispatcher>> {
    Err(not_built_in())
}

pub(super) async fn copy(_: SqliteStore, _: &BackendConfig) -> Result<BTreeMap<&'static str, u64>> {
    Err(not_built_in())
}

fn not_built_in() -> Error {
    Error::not_configured(
        "`stipule.yaml` asks for PostgreSQL or Temporal, and this stipule was built without them",
    )
    .with_help("reinstall with `cargo install --locked --path . --features cluster`")
}
