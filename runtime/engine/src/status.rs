//! The status of a run or a step.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use stipule_source::suggest;

use crate::serialization::group_unit_variants;

/// The status of a run or a step. Only steps are shown as pending or skipped: a run that is stored
/// as pending waits for a worker, and is shown as running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(transform = group_unit_variants(&[]))]
pub enum Status {
    /// The work has not started.
    Pending,
    /// The run waits for its turn among the runs with its `concurrency` key.
    Queued,
    /// The work is in progress.
    #[default]
    Running,
    /// The work cannot go on until one of its waits ends.
    Waiting,
    /// The work is unfinished, and no process drives it.
    Interrupted,
    /// The work has produced its output.
    Succeeded,
    /// The work has failed.
    Failed,
    /// Somebody cancelled the run before the work ended.
    Cancelled,
    /// The step did not run, because of its `when` or an approval that was not given.
    Skipped,
}

impl Status {
    /// The statuses that a run can be shown with.
    pub const OF_RUNS: [Self; 7] = [
        Self::Queued,
        Self::Running,
        Self::Waiting,
        Self::Interrupted,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
    ];

    /// Returns whether the work is over, whatever its result.
    pub fn has_ended(self) -> bool {
        matches!(
            self,
            Self::Succeeded | Self::Failed | Self::Cancelled | Self::Skipped
        )
    }

    /// Returns the status to show for work in a run that has `run_status`. Nothing is running in a
    /// run that has no driver.
    pub(crate) fn within_run(self, run_status: Self) -> Self {
        match (self, run_status) {
            (Self::Running, Self::Interrupted | Self::Failed) => Self::Interrupted,
            (Self::Running, Self::Queued) => Self::Queued,
            _ => self,
        }
    }

    /// Returns the name that the status is stored and shown with.
    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Queued => "queued",
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Interrupted => "interrupted",
            Self::Succeeded => "succeeded",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::Skipped => "skipped",
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Status {
    type Err = String;

    /// Parses the status of a run. The error suggests what may have been meant.
    fn from_str(text: &str) -> Result<Self, String> {
        for status in Self::OF_RUNS {
            if status.name().eq_ignore_ascii_case(text) {
                return Ok(status);
            }
        }
        let names = Self::OF_RUNS.map(Self::name);
        Err(suggest::advice(text, names).unwrap_or_default())
    }
}
