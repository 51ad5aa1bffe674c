//! A sample as a store keeps it, and where its scores come from.

use crate::{CountedScores, Measurement, Observed, Phase, Sample, Side};

/// The current scores of some decisions.
pub trait Scores {
    /// Returns a decision's score for a metric, from 0 for bad to 1 for good, if it has one.
    fn score(&self, run: &str, step: &str, metric: &str) -> Option<f64>;
}

/// What the rules need of a sample that a store has kept.
#[derive(Clone, Debug)]
pub struct StoredSample {
    /// The number of the sample's rollout.
    pub rollout: u32,
    /// The phase in which the decision was made.
    pub phase: Phase,
    /// The run that made the decision.
    pub run: String,
    /// The step that made the decision.
    pub step: String,
    /// The run that holds the candidate's decision, if the sample is a pair.
    pub shadow_run: Option<String>,
    /// How the decision went.
    pub observed: Observed<Measurement>,
    /// The scores that the guards have counted. A store saves this whenever the rules change it.
    pub counted: CountedScores,
}

impl StoredSample {
    /// Returns the runs whose feedback scores this sample.
    pub fn runs(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.run.as_str()).chain(self.shadow_run.as_deref())
    }

    /// Returns the sample's scores for a metric. A pair has none until both decisions have one.
    pub fn scores(&self, scores: &impl Scores, metric: &str) -> Option<Observed<f64>> {
        self.observed.try_map(|side, _| {
            let run = match (side, &self.shadow_run) {
                (Side::Candidate, Some(shadow_run)) => shadow_run,
                _ => &self.run,
            };
            scores.score(run, &self.step, metric)
        })
    }
}

impl From<&Sample> for StoredSample {
    fn from(sample: &Sample) -> Self {
        Self {
            rollout: sample.rollout,
            phase: sample.phase,
            run: sample.run.clone(),
            step: sample.step.clone(),
            shadow_run: sample.shadow_run.clone(),
            observed: sample.observed,
            counted: CountedScores::default(),
        }
    }
}
