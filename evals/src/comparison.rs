//! Compares two versions of a skill on the same cases.

use indexmap::IndexMap;
use serde::Serialize;
use stipule_engine::record::SkillUsed;

use crate::metrics::Metric;
use crate::report::EvalReport;

/// A normal distribution has 95% of its mass within this many standard deviations of its mean.
const Z_95: f64 = 1.96;

/// How a version's results differ from those of an older one.
#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The older version or commit, as the user named it.
    pub name: String,
    /// The older version of the skill.
    pub skill: SkillUsed,
    /// The older version's metrics.
    pub metrics: IndexMap<Metric, Option<f64>>,
    /// By how much the pass rate has risen.
    pub difference: f64,
    /// The 95% confidence interval of that difference, for cases like these.
    pub interval: [f64; 2],
    /// The cases that were compared.
    pub cases: Vec<CaseChange>,
    /// How many cases were not compared, since one side had only outages.
    pub left_out: usize,
}

/// The pass rate of one case in both versions.
#[derive(Debug, Serialize)]
pub struct CaseChange {
    /// The name of the case.
    pub name: String,
    /// The fraction of the older version's tries that passed.
    pub before: f64,
    /// The fraction of the newer version's tries that passed.
    pub after: f64,
}

impl Comparison {
    /// Compares two reports on one suite. `name` is what the user called the older version.
    pub fn new(name: &str, old: EvalReport, new: &EvalReport) -> Self {
        let cases = changes(&old, new);
        let gains: Vec<_> = cases.iter().map(|case| case.after - case.before).collect();
        Self {
            name: name.to_owned(),
            skill: old.skill,
            metrics: old.metrics,
            difference: mean(&gains),
            interval: confidence_interval(&gains),
            left_out: old.cases.len() - cases.len(),
            cases,
        }
    }
}

impl EvalReport {
    /// Returns the 95% confidence interval of how much higher its pass rate is than that of
    /// another report on the same suite. It is `None` if no case was answered in both.
    pub fn gain_over(&self, other: &Self) -> Option<[f64; 2]> {
        let cases = changes(other, self);
        if cases.is_empty() {
            return None;
        }
        let gains: Vec<_> = cases.iter().map(|case| case.after - case.before).collect();
        Some(confidence_interval(&gains))
    }
}

/// Pairs the cases of two reports, but for those in which one side had only outages.
fn changes(old: &EvalReport, new: &EvalReport) -> Vec<CaseChange> {
    let mut cases = Vec::new();
    for (old_case, new_case) in old.cases.iter().zip(&new.cases) {
        if let Some(before) = old_case.pass_rate()
            && let Some(after) = new_case.pass_rate()
        {
            cases.push(CaseChange {
                name: old_case.name.clone(),
                before,
                after,
            });
        }
    }
    cases
}

fn mean(values: &[f64]) -> f64 {
    if values.is_empty() {
        return 0.0;
    }
    values.iter().sum::<f64>() / values.len() as f64
}

/// Returns Agresti and Min's interval for the mean of matched pairs.
///
/// It adds two made-up cases, so that a few cases that all agree cannot claim certainty. A case
/// counts once however often it is tried, since its tries are not independent.
fn confidence_interval(gains: &[f64]) -> [f64; 2] {
    let count = gains.len() as f64 + 2.0;
    let sum: f64 = gains.iter().sum();
    let sum_of_squares = 1.0 + gains.iter().map(|gain| gain * gain).sum::<f64>();
    let margin = Z_95 * (sum_of_squares - sum * sum / count).sqrt();

    let low = (sum - margin) / count;
    let high = (sum + margin) / count;
    [low.clamp(-1.0, 1.0), high.clamp(-1.0, 1.0)]
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Simulates one comparison of two versions that pass each case at these rates.
    fn random_gains(random: &mut Rng, case_count: usize, before: f64, after: f64) -> Vec<f64> {
        let mut score = |pass_rate: f64| f64::from(random.f64() < pass_rate);
        (0..case_count)
            .map(|_| score(after) - score(before))
            .collect()
    }

    #[test]
    fn the_interval_covers_the_true_difference_about_95_times_in_100() {
        let mut random = Rng::with_seed(1);

        for (case_count, before, after) in [(5, 0.9, 0.9), (20, 0.9, 0.7), (100, 0.5, 0.6)] {
            let mut covered = 0;
            for _ in 0..2000 {
                let gains = random_gains(&mut random, case_count, before, after);
                let [low, high] = confidence_interval(&gains);
                if (low..=high).contains(&(after - before)) {
                    covered += 1;
                }
            }

            assert!(covered >= 1860, "{covered} with {case_count} cases");
            if case_count >= 20 {
                assert!(covered <= 1960, "{covered} with {case_count} cases");
            }
        }
    }
}
