//! What the candidate saves in cost and in time.

use schemars::JsonSchema;
use serde::Serialize;

use super::Samples;
use crate::side::BySide;
use crate::spending::{Mean, Spending};

/// What the candidate saves on a decision, over the samples of all phases.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Savings {
    /// The cost of a decision, in US dollars.
    pub cost_usd: Saving,
    /// The time that a decision's model takes, in seconds.
    pub seconds: Saving,
}

/// The two sides' means of one measurement.
#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Saving {
    /// The stable side's mean. It is null if no value is known.
    pub stable: Option<f64>,
    /// The candidate's mean. It is null if no value is known.
    pub candidate: Option<f64>,
    /// The fraction of the stable mean that the candidate saves. Below zero, it needs more. It is
    /// null if a mean is unknown, or if only the stable mean is zero.
    pub saved: Option<f64>,
    /// How many samples are in the means.
    pub samples: Samples,
    /// How many samples are left out of the means, because their value is unknown.
    pub unknown: Samples,
}

impl Savings {
    pub(super) fn of(spending: &Spending) -> Self {
        Self {
            cost_usd: Saving::of(&spending.cost_usd),
            seconds: Saving::of(&spending.seconds),
        }
    }
}

impl Saving {
    fn of(means: &BySide<Mean>) -> Self {
        let stable = means.stable.value();
        let candidate = means.candidate.value();
        let saved = match (stable, candidate) {
            (Some(stable), Some(candidate)) if stable > 0.0 => Some(1.0 - candidate / stable),
            (Some(_), Some(0.0)) => Some(0.0),
            _ => None,
        };

        Self {
            stable,
            candidate,
            saved,
            samples: Samples {
                stable: means.stable.known,
                candidate: means.candidate.known,
            },
            unknown: Samples {
                stable: means.stable.unknown,
                candidate: means.candidate.unknown,
            },
        }
    }
}
