//! Who gets in. A request needs a known host, the server's own origin, and a token.
//!
//! There is no cookie, since a browser would send it to every other port of the same host.

pub(crate) mod origin;
pub(crate) mod tokens;

/// Who can reach the server.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Exposure {
    /// Only the process that has started it, over standard input. That needs no token.
    Stdio,
    /// Any process on this machine.
    Loopback,
    /// Other machines too.
    Network,
}
