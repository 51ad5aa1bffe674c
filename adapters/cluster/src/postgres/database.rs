//! The pool of connections, and outlasting a restart or a failover of the server.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use deadpool::managed::{Pool, PoolError};
use futures::FutureExt;
use stipule_engine::store::StoreError;
use stipule_redaction::Redactor;
use tokio::sync::OnceCell;
use tokio_postgres::Row;

use super::connecting::{Address, Connector};
use super::fault::Fault;
use super::migrating::{self, FORMAT, HAS_FORMAT, READ_FORMAT};
use super::transaction::{Access, Transaction};
use super::values::Values;

const MOST_CONNECTIONS: usize = 8;
/// How long a server that has been there is waited for, so that a result in hand outlasts its
/// restart.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

pub(super) struct Database {
    pool: Pool<Connector>,
    /// The environment variable with its address.
    variable: String,
    redactor: Redactor,
    migrated: OnceCell<()>,
}

impl Database {
    pub(super) fn new(url: &str, variable: &str) -> Result<Self, StoreError> {
        let unusable = |why: String| {
            StoreError::Unavailable(format!(
                "`{variable}` does not name a PostgreSQL database: {why}"
            ))
        };
        let address = Address::parse(url, &|name| {
            std::env::var(name).ok().filter(|value| !value.is_empty())
        })
        .map_err(unusable)?;
        let pool = Pool::builder(Connector::new(address))
            .max_size(MOST_CONNECTIONS)
            .build();
        let pool = pool.map_err(|error| unusable(error.to_string()))?;

        let redactor = Redactor::default();
        redactor.add(url);
        Ok(Self {
            pool,
            variable: variable.to_owned(),
            redactor,
            migrated: OnceCell::new(),
        })
    }

    pub(super) fn place(&self) -> &str {
        &self.address().place
    }

    /// The first use fails at once if the server cannot be reached, since that is most likely a
    /// mistake.
    pub(super) async fn open(&self) -> Result<(), StoreError> {
        let Err(fault) = self
            .migrated
            .get_or_try_init(|| self.migrate().boxed())
            .await
        else {
            return Ok(());
        };

        let variable = &self.variable;
        let advice = if matches!(fault, Fault::Tls(_)) {
            format!(
                "in `{variable}`, name its authority with `sslrootcert=FILE`, or choose another `sslmode`"
            )
        } else if let Some(file) = self.address().ignored_password_file() {
            format!(
                "check `{variable}`, and `chmod 600 {}`, which is ignored while others may read it",
                file.display()
            )
        } else {
            format!("check `{variable}` and its `sslmode`, and that the server runs")
        };
        match self.explain(fault) {
            StoreError::Unavailable(why) => {
                Err(StoreError::Unavailable(format!("{why}; {advice}")))
            }
            other => Err(other),
        }
    }

    /// Does `work` in a transaction, which it must commit, and again for as long as its faults may
    /// pass.
    pub(super) async fn persist<T, F>(&self, work: impl Fn(Transaction) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.retry(|| async { work(self.connect().await?.begin().await?).await })
            .await
    }

    /// This is [`Self::persist`], with an error for people.
    pub(super) async fn with<T, F>(&self, work: impl Fn(Transaction) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.persist(work)
            .await
            .map_err(|fault| self.explain(fault))
    }

    /// Runs one statement that changes nothing.
    pub(super) async fn read(
        &self,
        statement: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let read = self
            .retry(|| self.once(Access::Read, statement, values))
            .await;
        read.map_err(|fault| self.explain(fault))
    }

    /// Runs one statement, which may take effect twice.
    pub(super) async fn write(
        &self,
        statement: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let written = self
            .retry(|| self.once(Access::Write, statement, values))
            .await;
        written.map_err(|fault| self.explain(fault))
    }

    /// Runs a command that cannot be inside a transaction.
    pub(super) async fn maintain(&self, command: &str) -> Result<(), StoreError> {
        let done = self
            .retry(|| async { self.connect().await?.instead(command).await })
            .await;
        done.map_err(|fault| self.explain(fault))
    }

    pub(super) fn explain(&self, fault: Fault) -> StoreError {
        if let Fault::Store(error) = fault {
            return error;
        }
        let why = self.redactor.redact(&fault.to_string());
        StoreError::Unavailable(format!("cannot use PostgreSQL at {}: {why}", self.place()))
    }

    fn address(&self) -> &Address {
        &self.pool.manager().address
    }

    async fn connect(&self) -> Result<Transaction, Fault> {
        // Connecting takes a large future, which would otherwise be a part of every caller's.
        match self.pool.get().boxed().await {
            Ok(connection) => Ok(Transaction::on(connection, self.address().wants_read_only)),
            Err(PoolError::Backend(fault)) => Err(fault),
            Err(other) => Err(Fault::Refused(other.to_string())),
        }
    }

    async fn once(
        &self,
        access: Access,
        statement: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, Fault> {
        self.connect().await?.only(access, statement, values).await
    }

    async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.open().await.map_err(Fault::Store)?;

        let mut failing_since = None;
        loop {
            // Whatever crashed work has half done is in a transaction, which is rolled back.
            let fault = match AssertUnwindSafe(attempt()).catch_unwind().await {
                Ok(Ok(value)) => return Ok(value),
                Ok(Err(fault)) => fault,
                Err(_) => {
                    Fault::Refused("an operation has crashed, and none of it was stored".to_owned())
                }
            };

            // A server that is being replaced may for a moment show the wrong certificate.
            let may_pass = fault.may_pass() || matches!(fault, Fault::Tls(_));
            if !may_pass || failing_since.get_or_insert_with(Instant::now).elapsed() >= PATIENCE {
                return Err(fault);
            }

            // The idle connections lead to the same server, and each could take as long to fail.
            self.pool.retain(|_, _| false);
            tokio::time::sleep(RETRY_INTERVAL.mul_f64(fastrand::f64())).await;
        }
    }

    async fn migrate(&self) -> Result<(), Fault> {
        let has_format = self
            .once(Access::Read, HAS_FORMAT, &[])
            .await?
            .iter()
            .any(|row| row.get(0));
        if has_format
            && migrating::format(&self.once(Access::Read, READ_FORMAT, &[]).await?)? == FORMAT
        {
            return Ok(());
        }
        migrating::migrate(self.connect().await?.begin().await?).await
    }
}
