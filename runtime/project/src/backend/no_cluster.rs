//! What stands in for PostgreSQL and Temporal in a build without them.

use std::collections::BTreeMap;

use stipule_sqlite::SqliteStore;

use super::Backend;
use crate::config::BackendConfig;
use crate::{Error, Result};

pub(super) fn connect(_: BackendConfig) -> Result<Backend> {
    Err(absent())
}

pub(super) async fn copy(_: SqliteStore, _: &str) -> Result<BTreeMap<&'static str, u64>> {
    Err(absent())
}

fn absent() -> Error {
    Error::usage(
        "`stipule.yaml` asks for PostgreSQL or Temporal, and this stipule was built without them",
    )
    .help("build them in: `cargo install --locked --path . --features cluster`")
}
