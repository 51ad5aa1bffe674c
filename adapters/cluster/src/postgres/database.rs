//! The pool of connections, and outlasting a restart or a failover of the server.

use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use deadpool::managed::{Pool, PoolError};
use futures::{FutureExt, TryFutureExt};
use stipule_engine::store::StoreError;
use stipule_support::Redactor;
use tokio::sync::OnceCell;
use tokio_postgres::Row;
use tokio_postgres::types::FromSqlOwned;

use super::connection::{Address, Connector};
use super::fault::Fault;
use super::migrations::{self, FORMAT, HAS_FORMAT, READ_FORMAT};
use super::transaction::{Access, Transaction};
use super::values::Values;

const MAX_CONNECTIONS: usize = 8;

/// How long a server that has answered before is waited for, so that a result in hand outlasts its
/// restart.
const OUTAGE_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RETRY_PAUSE: Duration = Duration::from_millis(250);

/// The way to the database, for everything in this process.
pub(super) struct Database {
    pool: Pool<Connector>,
    /// The name of the environment variable that has the address.
    variable: String,
    redactor: Redactor,
    migrated: OnceCell<()>,
}

impl Database {
    pub(super) fn new(url: &str, variable: &str) -> Result<Self, StoreError> {
        let unusable = |cause: String| {
            let message =
                format!("`{variable}` is not a valid PostgreSQL connection string: {cause}");
            StoreError::Unavailable(message)
        };
        let address = Address::parse(url, &environment_variable).map_err(unusable)?;
        let pool = Pool::builder(Connector::new(address))
            .max_size(MAX_CONNECTIONS)
            .build()
            .map_err(|error| unusable(error.to_string()))?;

        let redactor = Redactor::default();
        redactor.add(url);
        Ok(Self {
            pool,
            variable: variable.to_owned(),
            redactor,
            migrated: OnceCell::new(),
        })
    }

    /// Returns the servers and the database's name, without any credentials.
    pub(super) fn location(&self) -> &str {
        &self.address().location
    }

    /// Connects and migrates, unless that has been done. It fails at once if the server cannot be
    /// reached, since at the first use that is most likely a mistake.
    pub(super) async fn open(&self) -> Result<(), StoreError> {
        let migrated = self.migrated.get_or_try_init(|| self.migrate().boxed());
        let Err(fault) = migrated.await else {
            return Ok(());
        };

        let advice = self.advice_for(&fault);
        Err(match self.explain(fault) {
            StoreError::Unavailable(cause) => StoreError::Unavailable(format!("{cause}; {advice}")),
            other => other,
        })
    }

    /// Does `work` in a transaction, which it must end. After a transient fault, it does so again.
    pub(super) async fn transact<T, F>(
        &self,
        work: impl Fn(Transaction) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let result = self.try_transact(work).await;
        result.map_err(|fault| self.explain(fault))
    }

    /// Does the same as [`Self::transact`], and tries again if the answer to its commit is lost.
    /// The work must find what it has stored before, and not store it twice.
    pub(super) async fn transact_until_known<T, F>(
        &self,
        work: impl Fn(Transaction) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let attempt = |transaction| {
            work(transaction).map_err(|fault| match fault {
                Fault::InDoubt(_) => Fault::Transient(fault.to_string()),
                other => other,
            })
        };
        self.transact(attempt).await
    }

    /// Does the same as [`Self::transact`], for a caller that needs the kind of a fault.
    pub(super) async fn try_transact<T, F>(
        &self,
        work: impl Fn(Transaction) -> F,
    ) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        let attempt = || async {
            let transaction = self.connect().await?.begin().await?;
            work(transaction).await
        };
        self.retry(attempt).await
    }

    /// Runs one statement that changes nothing.
    pub(super) async fn read(
        &self,
        sql: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let rows = self.retry(|| self.run(Access::Read, sql, values)).await;
        rows.map_err(|fault| self.explain(fault))
    }

    /// Reads the first column of the first row, if there is a row.
    pub(super) async fn read_value<T: FromSqlOwned>(
        &self,
        sql: &str,
        values: &Values<'_>,
    ) -> Result<Option<T>, StoreError> {
        let rows = self.read(sql, values).await?;
        Ok(rows.first().map(|row| row.get(0)))
    }

    /// Does the same as [`Self::read`], but does not wait for a server that is away.
    pub(super) async fn read_once(
        &self,
        sql: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        self.open().await?;
        let rows = self.run(Access::Read, sql, values).await;
        rows.map_err(|fault| self.explain(fault))
    }

    /// Runs one statement, which may take effect twice.
    pub(super) async fn write(
        &self,
        sql: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let rows = self.retry(|| self.run(Access::Write, sql, values)).await;
        rows.map_err(|fault| self.explain(fault))
    }

    /// Runs a command that cannot be inside a transaction.
    pub(super) async fn maintain(&self, command: &str) -> Result<(), StoreError> {
        let attempt = || async { self.connect().await?.run_outside(command).await };
        let result = self.retry(attempt).await;
        result.map_err(|fault| self.explain(fault))
    }

    /// Returns an error that names the database, and has no secret in it.
    pub(super) fn explain(&self, fault: Fault) -> StoreError {
        if let Fault::Store(error) = fault {
            return error;
        }
        let location = self.location();
        let cause = self.redactor.redact(&fault.to_string());
        StoreError::Unavailable(format!("cannot use PostgreSQL at {location}: {cause}"))
    }

    /// Says what to check after a fault at the first use.
    fn advice_for(&self, fault: &Fault) -> String {
        let variable = &self.variable;
        if fault.is_tls() {
            return format!(
                "in `{variable}`, set `sslrootcert=FILE` to the server's certificate authority, or \
                 choose another `sslmode`"
            );
        }
        if let Some(file) = self.address().ignored_password_file() {
            let file = file.display();
            return format!(
                "check `{variable}`, and run `chmod 600 {file}`, because that file is ignored \
                 while other users can read it"
            );
        }
        format!("check `{variable}` and its `sslmode`, and that the server is running")
    }

    fn address(&self) -> &Address {
        &self.pool.manager().address
    }

    async fn connect(&self) -> Result<Transaction, Fault> {
        // Connecting takes a large future, which would otherwise be a part of every caller's.
        match self.pool.get().boxed().await {
            Ok(connection) => Ok(Transaction::new(connection, self.address().wants_read_only)),
            Err(PoolError::Backend(fault)) => Err(fault),
            Err(other) => Err(Fault::Refused(other.to_string())),
        }
    }

    /// Makes one try at one statement.
    async fn run(&self, access: Access, sql: &str, values: &Values<'_>) -> Result<Vec<Row>, Fault> {
        self.connect().await?.run_single(access, sql, values).await
    }

    /// Repeats an attempt for as long as a restart or a failover could explain its faults.
    async fn retry<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.open().await?;

        let mut failing_since = None;
        loop {
            let fault = match catch_panic(attempt()).await {
                Ok(value) => return Ok(value),
                Err(fault) => fault,
            };
            if !fault.may_be_failover() {
                return Err(fault);
            }

            if failing_since.is_none() {
                let cause = self.redactor.redact(&fault.to_string());
                tracing::warn!(database = self.location(), %cause, "reconnecting to PostgreSQL");
            }
            if failing_since.get_or_insert_with(Instant::now).elapsed() >= OUTAGE_TIMEOUT {
                return Err(fault);
            }

            // The idle connections lead to the same server, and each could take as long to fail.
            self.pool.retain(|_, _| false);
            tokio::time::sleep(MAX_RETRY_PAUSE.mul_f64(fastrand::f64())).await;
        }
    }

    async fn migrate(&self) -> Result<(), Fault> {
        if self.stored_format().await? == FORMAT {
            return Ok(());
        }
        let transaction = self.connect().await?.begin().await?;
        migrations::migrate(transaction).await
    }

    /// Returns the format of the tables, or zero if there are none.
    async fn stored_format(&self) -> Result<u32, Fault> {
        let rows = self.run(Access::Read, HAS_FORMAT, &[]).await?;
        let has_format = rows.first().is_some_and(|row| row.get(0));
        if !has_format {
            return Ok(0);
        }
        migrations::format(&self.run(Access::Read, READ_FORMAT, &[]).await?)
    }
}

/// Turns a panic into a fault. Whatever the work has half done is in a transaction, which is rolled
/// back.
fn catch_panic<T>(
    work: impl Future<Output = Result<T, Fault>>,
) -> impl Future<Output = Result<T, Fault>> {
    AssertUnwindSafe(work).catch_unwind().map(|caught| {
        let message = "an operation crashed, and none of its changes were stored";
        caught.unwrap_or_else(|_| Err(Fault::Refused(message.to_owned())))
    })
}

fn environment_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}
