//! How a version has done on all of its cases.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;
use stipule_engine::record::SkillUsed;

use crate::{Comparison, Metric, Suite, Threshold, Trial};

#[derive(Debug, Serialize)]
pub struct EvalReport {
    pub skill: SkillUsed,
    /// Whether every threshold is met.
    pub passed: bool,
    pub metrics: IndexMap<Metric, Option<f64>>,
    pub thresholds: Vec<Threshold>,
    pub cases: Vec<CaseResult>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Comparison>,
}

#[derive(Debug, Serialize)]
pub struct CaseResult {
    pub name: String,
    /// In every try.
    pub passed: bool,
    pub passes: usize,
    pub tries: usize,
    /// The tries that failed because the provider could not be used.
    pub outages: usize,
    pub failures: IndexSet<String>,
    /// Of the first try that failed, or else of the first.
    pub output: Value,
    pub seconds: f64,
}

impl EvalReport {
    /// `trials` has as many for each case, in the order of the cases.
    pub fn new(skill: SkillUsed, suite: &Suite, trials: &[Trial]) -> Self {
        let metrics: IndexMap<_, _> = Metric::ALL
            .map(|metric| (metric, metric.of(trials.iter())))
            .into();
        let thresholds: Vec<_> = suite
            .thresholds
            .iter()
            .map(|(metric, &limit)| metric.held_to(limit, metrics[metric]))
            .collect();
        let result = |(case, trials): (&crate::Case, &[Trial])| CaseResult {
            name: case.name.clone(),
            passed: trials.iter().all(Trial::has_passed),
            passes: trials.iter().filter(|trial| trial.has_passed()).count(),
            tries: trials.len(),
            outages: trials.iter().filter(|trial| trial.is_outage).count(),
            failures: trials
                .iter()
                .flat_map(|trial| trial.failures.clone())
                .collect(),
            output: trials
                .iter()
                .min_by_key(|trial| trial.has_passed())
                .map(|trial| trial.output.clone())
                .into(),
            seconds: trials
                .iter()
                .filter_map(|trial| trial.seconds)
                .fold(0.0, |sum, seconds| sum + seconds),
        };
        let tries = (trials.len() / suite.cases.len().max(1)).max(1);
        let cases = suite
            .cases
            .iter()
            .zip(trials.chunks(tries))
            .map(result)
            .collect();
        Self {
            skill,
            passed: thresholds.iter().all(|it| it.met),
            metrics,
            thresholds,
            cases,
            against: None,
        }
    }

    /// Each threshold that is not met, in words.
    pub fn shortfalls(&self) -> impl Iterator<Item = String> {
        self.thresholds
            .iter()
            .filter(|it| !it.met)
            .map(|Threshold { metric, limit, .. }| {
                let (name, side) = (
                    metric.name(),
                    if metric.is_better_higher() {
                        "below"
                    } else {
                        "above"
                    },
                );
                match self.metrics[metric] {
                    Some(value) => format!(
                        "{name} is {}, {side} its threshold of {limit}",
                        (value * 1e6).round() / 1e6
                    ),
                    None if *metric == Metric::Cost => {
                        "cost has a threshold, but the model has no `price`".to_owned()
                    }
                    None => format!("{name} has a threshold, but nothing has measured it"),
                }
            })
    }
}
