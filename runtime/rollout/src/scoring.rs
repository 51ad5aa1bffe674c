//! Giving a sample's scores to the guards of a rollout's metrics, and correcting them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::evidence::{Evidence, Terms};
use crate::guard::{Guard, GuardKind};
use crate::{Observed, Rollout, Scores, Side, StoredSample};

/// Scores that differ by less than this are the same. Storing a number can change its last digit.
const SCORE_TOLERANCE: f64 = 1e-9;

/// What the guards have counted for one sample, for each metric.
///
/// A store keeps it with the sample. With it, a correction replaces that sample's part of the
/// evidence, and reads no other sample.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CountedScores(BTreeMap<String, CountedScore>);

#[derive(Clone, Debug, Serialize, Deserialize)]
struct CountedScore {
    harms: Observed<f64>,
    terms: Terms,
}

impl CountedScores {
    /// Returns whether no score of the sample has been counted.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the sample's harms to a guard, in place of any that it has counted before. Returns
    /// whether that has changed anything.
    fn count(&mut self, guard: &mut Guard, harms: Observed<f64>) -> bool {
        match self.0.get_mut(&guard.name) {
            Some(earlier) if are_same(earlier.harms, harms) => return false,
            Some(earlier) => {
                guard.evidence.correct(earlier.terms, earlier.harms, harms);
                earlier.harms = harms;
            }
            None => {
                let terms = guard.evidence.add(harms);
                let score = CountedScore { harms, terms };
                self.0.insert(guard.name.clone(), score);
            }
        }
        true
    }
}

impl Rollout {
    /// Gives a new sample to the guards, along with the scores that its decisions have already,
    /// since feedback may be quicker than a shadow. That may advance the rollout or roll it back.
    pub fn add_sample(&mut self, sample: &mut StoredSample, scores: &impl Scores, now: u64) {
        // The scores come first, since the sample may complete a stage that they should stop.
        self.count_scores(sample, scores);
        self.observe(sample.phase, sample.observed, now);
    }

    /// Brings the guards up to date with the current scores of some samples, which may advance the
    /// rollout or roll it back. Returns the numbers of the samples whose `counted` has changed.
    ///
    /// The samples of other rollouts are skipped. If the rollout [needs a
    /// recount](Self::needs_recount), all of its samples must be given. The guards of a rollout that
    /// has ended keep the evidence on which it ended.
    pub fn update_scores(
        &mut self,
        samples: &mut BTreeMap<i64, StoredSample>,
        scores: &impl Scores,
        now: u64,
    ) -> Vec<i64> {
        let mut changed = Vec::new();
        if self.stage.is_none() {
            return changed;
        }

        let is_recount = self.needs_recount();
        if is_recount {
            self.forget_scores();
        }

        // Scores are counted in the order of the samples, since a file that is sorted by score or
        // by side would look like a trend.
        for (&number, sample) in samples {
            if sample.rollout != self.number {
                continue;
            }
            let is_reset = is_recount && !sample.counted.is_empty();
            if is_reset {
                sample.counted = CountedScores::default();
            }
            if self.count_scores(sample, scores) || is_reset {
                changed.push(number);
            }
        }

        // Only the whole batch decides. Its second half may undo what its first half suggests.
        self.review(now);
        changed
    }

    /// Returns whether the rollout is live, and was stored before samples kept their
    /// [`CountedScores`]. Its scores have to be counted again once, so that they can be corrected.
    pub fn needs_recount(&self) -> bool {
        let mut guards = self.phases.iter().flat_map(|phase| &phase.guards);
        let is_uncorrectable =
            |guard: &Guard| guard.kind() == GuardKind::Metric && !guard.evidence.is_correctable();
        self.stage.is_some() && guards.any(is_uncorrectable)
    }

    fn forget_scores(&mut self) {
        for phase in &mut self.phases {
            for guard in &mut phase.guards {
                if guard.kind() == GuardKind::Metric {
                    guard.evidence = Evidence::correctable();
                }
            }
        }
    }

    /// Gives a sample's current scores to the guards. Returns whether any was new or corrected.
    fn count_scores(&mut self, sample: &mut StoredSample, scores: &impl Scores) -> bool {
        let Some(phase) = self.guards_of(sample.phase) else {
            return false;
        };

        let mut has_changed = false;
        for guard in &mut phase.guards {
            if guard.kind() == GuardKind::Metric
                && let Some(values) = sample.scores(scores, &guard.name)
            {
                let harms = values.map(|score| 1.0 - score);
                has_changed |= sample.counted.count(guard, harms);
            }
        }
        has_changed
    }
}

fn are_same(one: Observed<f64>, other: Observed<f64>) -> bool {
    Side::ALL.into_iter().all(|side| {
        let difference = one.get(side).unwrap_or(0.0) - other.get(side).unwrap_or(0.0);
        difference.abs() < SCORE_TOLERANCE
    })
}
