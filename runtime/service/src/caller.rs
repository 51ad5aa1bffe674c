//! Who asks for an operation.

use std::sync::LazyLock;

use stipule_engine::trace::TraceParent;
use stipule_plan::policy::Principal;

/// Who asks for an operation. Policy, `approvers` and the records see this user.
#[derive(Clone, Debug)]
pub struct Caller {
    /// The name that the operating system, a server's token or the host program vouches for.
    pub user: String,
    /// The caller's span. The runs that it starts become a part of that trace.
    pub span: Option<TraceParent>,
}

impl Caller {
    /// Returns the caller with this name.
    pub fn named(user: impl Into<String>) -> Self {
        Self {
            user: user.into(),
            span: None,
        }
    }

    /// Returns the user that this process runs as.
    pub fn process_user() -> Self {
        Self::named(current_user())
    }

    /// Puts the runs that this caller starts under `span`.
    pub fn in_span(mut self, span: Option<TraceParent>) -> Self {
        self.span = span;
        self
    }

    /// Returns the caller as a run records it. `claim` is the name that it asks to act as.
    pub(crate) fn principal(&self, claim: Option<String>) -> Principal {
        Principal {
            user: self.user.clone(),
            claim,
        }
    }

    /// Returns the caller's span as a run records it.
    pub(crate) fn traceparent(&self) -> Option<String> {
        self.span.map(|span| span.to_string())
    }
}

/// Returns the user that the operating system runs this process as. `USER` has no say in it.
pub fn current_user() -> String {
    static USER: LazyLock<String> =
        LazyLock::new(|| whoami::username().unwrap_or_else(|_| nameless_user()));
    USER.clone()
}

/// Containers often run under a user id that has no name.
#[cfg(unix)]
fn nameless_user() -> String {
    rustix::process::geteuid().as_raw().to_string()
}

#[cfg(not(unix))]
fn nameless_user() -> String {
    "unknown".to_owned()
}
