//! The rules by which samples and scores reach a rollout's guards.
//!
//! The functions are pure. A store loads their arguments, calls them, and saves the rollouts, all
//! in the transaction that stores the sample or the feedback.
//!
//! For each sample, a store calls [`count_decision`]. If that returns a rollout and the sample is
//! the first with its key in its phase, the store keeps the sample and calls [`observe_sample`].
//! For each batch of feedback, it calls [`apply_feedback`].
//!
//! A sample remembers what the guards have counted for it. So a correction reads only its own
//! sample, and takes the same time however many others there are.

use std::collections::{BTreeMap, HashSet};

pub use stipule_rollout::StoredSample;
use stipule_rollout::{Rollout, Sample, Scores};

use super::Feedback;
use super::scores::{DecisionScores, latest};
use crate::Timestamp;

impl Scores for DecisionScores {
    fn score(&self, run: &str, step: &str, metric: &str) -> Option<f64> {
        self.mean(run, step, metric)
    }
}

/// What a batch of feedback has done to the guards.
#[derive(Debug, Default)]
pub struct AppliedFeedback {
    /// How many of its scores a guard counts.
    pub counted: usize,
    /// The numbers of the samples whose [`StoredSample::counted`] has to be saved.
    pub changed: Vec<i64>,
}

/// Counts a decision in its rollout's tally. Returns the rollout if the decision is also eligible
/// as a sample.
///
/// A decision whose rollout is missing is ignored. A failover can lose a rollout, and failing the
/// commit would then strand every run that had been assigned by it.
pub fn count_decision<'r>(rollouts: &'r mut [Rollout], sample: &Sample) -> Option<&'r mut Rollout> {
    let rollout = find(rollouts, sample.rollout)?;
    rollout.count(sample.phase, sample.observed);
    sample.is_eligible().then_some(rollout)
}

/// Gives a new sample to the guards, along with the scores that its decisions have already, since
/// feedback may be quicker than a shadow.
pub fn observe_sample(
    rollout: &mut Rollout,
    sample: &mut StoredSample,
    scores: &DecisionScores,
    now: Timestamp,
) {
    rollout.add_sample(sample, scores, now.0);
}

/// Returns the numbers of the rollouts of which [`apply_feedback`] needs every sample.
///
/// These were stored before samples remembered their scores. Their scores are counted again once,
/// and can be corrected from then on.
pub fn rollouts_to_recount(rollouts: &[Rollout]) -> Vec<u32> {
    let mut numbers = Vec::new();
    for rollout in rollouts {
        if rollout.needs_recount() {
            numbers.push(rollout.number);
        }
    }
    numbers
}

/// Brings the guards up to date with new feedback, which may advance a rollout or roll it back.
///
/// A score counts if its decision is a sample, and the sample's rollout is live and guards that
/// metric. The guards of a rollout that has ended keep the evidence on which it ended.
///
/// `samples` has the samples of the scored decisions by their numbers, and all samples of the
/// [`rollouts_to_recount`]. `scores` has all feedback on those samples, the new feedback included.
pub fn apply_feedback(
    rollouts: &mut [Rollout],
    samples: &mut BTreeMap<i64, StoredSample>,
    scores: &DecisionScores,
    feedback: &[Feedback],
    now: Timestamp,
) -> AppliedFeedback {
    // This is settled first, since the batch may end a rollout.
    let counted = count_guarded(rollouts, samples, scores, feedback);

    let mut changed = Vec::new();
    for rollout in rollouts {
        changed.extend(rollout.update_scores(samples, scores, now.0));
    }
    AppliedFeedback { counted, changed }
}

/// Returns how many of the new scores reach a guard. Of a scorer's several scores for one decision
/// and metric, only the last does.
fn count_guarded(
    rollouts: &[Rollout],
    samples: &BTreeMap<i64, StoredSample>,
    scores: &DecisionScores,
    feedback: &[Feedback],
) -> usize {
    let mut guarded = HashSet::new();
    for sample in samples.values() {
        let rollout = rollouts.iter().find(|found| found.number == sample.rollout);
        let Some(rollout) = rollout.filter(|found| found.stage.is_some()) else {
            continue;
        };
        for metric in &rollout.config.metrics {
            if sample.scores(scores, metric).is_some() {
                for run in sample.runs() {
                    guarded.insert((run, sample.step.as_str(), metric.as_str()));
                }
            }
        }
    }

    let mut count = 0;
    for given in latest(feedback) {
        let key = (
            given.run.0.as_str(),
            given.step.as_str(),
            given.metric.as_str(),
        );
        if given.value.is_some() && guarded.contains(&key) {
            count += 1;
        }
    }
    count
}

fn find(rollouts: &mut [Rollout], number: u32) -> Option<&mut Rollout> {
    rollouts.iter_mut().find(|rollout| rollout.number == number)
}
