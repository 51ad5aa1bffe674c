//! The pool of connections, migrations, and outlasting a restart of the server.

use std::error::Error;
use std::panic::AssertUnwindSafe;
use std::time::{Duration, Instant};

use deadpool_postgres::{Client, GenericClient, Hook, HookError, Manager, Pool, PoolError, Runtime, Transaction};
use futures::FutureExt;
use stipule_engine::store::StoreError;
use stipule_redaction::Redactor;
use tokio::sync::OnceCell;
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;

/// The script at index `n` takes a store from format `n` to the next.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql")];
pub(super) const FORMAT: u32 = MIGRATIONS.len() as u32;

const MOST_CONNECTIONS: usize = 8;
/// A server can take the connection and then say nothing.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server that has been there is waited for, so that a result in hand outlasts its restart.
const PATIENCE: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The timeout frees the locks of a process that is paused in the middle of a transaction.
const SESSION: &str = "SET search_path = stipule; SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub(super) type Values<'a> = [&'a (dyn ToSql + Sync)];

pub(super) enum Fault {
    /// Nothing was committed, and another try may go through.
    Passing(String),
    /// The server went away during a commit.
    InDoubt(String),
    Refused(String),
    Store(StoreError),
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(said) = error.as_db_error() else {
            let cause = std::iter::successors(Some(&error as &dyn Error), |&it| it.source()).last();
            let is_lost = error.is_closed() || error.source().is_some_and(|it| it.is::<std::io::Error>());
            let why = cause.unwrap_or(&error).to_string();
            return if is_lost { Self::Passing(why) } else { Self::Refused(why) };
        };
        // Of the connection, a conflict with another transaction, or the server going down or coming up.
        let is_passing = ["08", "40", "57P"].iter().any(|class| said.code().code().starts_with(class))
            || [SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT, SqlState::TOO_MANY_CONNECTIONS].contains(said.code());
        if is_passing { Self::Passing(said.message().to_owned()) } else { Self::Refused(said.message().to_owned()) }
    }
}

impl From<PoolError> for Fault {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) | PoolError::PostCreateHook(HookError::Backend(error)) => error.into(),
            _ => Self::Passing("it does not answer".to_owned()),
        }
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Store(error.into())
    }
}

pub(super) struct Database {
    pool: Pool,
    pub place: String,
    /// The environment variable with its address.
    variable: String,
    redactor: Redactor,
    migrated: OnceCell<()>,
}

impl Database {
    pub(super) fn new(url: &str, variable: &str) -> Result<Self, StoreError> {
        let unusable =
            |why: String| StoreError::Unavailable(format!("`{variable}` does not name a PostgreSQL database: {why}"));
        let Address { config, tls, place } = Address::parse(url).map_err(unusable)?;
        let pool = Pool::builder(Manager::new(config, MakeRustlsConnect::new(tls)))
            .max_size(MOST_CONNECTIONS)
            .runtime(Runtime::Tokio1)
            .create_timeout(Some(HANDSHAKE_TIMEOUT))
            .post_create(Hook::async_fn(|client, _| {
                Box::pin(async { client.batch_execute(SESSION).await.map_err(HookError::Backend) })
            }));
        let pool = pool.build().map_err(|error| unusable(error.to_string()))?;

        let redactor = Redactor::default();
        redactor.add(url);
        Ok(Self { pool, place, variable: variable.to_owned(), redactor, migrated: OnceCell::new() })
    }

    /// The first use fails at once if the server cannot be reached, since that is most likely a mistake.
    pub(super) async fn open(&self) -> Result<(), StoreError> {
        let opened = self.migrated.get_or_try_init(async || migrate(self.pool.get().await?).await).await;
        opened.copied().map_err(|fault| match self.explain(fault) {
            StoreError::Unavailable(why) if why.contains("TLS") || why.contains("certificate") => {
                StoreError::Unavailable(format!(
                    "{why}; in `{}`, name its authority with `sslrootcert=FILE`, or choose another `sslmode`",
                    self.variable
                ))
            }
            StoreError::Unavailable(why) => {
                StoreError::Unavailable(format!("{why}; check `{}`, and that the server runs", self.variable))
            }
            other => other,
        })
    }

    /// Does `work` again for as long as its faults may pass.
    pub(super) async fn persist<T, F>(&self, work: impl Fn(Client) -> F) -> Result<T, Fault>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.open().await.map_err(Fault::Store)?;
        let mut failing_since = None;
        loop {
            // Whatever crashed work has half done is in a transaction, which is rolled back.
            let attempt = AssertUnwindSafe(async { work(self.pool.get().await?).await }).catch_unwind().await;
            let crashed = |_| Err(Fault::Refused("an operation has crashed, and none of it was stored".to_owned()));
            match attempt.unwrap_or_else(crashed) {
                Err(Fault::Passing(_)) if failing_since.get_or_insert_with(Instant::now).elapsed() < PATIENCE => {
                    tokio::time::sleep(RETRY_INTERVAL.mul_f64(fastrand::f64())).await;
                }
                result => return result,
            }
        }
    }

    pub(super) async fn with<T, F>(&self, work: impl Fn(Client) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, Fault>>,
    {
        self.persist(work).await.map_err(|fault| self.explain(fault))
    }

    /// One statement, which may be made twice.
    pub(super) async fn query(&self, statement: &str, values: &Values<'_>) -> Result<Vec<Row>, StoreError> {
        self.with(|client| async move { query(&client, statement, values).await }).await
    }

    pub(super) fn explain(&self, fault: Fault) -> StoreError {
        let why = match fault {
            Fault::Store(error) => return error,
            Fault::Passing(why) | Fault::Refused(why) => why,
            Fault::InDoubt(why) => format!("it went away during a commit, which may have been stored ({why})"),
        };
        StoreError::Unavailable(format!("cannot use PostgreSQL at {}: {}", self.place, self.redactor.redact(&why)))
    }
}

pub(super) async fn query(
    client: &impl GenericClient,
    statement: &str,
    values: &Values<'_>,
) -> Result<Vec<Row>, Fault> {
    Ok(client.query(&client.prepare_cached(statement).await?, values).await?)
}

pub(super) async fn commit(transaction: Transaction<'_>) -> Result<(), Fault> {
    transaction.commit().await.map_err(|error| match error.into() {
        Fault::Passing(why) => Fault::InDoubt(why),
        other => other,
    })
}

/// Held until the transaction ends.
pub(super) async fn take_turn(transaction: &Transaction<'_>, at: &str) -> Result<(), Fault> {
    query(transaction, "SELECT pg_advisory_xact_lock(hashtext('stipule'), hashtext($1))", &[&at]).await.map(drop)
}

async fn migrate(mut client: Client) -> Result<(), Fault> {
    if format(&client).await? == FORMAT {
        return Ok(());
    }
    let transaction = client.transaction().await?;
    take_turn(&transaction, "format").await?;
    let found = transaction
        .query_one("SELECT current_setting('server_encoding'), to_regnamespace('stipule') IS NULL", &[])
        .await?;
    if !matches!(found.try_get(0)?, "UTF8" | "SQL_ASCII") {
        return Err(Fault::Refused("its encoding cannot hold all text, and should be UTF8".to_owned()));
    } else if found.try_get(1)? {
        transaction.batch_execute("CREATE SCHEMA stipule").await?;
    }
    transaction.batch_execute("CREATE TABLE IF NOT EXISTS format (number bigint NOT NULL)").await?;
    for script in &MIGRATIONS[format(&transaction).await? as usize..] {
        transaction.batch_execute(script).await?;
    }
    transaction.batch_execute(&format!("DELETE FROM format; INSERT INTO format VALUES ({FORMAT})")).await?;
    commit(transaction).await
}

async fn format(client: &impl GenericClient) -> Result<u32, Fault> {
    let found: i64 = match client.query_opt("SELECT number FROM format", &[]).await {
        Err(error) if error.code() == Some(&SqlState::UNDEFINED_TABLE) => 0,
        row => row?.map_or(Ok(0), |row| row.try_get(0))?,
    };
    match u32::try_from(found).unwrap_or(u32::MAX) {
        found if found > FORMAT => Err(Fault::Store(StoreError::TooNew { found, known: FORMAT })),
        found => Ok(found),
    }
}
