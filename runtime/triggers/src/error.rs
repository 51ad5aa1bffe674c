//! Why a cron line, a time zone or a time is refused.

/// A refusal, in words for the person who wrote the text.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ScheduleError {
    /// What is wrong.
    pub message: String,
    /// How to put it right.
    pub help: String,
}

impl ScheduleError {
    pub(crate) fn new(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            help: help.into(),
        }
    }
}
