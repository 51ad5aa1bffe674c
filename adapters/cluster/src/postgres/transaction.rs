//! Transactions that leave nothing on their session.
//!
//! Behind a pooler such as PgBouncer, each transaction may get another session, which other
//! applications use too. So every setting is local to its transaction, and no statement is prepared
//! under a name.

use deadpool::managed::Object;
use futures::future::join3;
use tokio_postgres::{Client, Row, SimpleQueryMessage};

use super::connection::{Connector, is_read_only};
use super::fault::Fault;
use super::values::Values;

/// The timeout frees the locks of a process that is paused in the middle of a transaction.
const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = stipule;
    SET LOCAL idle_in_transaction_session_timeout = '5s';
    SELECT set_config('synchronous_commit', 'on', true)
    WHERE current_setting('synchronous_commit') = 'off';
    SHOW transaction_read_only";

/// This is enough for a read whose `COMMIT` is sent along with it.
const BEGIN_READING: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    SET LOCAL search_path = stipule;
    SHOW transaction_read_only";

/// Whether a statement changes anything.
#[derive(Clone, Copy)]
pub(super) enum Access {
    Read,
    Write,
}

/// One transaction on a pooled connection.
///
/// Unless it ends well, its connection is closed. That rolls it back, and leaves a server that has
/// become read-only.
pub(super) struct Transaction {
    /// It is absent once it has gone back to the pool.
    connection: Option<Object<Connector>>,
    wants_read_only: bool,
}

impl Transaction {
    /// Takes a connection for a transaction that has yet to begin.
    pub(super) fn new(connection: Object<Connector>, wants_read_only: bool) -> Self {
        Self {
            connection: Some(connection),
            wants_read_only,
        }
    }

    pub(super) async fn begin(self) -> Result<Self, Fault> {
        let begun = self.client()?.simple_query(BEGIN).await?;
        self.check_server(&begun, Access::Write)?;
        Ok(self)
    }

    /// Begins, runs one statement and commits, all in one round trip.
    pub(super) async fn run_single(
        mut self,
        access: Access,
        statement: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let client = self.client()?;
        let begin = match access {
            Access::Read => BEGIN_READING,
            Access::Write => BEGIN,
        };
        // They are sent in the order in which they are first polled. After an error, the `COMMIT`
        // rolls back.
        let (begun, rows, committed) = join3(
            client.simple_query(begin),
            self.query(statement, values),
            client.batch_execute("COMMIT"),
        )
        .await;

        self.check_server(&begun?, access)?;
        let rows = rows?;
        committed?;
        self.connection = None;
        Ok(rows)
    }

    /// Runs a command that cannot be inside a transaction. It must name its tables in full.
    pub(super) async fn run_outside(self, command: &str) -> Result<(), Fault> {
        self.end(command).await
    }

    pub(super) async fn query(
        &self,
        statement: &str,
        values: &Values<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let values: Vec<_> = values.iter().map(|value| value.typed()).collect();
        Ok(self.client()?.query_typed(statement, &values).await?)
    }

    /// Runs a statement that gives exactly one row.
    pub(super) async fn query_one(
        &self,
        statement: &str,
        values: &Values<'_>,
    ) -> Result<Row, Fault> {
        let row = self.query(statement, values).await?.pop();
        row.ok_or_else(|| Fault::Refused("a statement returned no row".to_owned()))
    }

    /// Runs statements that have no parameters.
    pub(super) async fn script(&self, script: &str) -> Result<(), Fault> {
        Ok(self.client()?.batch_execute(script).await?)
    }

    /// Takes a lock by name, and holds it until the transaction ends.
    pub(super) async fn lock(&self, name: &str) -> Result<(), Fault> {
        let sql = "SELECT pg_advisory_xact_lock(hashtext('stipule'), hashtext($1))";
        self.query(sql, &[&name]).await?;
        Ok(())
    }

    /// Commits. If the connection is lost meanwhile, nobody knows whether the commit was stored.
    pub(super) async fn commit(self) -> Result<(), Fault> {
        match self.end("COMMIT").await {
            Err(fault) if fault.may_be_failover() => Err(Fault::InDoubt(fault.to_string())),
            ended => ended,
        }
    }

    pub(super) async fn rollback(self) -> Result<(), Fault> {
        self.end("ROLLBACK").await
    }

    pub(super) fn client(&self) -> Result<&Client, Fault> {
        match &self.connection {
            Some(connection) => Ok(&connection.client),
            None => Err(Fault::Refused("the transaction has ended".to_owned())),
        }
    }

    async fn end(mut self, command: &str) -> Result<(), Fault> {
        self.script(command).await?;
        self.connection = None;
        Ok(())
    }

    /// A server can become read-only under a connection, and a pooler can lead one to another
    /// server. Reads must notice that too, or a process that only watches would go on seeing a
    /// former primary's old rows.
    fn check_server(&self, begun: &[SimpleQueryMessage], access: Access) -> Result<(), Fault> {
        if !is_read_only(begun) {
            return Ok(());
        }
        if !self.wants_read_only {
            return Err(Fault::read_only());
        }
        match access {
            Access::Read => Ok(()),
            Access::Write => Err(Fault::Refused(
                "its `target_session_attrs` asks for a read-only server".to_owned(),
            )),
        }
    }
}

impl Drop for Transaction {
    fn drop(&mut self) {
        if let Some(connection) = self.connection.take() {
            drop(Object::take(connection));
        }
    }
}
