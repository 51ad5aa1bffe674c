//! The rules by which samples and scores reach a rollout's guards.
//!
//! The functions are pure. A store loads their arguments, calls them, and saves the rollouts, all
//! in the transaction that stores the sample or the feedback.
//!
//! For each sample, a store calls [`count_decision`]. If that returns a rollout and the sample is
//! the first with its key in its phase, the store keeps the sample and calls [`observe_sample`].

use std::collections::{BTreeMap, HashMap};

use stipule_rollout::{Measurement, Observed, Phase, Rollout, Sample, Side};

use super::Feedback;
use crate::Timestamp;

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
}

impl StoredSample {
    /// Returns the runs whose feedback scores this sample.
    pub fn runs(&self) -> impl Iterator<Item = &str> {
        std::iter::once(self.run.as_str()).chain(self.shadow_run.as_deref())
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
        }
    }
}

/// The first score of some decisions, for each metric. Later scores never reach the guards.
#[derive(Debug, Default)]
pub struct FirstScores(HashMap<ScoreKey, f64>);

#[derive(Debug, PartialEq, Eq, Hash)]
struct ScoreKey {
    run: String,
    step: String,
    metric: String,
}

impl ScoreKey {
    fn new(run: &str, step: &str, metric: &str) -> Self {
        Self {
            run: run.to_owned(),
            step: step.to_owned(),
            metric: metric.to_owned(),
        }
    }
}

impl FirstScores {
    /// Notes a score, and returns whether it is the first. Each decision's scores must be added
    /// oldest first.
    pub fn add(&mut self, feedback: &Feedback) -> bool {
        let key = ScoreKey::new(&feedback.run.0, feedback.step.as_str(), &feedback.metric);
        if self.0.contains_key(&key) {
            return false;
        }
        self.0.insert(key, feedback.value);
        true
    }

    /// Returns a sample's scores for a metric. A pair has none until both decisions have one.
    fn of(&self, sample: &StoredSample, metric: &str) -> Option<Observed<f64>> {
        sample.observed.try_map(|side, _| {
            let run = match (side, &sample.shadow_run) {
                (Side::Candidate, Some(shadow_run)) => shadow_run,
                _ => &sample.run,
            };
            let key = ScoreKey::new(run, &sample.step, metric);
            self.0.get(&key).copied()
        })
    }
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
    sample: &StoredSample,
    scores: &FirstScores,
    now: Timestamp,
) {
    rollout.observe(sample.phase, sample.observed, now.0);

    for metric in rollout.config.metrics.clone() {
        if let Some(values) = scores.of(sample, &metric) {
            rollout.score(sample.phase, &metric, values, now.0);
        }
    }
}

/// Gives new feedback to the guards, and returns how many of its scores have counted.
///
/// A score counts if it is its decision's first for a metric, the decision is a sample, and the
/// sample's rollout is live and guards that metric.
///
/// `samples` has the samples of the scored decisions by their numbers, and `scores` has what the
/// decisions of those samples had got before.
pub fn apply_feedback(
    rollouts: &mut [Rollout],
    samples: &BTreeMap<i64, StoredSample>,
    mut scores: FirstScores,
    feedback: &[Feedback],
    now: Timestamp,
) -> usize {
    // This is settled first, so that a rollback halfway does not drop the rest of the batch.
    let mut live_samples: HashMap<(&str, &str), Vec<i64>> = HashMap::new();
    for (&number, sample) in samples {
        if find(rollouts, sample.rollout).is_some_and(|rollout| rollout.routing().is_live) {
            for run in sample.runs() {
                let decision = (run, sample.step.as_str());
                live_samples.entry(decision).or_default().push(number);
            }
        }
    }

    // Scores are applied in the order of the samples, since a file that is sorted by score would
    // look like a trend.
    let mut new_scores: BTreeMap<(i64, &str), usize> = BTreeMap::new();
    for given in feedback {
        let decision = (given.run.0.as_str(), given.step.as_str());
        if let Some(numbers) = live_samples.get(&decision)
            && scores.add(given)
        {
            for &number in numbers {
                *new_scores.entry((number, &given.metric)).or_default() += 1;
            }
        }
    }

    let mut counted = 0;
    for ((number, metric), count) in new_scores {
        let sample = &samples[&number];
        if let Some(rollout) = find(rollouts, sample.rollout)
            && rollout.config.metrics.iter().any(|name| name == metric)
            && let Some(values) = scores.of(sample, metric)
        {
            rollout.score(sample.phase, metric, values, now.0);
            counted += count;
        }
    }
    counted
}

fn find(rollouts: &mut [Rollout], number: u32) -> Option<&mut Rollout> {
    rollouts.iter_mut().find(|rollout| rollout.number == number)
}
