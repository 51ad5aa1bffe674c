//! Sums up what each side's samples have cost, and how long they have taken.

use serde::{Deserialize, Serialize};

use crate::guard::LATENCY_NOISE_SECONDS;
use crate::side::BySide;
use crate::{Measurement, Observed, Side};

/// The cost and the time of a rollout's samples, in all phases.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Spending {
    pub cost_usd: BySide<Mean>,
    pub seconds: BySide<Mean>,
}

/// A weighted mean of the values that are known.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Mean {
    /// The number of values that are in the mean.
    pub known: u64,
    /// The number of values that were unknown.
    pub unknown: u64,
    weight_sum: f64,
    weighted_sum: f64,
}

impl Spending {
    /// Returns by how many seconds the candidate is faster, if that is more than noise.
    pub(crate) fn candidate_lead(&self) -> Option<f64> {
        let lead = self.seconds.stable.value()? - self.seconds.candidate.value()?;
        (lead > LATENCY_NOISE_SECONDS).then_some(lead)
    }

    pub(crate) fn add(&mut self, observed: Observed<Measurement>) {
        for side in Side::ALL {
            let weight = observed.weight(side);
            if let Some(measure) = observed.get(side)
                && weight > 0.0
            {
                self.cost_usd[side].add(weight, measure.cost_usd);
                self.seconds[side].add(weight, Some(measure.seconds));
            }
        }
    }
}

impl Mean {
    fn add(&mut self, weight: f64, value: Option<f64>) {
        match value {
            // JSON has no infinity, so such a sum would make the rollout unreadable.
            Some(value) if (self.weighted_sum + weight * value).is_finite() => {
                self.known += 1;
                self.weight_sum += weight;
                self.weighted_sum += weight * value;
            }
            _ => self.unknown += 1,
        }
    }

    /// Returns the mean, if any value is known.
    pub(crate) fn value(&self) -> Option<f64> {
        if self.known == 0 {
            return None;
        }
        Some(self.weighted_sum / self.weight_sum)
    }
}
