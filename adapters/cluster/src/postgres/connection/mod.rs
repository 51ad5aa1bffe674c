//! Connecting to the server that a libpq connection string names.

mod address;
mod certificates;
mod known_options;
mod options;
mod passwords;
mod syntax;
mod tls;

use std::net::IpAddr;
use std::sync::atomic::{AtomicUsize, Ordering};

use deadpool::managed::{Manager, Metrics, RecycleError, RecycleResult};
use tokio::task::JoinHandle;
use tokio_postgres::config::SslMode;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(super) use self::address::Address;
use self::address::Server;
use super::fault::Fault;

/// One session on a server. Dropping it closes the socket.
pub(super) struct Connection {
    pub(super) client: Client,
    /// The task that reads and writes the socket.
    task: JoinHandle<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Opens connections for the pool.
pub(super) struct Connector {
    pub(super) address: Address,
    /// The index of the server that answered last. It is asked first, so that a dead primary is
    /// waited for only once.
    preferred: AtomicUsize,
}

impl Manager for Connector {
    type Type = Connection;
    type Error = Fault;

    async fn create(&self) -> Result<Connection, Fault> {
        let servers = &self.address.servers;
        let preferred = self.preferred.load(Ordering::Relaxed);
        let mut order: Vec<usize> = (0..servers.len()).collect();
        order.sort_by_key(|&index| index != preferred);

        let mut faults = Vec::new();
        for index in order {
            let server = &servers[index];
            match self.connect_to_server(server).await {
                Ok(connection) => {
                    tracing::debug!(%server, "connected to PostgreSQL");
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(connection);
                }
                Err(fault) if servers.len() == 1 => return Err(fault),
                Err(fault) => faults.push(fault.at(&server.to_string())),
            }
        }
        Err(Fault::joined(&faults))
    }

    async fn recycle(&self, connection: &mut Connection, _: &Metrics) -> RecycleResult<Fault> {
        if connection.client.is_closed() {
            return Err(RecycleError::message("the connection is closed"));
        }
        Ok(())
    }
}

impl Connector {
    pub(super) fn new(address: Address) -> Self {
        Self {
            address,
            preferred: AtomicUsize::new(0),
        }
    }

    /// Tries each address of a server. Its name is looked up every time, since a failover may move
    /// it.
    async fn connect_to_server(&self, server: &Server) -> Result<Connection, Fault> {
        let mut config = self.address.config_for(server);
        if server.is_socket() {
            config.ssl_mode(SslMode::Disable);
            return self.handshake(&config).await;
        }

        let mut faults = Vec::new();
        for ip in resolve(server).await? {
            let mut config = config.clone();
            config.hostaddr(ip);
            match self.negotiate(config).await {
                Ok(connection) => return Ok(connection),
                Err(fault) => faults.push(fault),
            }
        }

        // A name such as `localhost` has addresses at which nobody listens, and those explain
        // nothing.
        if !faults.iter().all(Fault::is_unreachable) {
            faults.retain(|fault| !fault.is_unreachable());
        }
        Err(Fault::joined(&faults))
    }

    /// Connects with or without TLS, in the order that `sslmode` asks for.
    async fn negotiate(&self, mut config: Config) -> Result<Connection, Fault> {
        let mut faults = Vec::new();
        for &mode in self.address.tls.attempts() {
            config.ssl_mode(mode);
            match self.handshake(&config).await {
                Ok(connection) => return Ok(connection),
                Err(fault @ (Fault::Unreachable(_) | Fault::Store(_))) => return Err(fault),
                Err(fault) => faults.push(fault),
            }
        }
        Err(Fault::joined(&faults))
    }

    /// Opens a connection within the timeout, since a server can accept one and then say nothing.
    async fn handshake(&self, config: &Config) -> Result<Connection, Fault> {
        match tokio::time::timeout(self.address.handshake_timeout, self.open(config)).await {
            Ok(opened) => opened,
            Err(_) => Err(Fault::Unreachable("it does not answer".to_owned())),
        }
    }

    async fn open(&self, config: &Config) -> Result<Connection, Fault> {
        let connection = if config.get_ssl_mode() == SslMode::Disable {
            let (client, socket) = config.connect(NoTls).await?;
            let task = tokio::spawn(async { _ = socket.await });
            Connection { client, task }
        } else {
            let tls = MakeRustlsConnect::new(self.address.tls.client_config()?);
            let (client, socket) = config.connect(tls).await?;
            let task = tokio::spawn(async { _ = socket.await });
            Connection { client, task }
        };

        if !self.address.wants_read_only {
            require_writable(&connection.client).await?;
        }
        Ok(connection)
    }
}

/// Fails for a read-only session, and leaves it in the middle of a transaction. A pooler then
/// closes it, and does not hand it out again.
async fn require_writable(client: &Client) -> Result<(), Fault> {
    let answer = client
        .simple_query("BEGIN; SHOW transaction_read_only")
        .await?;
    if is_read_only(&answer) {
        return Err(Fault::read_only());
    }
    Ok(client.batch_execute("COMMIT").await?)
}

/// Reads the answer to a script that ends with `SHOW transaction_read_only`.
pub(super) fn is_read_only(answer: &[SimpleQueryMessage]) -> bool {
    let last_value = answer.iter().rev().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    last_value == Some("on")
}

async fn resolve(server: &Server) -> Result<Vec<IpAddr>, Fault> {
    if let Some(ip) = server.ip {
        return Ok(vec![ip]);
    }
    match tokio::net::lookup_host((server.host.as_str(), server.port)).await {
        Ok(found) => Ok(found.map(|address| address.ip()).collect()),
        Err(error) => Err(Fault::Unreachable(error.to_string())),
    }
}
