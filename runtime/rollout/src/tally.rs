//! Counts all of a phase's decisions, even those that are not samples: outages, and a key's later
//! decisions.
//!
//! These are not independent, so they raise no alarm. But if the candidate fails mostly among them,
//! the rollout must not advance unnoticed.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::evidence::MARGIN;
use crate::{Measurement, Observed, Side};

/// A difference in failure rates is clear once it exceeds this many standard errors.
const Z_THRESHOLD: f64 = 3.0;

/// Counts of all decisions in one phase. Each pair has the stable version's count first, and then
/// the candidate's.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    /// How many decisions were made.
    pub decisions: [u64; 2],
    /// How many of the decisions failed.
    pub failures: [u64; 2],
    /// How many of the failures were outages of the provider.
    pub outages: [u64; 2],
}

impl Tally {
    pub(crate) fn count(&mut self, observed: Observed<Measurement>) {
        for side in Side::ALL {
            let Some(measure) = observed.get(side) else {
                continue;
            };
            self.decisions[side.index()] += 1;
            self.failures[side.index()] += u64::from(measure.has_failed);
            self.outages[side.index()] += u64::from(measure.is_outage);
        }
    }

    pub(crate) fn outage_count(&self, side: Side) -> u64 {
        self.outages[side.index()]
    }

    pub(crate) fn failure_rate(&self, side: Side) -> f64 {
        self.failures[side.index()] as f64 / self.sample_size(side)
    }

    /// Returns whether the candidate's failure rate is higher by more than the margin, and also
    /// fails a pooled two-proportion z-test.
    pub(crate) fn looks_worse(&self) -> bool {
        let stable_rate = self.failure_rate(Side::Stable);
        let candidate_rate = self.failure_rate(Side::Candidate);
        let stable_size = self.sample_size(Side::Stable);
        let candidate_size = self.sample_size(Side::Candidate);

        let failures = stable_rate * stable_size + candidate_rate * candidate_size;
        let pooled = failures / (stable_size + candidate_size);
        let variance = pooled * (1.0 - pooled) * (1.0 / stable_size + 1.0 / candidate_size);
        let standard_error = variance.sqrt();

        candidate_rate - stable_rate > MARGIN.max(Z_THRESHOLD * standard_error)
    }

    /// Returns a side's number of decisions, but at least 1, so that it can be divided by.
    fn sample_size(&self, side: Side) -> f64 {
        self.decisions[side.index()].max(1) as f64
    }
}
