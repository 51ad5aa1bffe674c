//! The connection that reads. It is apart from the writer's, so that a read never waits for another
//! process's commit.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use rusqlite::Connection;
use stipule_engine::store::StoreError;

use crate::database;
use crate::drivers::Drivers;
use crate::fault::Fault;

pub(crate) struct Reader(Arc<Shared>);

/// What a read takes along to its thread.
struct Shared {
    file: PathBuf,
    /// It is opened by the first read.
    connection: Mutex<Option<Connection>>,
    drivers: Arc<Drivers>,
}

impl Reader {
    pub(crate) fn new(file: PathBuf, drivers: Arc<Drivers>) -> Self {
        Self(Arc::new(Shared {
            file,
            connection: Mutex::default(),
            drivers,
        }))
    }

    /// Returns a reader with a connection of its own, for a read that takes long.
    pub(crate) fn another(&self) -> Self {
        Self::new(self.0.file.clone(), Arc::clone(&self.0.drivers))
    }

    /// Does `work` on a thread that may block.
    pub(crate) async fn read<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Connection, &Drivers) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, StoreError> {
        let shared = Arc::clone(&self.0);
        let result = match tokio::task::spawn_blocking(move || shared.read(work)).await {
            Ok(result) => result,
            Err(crash) => Err(io::Error::other(crash).into()),
        };
        result.map_err(|fault| fault.explain(&self.0.file))
    }
}

impl Shared {
    fn read<T>(
        &self,
        work: impl FnOnce(&Connection, &Drivers) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        let mut slot = self
            .connection
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        let connection = match &mut *slot {
            Some(connection) => connection,
            empty => empty.insert(database::connect(&self.file)?),
        };
        work(connection, &self.drivers)
    }
}
