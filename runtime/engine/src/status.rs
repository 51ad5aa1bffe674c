//! How a run or a step stands.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Of a run or a step. Only steps are shown as pending or skipped: a run that is stored as pending
/// waits for a worker, and is shown as running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Pending,
    #[default]
    Running,
    Waiting,
    Interrupted,
    Succeeded,
    Failed,
    Cancelled,
    Skipped,
}

impl Status {
    pub const OF_RUNS: [Self; 6] = [
        Self::Running,
        Self::Waiting,
        Self::Interrupted,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
    ];

    pub fn has_ended(self) -> bool {
        matches!(
            self,
            Self::Succeeded | Self::Failed | Self::Cancelled | Self::Skipped
        )
    }

    /// The status of work in a run that has this `standing`: nothing runs in a run without a
    /// driver.
    pub(crate) fn given(self, standing: Self) -> Self {
        let has_no_driver = matches!(standing, Self::Interrupted | Self::Failed);
        if self == Self::Running && has_no_driver {
            Self::Interrupted
        } else {
            self
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Pending => "pending",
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

impl std::str::FromStr for Status {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::OF_RUNS
            .into_iter()
            .find(|status| status.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| {
            stipule_contracts::suggest::advice(text, Self::OF_RUNS.map(Self::name))
                .unwrap_or_default()
        })
    }
}
