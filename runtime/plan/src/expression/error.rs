//! The ways in which evaluating an expression can fail.

use stipule_contracts::Digest;

/// Why an expression has no value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum EvalError {
    /// An operation got a value of a type that it does not take.
    #[error("{0}")]
    Type(String),
    /// An operation got a value of the right type that has no result, such as a zero divisor.
    #[error("{0}")]
    Value(String),
    /// The evaluation took too much work, or its value is nested too deeply.
    #[error("{0}")]
    Limit(String),
    /// The expression needs the text of a file that has not been read yet. Whoever evaluates it
    /// reads the file, and evaluates it again.
    #[error("the text of a file cannot be read here")]
    FileNotRead(Digest),
}
