//! Why a webhook's request is refused.

/// Why a request was refused. The messages quote no signature and no token.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// A header that the scheme needs is absent or empty.
    #[error("the request has no `{0}` header")]
    MissingHeader(String),
    /// A header is there, but is not written as the scheme says.
    #[error("the `{header}` header must have the form `{form}`")]
    MalformedHeader {
        /// The name of the header.
        header: &'static str,
        /// How its value should be written.
        form: &'static str,
    },
    /// No secret of the webhook has made any of the request's signatures.
    #[error("the signature does not match the request")]
    WrongSignature,
    /// The token is none of the webhook's secrets.
    #[error("the token is wrong")]
    WrongToken,
    /// The request was signed too long ago, so it may be a replay.
    #[error("the timestamp is {seconds} seconds old, and at most {limit} are allowed")]
    TooOld {
        /// How long ago it was signed.
        seconds: u64,
        /// The tolerance, in seconds.
        limit: u64,
    },
    /// The request's time has not come yet, so it could be replayed for too long.
    #[error("the timestamp is {seconds} seconds in the future, and at most {limit} are allowed")]
    TooNew {
        /// How far ahead its time is.
        seconds: u64,
        /// The tolerance, in seconds.
        limit: u64,
    },
    /// The sender is authentic, but its body cannot be read.
    #[error("{0}")]
    MalformedBody(String),
}
