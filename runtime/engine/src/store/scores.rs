//! The rule that turns all the feedback on a decision into one score for each metric.
//!
//! A scorer's later score replaces their earlier one, and the decision's score is the mean of each
//! scorer's latest. A monitor's error is no score, and replaces nothing.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::Feedback;

/// The current scores of some decisions.
#[derive(Clone, Debug, Default)]
pub struct DecisionScores(HashMap<ScoreKey, LatestByScorer>);

/// The scorers are in order, so that a mean does not depend on who scored first.
type LatestByScorer = BTreeMap<String, f64>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

impl DecisionScores {
    /// Collects the scores in some feedback, which has each decision's oldest first.
    pub fn of<'f>(feedback: impl IntoIterator<Item = &'f Feedback>) -> Self {
        let mut scores = Self::default();
        for given in feedback {
            scores.add(given);
        }
        scores
    }

    /// Notes a score. Each decision's scores must be added oldest first.
    pub fn add(&mut self, feedback: &Feedback) {
        if let Some(value) = feedback.value {
            let key = ScoreKey::new(&feedback.run.0, feedback.step.as_str(), &feedback.metric);
            let latest = self.0.entry(key).or_default();
            latest.insert(feedback.by.clone(), value);
        }
    }

    /// Returns a decision's score for a metric, if it has one.
    pub fn mean(&self, run: &str, step: &str, metric: &str) -> Option<f64> {
        let latest = self.0.get(&ScoreKey::new(run, step, metric))?;
        let sum: f64 = latest.values().sum();
        Some(sum / latest.len() as f64)
    }
}

/// Returns the feedback that its scorer has not replaced with a later score. Both lists are oldest
/// first. A monitor's error stays until that monitor has given a score.
pub fn latest(feedback: &[Feedback]) -> Vec<&Feedback> {
    let mut scored_later = HashSet::new();
    let mut kept = Vec::new();
    for given in feedback.iter().rev() {
        let key = (&given.run, &given.step, &given.metric, &given.by);
        if scored_later.contains(&key) {
            continue;
        }
        if given.value.is_some() {
            scored_later.insert(key);
        }
        kept.push(given);
    }
    kept.reverse();
    kept
}
