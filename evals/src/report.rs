//! Sums up how one version of a skill has done on all of its cases.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value;
use stipule_engine::record::SkillUsed;

use crate::comparison::Comparison;
use crate::metrics::{Metric, Threshold};
use crate::suite::Suite;
use crate::trial::Trial;

/// The result of an eval.
#[derive(Debug, Serialize)]
pub struct EvalReport {
    /// The version of the skill that was evaluated.
    pub skill: SkillUsed,
    /// The workflow steps that the cases stood in for, as `WORKFLOW/STEP`.
    pub steps: IndexSet<String>,
    /// What those steps compute in a run and some case does not give, so that its prompt lacked it.
    pub missing: IndexSet<String>,
    /// Whether every threshold is met.
    pub passed: bool,
    /// The value of every metric. It is `None` for one that could not be measured.
    pub metrics: IndexMap<Metric, Option<f64>>,
    /// The suite's thresholds, and whether each is met.
    pub thresholds: Vec<Threshold>,
    /// The result of each case, in the order of the suite.
    pub cases: Vec<CaseResult>,
    /// The comparison with an older version, if one was asked for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub against: Option<Comparison>,
}

/// The result of all the tries at one case.
#[derive(Debug, Serialize)]
pub struct CaseResult {
    /// The name of the case.
    pub name: String,
    /// Whether every try passed.
    pub passed: bool,
    /// How many tries passed.
    pub passes: usize,
    /// How often the case was tried.
    pub tries: usize,
    /// How many tries failed because the provider could not be used.
    pub outages: usize,
    /// The distinct reasons why tries failed.
    pub failures: IndexSet<String>,
    /// The output of the first try that failed, or else of the first try.
    pub output: Value,
    /// The total time of the tries.
    pub seconds: f64,
}

impl EvalReport {
    /// Sums up an eval. `trials` has the same number for each case, in the order of the cases.
    pub fn new(skill: SkillUsed, suite: &Suite, trials: &[Trial]) -> Self {
        let metrics: IndexMap<_, _> = Metric::ALL
            .into_iter()
            .map(|metric| (metric, metric.measure(trials)))
            .collect();
        let thresholds: Vec<_> = suite
            .thresholds
            .iter()
            .map(|(&metric, &limit)| Threshold::check(metric, limit, metrics[&metric]))
            .collect();

        let tries_per_case = (trials.len() / suite.cases.len().max(1)).max(1);
        let mut cases = Vec::new();
        for (case, trials) in suite.cases.iter().zip(trials.chunks(tries_per_case)) {
            cases.push(CaseResult::new(&case.name, trials));
        }

        Self {
            skill,
            steps: IndexSet::new(),
            missing: IndexSet::new(),
            passed: thresholds.iter().all(|threshold| threshold.met),
            metrics,
            thresholds,
            cases,
            against: None,
        }
    }

    /// Describes each threshold that is not met.
    pub fn shortfalls(&self) -> impl Iterator<Item = String> {
        self.thresholds
            .iter()
            .filter(|threshold| !threshold.met)
            .map(|threshold| self.describe_shortfall(threshold))
    }

    /// Says how the report misses a threshold.
    pub(crate) fn describe_shortfall(&self, threshold: &Threshold) -> String {
        let Threshold { metric, limit, .. } = threshold;
        let name = metric.name();
        let has_answers = self.cases.iter().any(|case| case.outages < case.tries);

        match self.metrics[metric] {
            Some(value) => {
                let rounded = (value * 1e6).round() / 1e6;
                let side = if metric.is_higher_better() {
                    "below"
                } else {
                    "above"
                };
                format!("{name} is {rounded}, {side} its threshold of {limit}")
            }
            None if *metric == Metric::Cost && has_answers => {
                "cost has a threshold, but the model has no `price`".to_owned()
            }
            None => format!("{name} has a threshold, but no case measured it"),
        }
    }
}

impl CaseResult {
    fn new(name: &str, trials: &[Trial]) -> Self {
        let first_failed = trials.iter().find(|trial| !trial.has_passed());
        let output = match first_failed.or(trials.first()) {
            Some(trial) => trial.output.clone(),
            None => Value::Null,
        };

        let mut failures = IndexSet::new();
        let mut seconds = 0.0;
        for trial in trials {
            failures.extend(trial.failures.iter().cloned());
            seconds += trial.seconds.unwrap_or(0.0);
        }

        Self {
            name: name.to_owned(),
            passed: first_failed.is_none(),
            passes: trials.iter().filter(|trial| trial.has_passed()).count(),
            tries: trials.len(),
            outages: trials.iter().filter(|trial| trial.is_outage).count(),
            failures,
            output,
            seconds,
        }
    }

    /// Returns the fraction of tries that passed, not counting outages. It is `None` if every try
    /// was an outage.
    pub(crate) fn pass_rate(&self) -> Option<f64> {
        match self.tries - self.outages {
            0 => None,
            answered => Some(self.passes as f64 / answered as f64),
        }
    }
}
