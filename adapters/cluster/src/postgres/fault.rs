//! What can go wrong with PostgreSQL, sorted by whether another try can help.

use std::error::Error;
use std::{fmt, io};

use stipule_engine::store::StoreError;
use tokio_postgres::error::{DbError, SqlState};

/// The classes of errors of the connection, of a conflict with another transaction, and of a server
/// that goes down or comes up.
const TRANSIENT_CLASSES: [&str; 3] = ["08", "40", "57P"];

/// A server that has become read-only is left for the one that took its place.
const TRANSIENT_CODES: [SqlState; 3] = [
    SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
    SqlState::READ_ONLY_SQL_TRANSACTION,
    SqlState::TOO_MANY_CONNECTIONS,
];

/// The code with which the SQL function `end_holds` names a missing blob.
const MISSING_BLOB: &str = "ST001";

/// An error that does not name the database yet. Each text is the cause, for people.
#[derive(Debug)]
pub(super) enum Fault {
    /// Nothing was committed, and another try may go through.
    Transient(String),
    /// Nobody answers at the address. Another try may go through too.
    Unreachable(String),
    /// The server went away during a commit.
    InDoubt(String),
    /// The server and this process could not agree on encryption or on a certificate.
    Tls(String),
    /// Nothing was committed, and another try would fail in the same way.
    Refused(String),
    /// The error needs no further explanation.
    Store(StoreError),
}

impl Fault {
    /// Returns the fault of a server that takes no writes, as a former primary does.
    pub(super) fn read_only() -> Self {
        Self::Transient("database does not allow writes".to_owned())
    }

    /// Returns the fault of a commit that is too large to send. PostgreSQL takes no message over
    /// 1 GiB. It hangs up on one, which would look like a restart to every other write.
    pub(super) fn too_large() -> Self {
        Self::Refused("one commit of a run can be at most 1 GB".to_owned())
    }

    pub(super) fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable(_))
    }

    pub(super) fn is_tls(&self) -> bool {
        matches!(self, Self::Tls(_))
    }

    fn is_transient(&self) -> bool {
        matches!(self, Self::Transient(_) | Self::Unreachable(_))
    }

    /// Returns whether a restart or a failover could be the cause. A server that is being replaced
    /// may for a moment show the wrong certificate.
    pub(super) fn may_be_failover(&self) -> bool {
        self.is_transient() || self.is_tls()
    }

    /// Adds the name of the server at which the fault happened.
    pub(super) fn at(mut self, server: &str) -> Self {
        match &mut self {
            Self::Transient(cause)
            | Self::Unreachable(cause)
            | Self::InDoubt(cause)
            | Self::Tls(cause)
            | Self::Refused(cause) => *cause = format!("{cause} at {server}"),
            Self::Store(_) => {}
        }
        self
    }

    /// Sums up several tries to connect. It is worth trying again if it is for any of them.
    pub(super) fn joined(faults: &[Self]) -> Self {
        let mut causes = Vec::new();
        for fault in faults {
            let cause = fault.to_string();
            if !causes.contains(&cause) {
                causes.push(cause);
            }
        }
        let cause = causes.join(", and ");

        if faults.iter().all(Self::is_unreachable) {
            Self::Unreachable(cause)
        } else if faults.iter().any(Self::is_transient) {
            Self::Transient(cause)
        } else if faults.iter().any(Self::is_tls) {
            Self::Tls(cause)
        } else {
            Self::Refused(cause)
        }
    }

    /// Classifies an error that the server has sent.
    fn of_server(error: &DbError) -> Self {
        let code = error.code();
        let cause = error.message().to_owned();
        if code.code() == MISSING_BLOB
            && let Ok(digest) = serde_json::from_value(error.message().into())
        {
            return Self::Store(StoreError::MissingBlob(digest));
        }

        let has_transient_class = TRANSIENT_CLASSES
            .iter()
            .any(|class| code.code().starts_with(class));
        if has_transient_class || TRANSIENT_CODES.contains(code) {
            Self::Transient(cause)
        } else {
            Self::Refused(cause)
        }
    }

    /// Classifies an error that has arisen in this process or on the way to the server.
    fn of_connection(error: &tokio_postgres::Error) -> Self {
        let mut root: &dyn Error = error;
        while let Some(source) = root.source() {
            root = source;
        }
        let cause = root.to_string();

        let io_error = error.source().and_then(|source| source.downcast_ref());
        match io_error {
            Some(io_error) => Self::of_io(io_error, cause),
            None if error.is_closed() => Self::Transient(cause),
            None => Self::Refused(cause),
        }
    }

    fn of_io(error: &io::Error, cause: String) -> Self {
        if let Some(inner) = error.get_ref()
            && inner.is::<rustls::Error>()
        {
            return Self::Tls(cause);
        }
        match error.kind() {
            io::ErrorKind::AddrNotAvailable
            | io::ErrorKind::ConnectionRefused
            | io::ErrorKind::HostUnreachable
            | io::ErrorKind::NetworkUnreachable
            | io::ErrorKind::TimedOut => Self::Unreachable(cause),
            _ => Self::Transient(cause),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Transient(cause)
            | Self::Unreachable(cause)
            | Self::Tls(cause)
            | Self::Refused(cause) => f.write_str(cause),
            Self::InDoubt(cause) => write!(
                f,
                "the connection was lost during a commit, which may or may not have been stored \
                 ({cause})"
            ),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        match error.as_db_error() {
            Some(sent) => Self::of_server(sent),
            None => Self::of_connection(&error),
        }
    }
}

impl From<StoreError> for Fault {
    fn from(error: StoreError) -> Self {
        Self::Store(error)
    }
}
