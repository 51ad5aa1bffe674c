//! What can go wrong with PostgreSQL, sorted by whether another try can help.

use std::error::Error;
use std::{fmt, io};

use stipule_engine::store::StoreError;
use tokio_postgres::error::SqlState;

#[derive(Debug)]
pub(super) enum Fault {
    /// Nothing was committed, and another try may go through.
    Passing(String),
    /// Nobody answers at the address. This may pass too.
    Unreachable(String),
    /// The server went away during a commit.
    InDoubt(String),
    /// The server and this process could not agree on encryption or on a certificate.
    Tls(String),
    Refused(String),
    Store(StoreError),
}

impl Fault {
    pub(super) fn may_pass(&self) -> bool {
        matches!(self, Self::Passing(_) | Self::Unreachable(_))
    }

    /// Names the server that it happened at.
    pub(super) fn at(mut self, server: &str) -> Self {
        match &mut self {
            Self::Passing(why)
            | Self::Unreachable(why)
            | Self::InDoubt(why)
            | Self::Tls(why)
            | Self::Refused(why) => {
                *why = format!("{why} at {server}");
            }
            Self::Store(_) => {}
        }
        self
    }

    /// Sums up several tries to connect. It is worth trying again if it is for any of them.
    pub(super) fn joined(faults: Vec<Self>) -> Self {
        let mut reasons = Vec::new();
        for reason in faults.iter().map(Self::to_string) {
            if !reasons.contains(&reason) {
                reasons.push(reason);
            }
        }
        let why = reasons.join(", and ");

        if faults
            .iter()
            .all(|fault| matches!(fault, Self::Unreachable(_)))
        {
            Self::Unreachable(why)
        } else if faults.iter().any(Self::may_pass) {
            Self::Passing(why)
        } else if faults.iter().any(|fault| matches!(fault, Self::Tls(_))) {
            Self::Tls(why)
        } else {
            Self::Refused(why)
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passing(why) | Self::Unreachable(why) | Self::Tls(why) | Self::Refused(why) => {
                f.write_str(why)
            }
            Self::InDoubt(why) => write!(
                f,
                "it went away during a commit, which may have been stored ({why})"
            ),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(said) = error.as_db_error() else {
            return of_connection(&error);
        };

        // The classes are those of the connection, a conflict with another transaction, and a
        // server that goes down or comes up. A server that has become read-only is left for the one
        // that took its place.
        let passing_classes = ["08", "40", "57P"];
        let passing_codes = [
            SqlState::IDLE_IN_TRANSACTION_SESSION_TIMEOUT,
            SqlState::READ_ONLY_SQL_TRANSACTION,
            SqlState::TOO_MANY_CONNECTIONS,
        ];
        let why = said.message().to_owned();
        if passing_classes
            .iter()
            .any(|class| said.code().code().starts_with(class))
            || passing_codes.contains(said.code())
        {
            Self::Passing(why)
        } else {
            Self::Refused(why)
        }
    }
}

fn of_connection(error: &tokio_postgres::Error) -> Fault {
    let mut cause: &dyn Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    let why = cause.to_string();

    let Some(failure) = error
        .source()
        .and_then(|source| source.downcast_ref::<io::Error>())
    else {
        return if error.is_closed() {
            Fault::Passing(why)
        } else {
            Fault::Refused(why)
        };
    };
    if failure
        .get_ref()
        .is_some_and(|inner| inner.is::<rustls::Error>())
    {
        return Fault::Tls(why);
    }
    match failure.kind() {
        io::ErrorKind::AddrNotAvailable
        | io::ErrorKind::ConnectionRefused
        | io::ErrorKind::HostUnreachable
        | io::ErrorKind::NetworkUnreachable
        | io::ErrorKind::TimedOut => Fault::Unreachable(why),
        _ => Fault::Passing(why),
    }
}

impl From<serde_json::Error> for Fault {
    fn from(error: serde_json::Error) -> Self {
        Self::Store(error.into())
    }
}
