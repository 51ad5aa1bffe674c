//! Two versions on the same cases.

use indexmap::IndexMap;
use serde::Serialize;
use stipule_engine::record::SkillUsed;

use crate::{CaseResult, EvalReport, Metric};

#[derive(Debug, Serialize)]
pub struct Comparison {
    /// The version or the commit, as it was asked for.
    pub name: String,
    pub skill: SkillUsed,
    pub metrics: IndexMap<Metric, Option<f64>>,
    /// By how much the pass rate has risen.
    pub difference: f64,
    /// At 95%, for cases like these.
    pub interval: [f64; 2],
    pub cases: Vec<CaseChange>,
    /// How many cases are not compared, since one side had only outages.
    pub left_out: usize,
}

/// The part of its tries that passed.
#[derive(Debug, Serialize)]
pub struct CaseChange {
    pub name: String,
    pub before: f64,
    pub after: f64,
}

impl Comparison {
    pub fn new(name: &str, old: EvalReport, new: &EvalReport) -> Self {
        let rate = |case: &CaseResult| case.passes as f64 / (case.tries - case.outages) as f64;
        let change = |(old, new): (&CaseResult, _)| CaseChange {
            name: old.name.clone(),
            before: rate(old),
            after: rate(new),
        };
        let cases: Vec<_> = old
            .cases
            .iter()
            .zip(&new.cases)
            .filter(|(old, new)| old.outages < old.tries && new.outages < new.tries)
            .map(change)
            .collect();
        let gains: Vec<_> = cases.iter().map(|case| case.after - case.before).collect();
        let difference = gains.iter().fold(0.0, |sum, gain| sum + gain) / gains.len().max(1) as f64;
        let (name, left_out) = (name.to_owned(), old.cases.len() - cases.len());
        Self {
            name,
            left_out,
            skill: old.skill,
            metrics: old.metrics,
            difference,
            interval: interval(&gains),
            cases,
        }
    }
}

/// Agresti and Min's, for matched pairs. Two made-up cases keep a few that all agree from claiming
/// certainty. A case counts once however often it is tried, since its tries are not independent.
fn interval(gains: &[f64]) -> [f64; 2] {
    let (count, sum) = (gains.len() as f64 + 2.0, gains.iter().sum::<f64>());
    let squares = 1.0 + gains.iter().map(|gain| gain * gain).sum::<f64>();
    let reach = 1.96 * (squares - sum * sum / count).sqrt();
    [sum - reach, sum + reach].map(|bound| (bound / count).clamp(-1.0, 1.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_interval_holds_the_truth_about_as_often_as_it_says() {
        let random = &mut fastrand::Rng::with_seed(1);
        for (cases, before, after) in [(5, 0.9, 0.9), (20, 0.9, 0.7), (100, 0.5, 0.6)] {
            let mut passes = |rate: f64| f64::from(random.f64() < rate);
            let covered = (0..2000).filter(|_| {
                let [low, high] = interval(
                    &(0..cases)
                        .map(|_| passes(after) - passes(before))
                        .collect::<Vec<_>>(),
                );
                (low..=high).contains(&(after - before))
            });
            let covered = covered.count();
            assert!(
                covered >= 1860 && (cases < 20 || covered <= 1960),
                "{covered} with {cases} cases"
            );
        }
    }
}
