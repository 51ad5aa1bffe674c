//! All of a phase's decisions, also those that are no samples: outages, and a key's later ones.
//!
//! They are not independent, so they raise no alarm. But a candidate that fails mostly among them
//! must not go on unseen.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::guard::MARGIN;
use crate::{Measure, Observed, Side};

/// By [`Side`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Tally {
    pub decisions: [u64; 2],
    pub failures: [u64; 2],
    /// Among the failures.
    pub outages: [u64; 2],
}

impl Tally {
    pub(crate) fn count(&mut self, observed: Observed<Measure>) {
        for (side, measure) in
            [Side::Stable, Side::Candidate].map(|side| (side as usize, observed.of(side)))
        {
            let Some(Measure {
                has_failed,
                is_outage,
                ..
            }) = measure
            else {
                continue;
            };
            self.decisions[side] += 1;
            self.failures[side] += u64::from(has_failed);
            self.outages[side] += u64::from(is_outage);
        }
    }

    pub(crate) fn rates(&self) -> [f64; 2] {
        [0, 1].map(|side| self.failures[side] as f64 / self.decisions[side].max(1) as f64)
    }

    /// By more than the margin, and by more than three standard errors.
    pub(crate) fn looks_worse(&self) -> bool {
        let ([stable, candidate], [a, b]) = (
            self.rates(),
            self.decisions.map(|count| count.max(1) as f64),
        );
        let pooled = (stable * a + candidate * b) / (a + b);
        candidate - stable
            > MARGIN.max(3.0 * (pooled * (1.0 - pooled) * (1.0 / a + 1.0 / b)).sqrt())
    }
}
