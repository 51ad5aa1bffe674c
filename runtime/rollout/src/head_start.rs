//! Estimates by how many samples a faster candidate runs ahead of the stable side.
//!
//! A sample is taken when its decision ends. So when hard inputs begin to come, a faster candidate's
//! failures are counted while the stable side is still working on its own. An alarm has to hold even
//! if all of those unfinished decisions go badly, or the candidate would be punished for its speed.

use serde::{Deserialize, Serialize};

/// The number of the stable side's samples in about the time by which the candidate is faster.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct HeadStart {
    /// The count, in which each sample fades exponentially.
    recent_samples: f64,
    /// The time up to which the count has faded, in milliseconds since 1970.
    at: u64,
}

impl HeadStart {
    /// Moves on to `now`. The candidate is faster by `lead_seconds`, if that is known and matters.
    pub(crate) fn advance(&mut self, now: u64, lead_seconds: Option<f64>) {
        let elapsed_seconds = now.saturating_sub(self.at) as f64 / 1e3;
        self.recent_samples = match lead_seconds {
            Some(lead) => self.recent_samples * (-elapsed_seconds / lead).exp(),
            None => 0.0,
        };
        self.at = now;
    }

    pub(crate) fn add_stable_sample(&mut self) {
        self.recent_samples += 1.0;
    }

    /// Returns how many of the stable side's decisions the candidate's have overtaken. Decisions
    /// that are made one at a time overtake none.
    pub(crate) fn overtaken(self) -> f64 {
        (self.recent_samples - 1.0).max(0.0)
    }
}
