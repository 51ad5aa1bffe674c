//! Finding the scores that have dropped by more than chance explains.
//!
//! A skill's scores for one metric are put in order of time, and split into earlier and later ones
//! at a few dozen places. Each side gets Chernoff's bounds on its mean, which hold for any scores
//! from 0 to 1, and the two are joined into an interval for the difference. A drop counts if that
//! interval is above zero. The chance of a false alarm is shared among all splits, metrics and
//! skills, so it does not grow with their number.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use stipule_contracts::SkillId;
use stipule_engine::Timestamp;
use stipule_plan::Arm;

use super::{Totals, tidy};

/// The chance that a report shows any drop although no score has changed.
const FALSE_ALARM_RATE: f64 = 0.01;

/// The fewest scores on each side of a split.
const MIN_SCORES: usize = 5;

/// With millions of scores, a change can be certain and still too small to act on.
const MIN_DROP: f64 = 0.01;

/// A skill's score that was lower after some time than before it.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub struct ScoreDrop {
    /// The skill whose decisions were scored.
    pub skill: SkillId,
    /// The name of the metric.
    pub metric: String,
    /// The time of the first decision after the drop.
    pub since: Timestamp,
    /// The mean score before that time.
    pub before: f64,
    /// The mean score from that time on.
    pub after: f64,
    /// The number of scored decisions before that time.
    pub scored_before: usize,
    /// The number of scored decisions from that time on.
    pub scored_after: usize,
    /// The lower and the upper end of a 99% confidence interval for `before - after`.
    pub interval: [f64; 2],
}

impl ScoreDrop {
    /// Returns whether any of these decisions is among the later ones of the drop.
    pub(super) fn includes(&self, totals: &Totals<'_>) -> bool {
        totals.series.skill == self.skill
            && totals.group.scores.scores.contains_key(&self.metric)
            && totals.group.times.iter().any(|time| *time >= self.since)
    }
}

/// Returns the drops in the scores of live decisions, in the order of their skills and metrics.
pub(super) fn find(all: &[Totals<'_>]) -> Vec<ScoreDrop> {
    let mut scores: BTreeMap<_, Vec<(Timestamp, f64)>> = BTreeMap::new();
    for Totals { series, group } in all {
        if series.arm == Arm::Shadow {
            continue;
        }
        for (metric, score) in &group.scores.scores {
            let timed = scores.entry((&series.skill, metric)).or_default();
            timed.extend(group.times.iter().map(|time| (*time, *score)));
        }
    }

    let false_alarm_rate = FALSE_ALARM_RATE / scores.len() as f64;
    let mut drops = Vec::new();
    for ((skill, metric), timed) in scores {
        let history = ScoreHistory::new(timed);
        if let Some((split, interval)) = history.find_drop(false_alarm_rate) {
            let (earlier, later) = history.sides(split);
            drops.push(ScoreDrop {
                skill: skill.clone(),
                metric: metric.clone(),
                since: history.times[split],
                before: tidy(earlier.mean),
                after: tidy(later.mean),
                scored_before: earlier.count,
                scored_after: later.count,
                interval: interval.map(tidy),
            });
        }
    }
    drops
}

/// The scores of one skill and metric, oldest first. A split is the index of the first later score.
struct ScoreHistory {
    times: Vec<Timestamp>,
    /// The item at index `n` is the sum of the first `n` scores.
    sums: Vec<f64>,
}

impl ScoreHistory {
    fn new(mut timed: Vec<(Timestamp, f64)>) -> Self {
        timed.sort_unstable_by_key(|(time, _)| *time);

        let mut sum = 0.0;
        let mut sums = vec![sum];
        let mut times = Vec::new();
        for (time, score) in timed {
            sum += score;
            sums.push(sum);
            times.push(time);
        }
        Self { times, sums }
    }

    /// Returns the split at which the scores have dropped, and the interval of the drop.
    fn find_drop(&self, false_alarm_rate: f64) -> Option<(usize, [f64; 2])> {
        let splits = self.splits_to_test();
        let threshold = (splits.len() as f64 / false_alarm_rate).ln();
        let is_drop = |split: usize| {
            let (earlier, later) = self.sides(split);
            let [lower, _] = difference_interval(earlier, later, threshold);
            lower > 0.0 && earlier.mean - later.mean >= MIN_DROP
        };

        let found = splits.into_iter().filter(|split| is_drop(*split));
        let mut split = self.likeliest(found)?;

        // The tested splits are far apart, so the time of the drop is looked for among all.
        let all = (1..self.times.len()).filter(|split| self.can_split(*split));
        if let Some(exact) = self.likeliest(all)
            && is_drop(exact)
        {
            split = exact;
        }

        let (earlier, later) = self.sides(split);
        Some((split, difference_interval(earlier, later, threshold)))
    }

    /// Returns splits that are close together near both ends, so that a recent drop is found soon.
    fn splits_to_test(&self) -> Vec<usize> {
        let count = self.times.len();
        let mut wanted = vec![count / 2];
        let mut distance = MIN_SCORES;
        while distance < count / 2 {
            wanted.extend([distance, count - distance]);
            distance += distance / 2;
        }

        let mut splits = Vec::new();
        for index in wanted {
            // Scores of the same millisecond have no order, so they stay on one side.
            let split = self.times.partition_point(|time| *time < self.times[index]);
            if self.can_split(split) && !splits.contains(&split) {
                splits.push(split);
            }
        }
        splits
    }

    fn can_split(&self, split: usize) -> bool {
        split >= MIN_SCORES
            && split + MIN_SCORES <= self.times.len()
            && self.times[split - 1] < self.times[split]
    }

    /// Returns the split at which a drop explains the scores best.
    fn likeliest(&self, splits: impl Iterator<Item = usize>) -> Option<usize> {
        let overall = self.side(0, self.times.len()).mean;

        let mut best = None;
        let mut best_evidence = 0.0;
        for split in splits {
            let (earlier, later) = self.sides(split);
            if later.mean >= earlier.mean {
                continue;
            }
            let evidence = earlier.evidence_against(overall) + later.evidence_against(overall);
            if evidence > best_evidence {
                best = Some(split);
                best_evidence = evidence;
            }
        }
        best
    }

    fn sides(&self, split: usize) -> (Side, Side) {
        (self.side(0, split), self.side(split, self.times.len()))
    }

    fn side(&self, start: usize, end: usize) -> Side {
        let count = end - start;
        let mean = (self.sums[end] - self.sums[start]) / count as f64;
        Side {
            count,
            mean: mean.clamp(0.0, 1.0),
        }
    }
}

/// The scores on one side of a split.
#[derive(Clone, Copy)]
struct Side {
    count: usize,
    mean: f64,
}

impl Side {
    /// Returns the exponent of Chernoff's bound on the chance of these scores, if their true mean
    /// is `truth`.
    fn evidence_against(self, truth: f64) -> f64 {
        let term = |seen: f64, expected: f64| {
            if seen > 0.0 {
                seen * (seen / expected).ln()
            } else {
                0.0
            }
        };
        self.count as f64 * (term(self.mean, truth) + term(1.0 - self.mean, 1.0 - truth))
    }

    /// Returns how far the true mean may be from the seen one, in the direction of `end`.
    fn margin(self, end: f64, threshold: f64) -> f64 {
        let mut plausible = self.mean;
        let mut implausible = end;
        for _ in 0..40 {
            let middle = f64::midpoint(plausible, implausible);
            if self.evidence_against(middle) > threshold {
                implausible = middle;
            } else {
                plausible = middle;
            }
        }
        (plausible - self.mean).abs()
    }
}

/// Joins the margins of two independent means into an interval for their difference.
fn difference_interval(earlier: Side, later: Side, threshold: f64) -> [f64; 2] {
    let difference = earlier.mean - later.mean;
    let below = f64::hypot(earlier.margin(0.0, threshold), later.margin(1.0, threshold));
    let above = f64::hypot(earlier.margin(1.0, threshold), later.margin(0.0, threshold));
    [difference - below, difference + above]
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    /// Draws scores of 0 and 1. Each stretch has a length and a mean.
    fn draw(rng: &mut Rng, stretches: &[(usize, f64)], scores_in_a_milli: u64) -> ScoreHistory {
        let mut timed = Vec::new();
        for &(length, mean) in stretches {
            for _ in 0..length {
                let time = Timestamp(timed.len() as u64 / scores_in_a_milli);
                timed.push((time, f64::from(rng.f64() < mean)));
            }
        }
        // A store hands the scores over in groups of equal ones.
        timed.sort_by(|first, second| second.1.total_cmp(&first.1));
        ScoreHistory::new(timed)
    }

    #[test]
    fn steady_scores_rarely_show_a_drop() {
        let mut rng = Rng::with_seed(1);
        for mean in [0.02, 0.5, 0.9, 0.995] {
            for (length, scores_in_a_milli) in [(1, 1), (12, 1), (100, 1), (2000, 1), (200, 50)] {
                let mut alarms = 0;
                for _ in 0..300 {
                    let history = draw(&mut rng, &[(length, mean)], scores_in_a_milli);
                    alarms += usize::from(history.find_drop(FALSE_ALARM_RATE).is_some());
                }
                assert!(
                    alarms <= 3,
                    "{alarms} of 300 with {length} scores of {mean}"
                );
            }
        }
    }

    #[test]
    fn a_drop_is_found_near_its_start_and_its_interval_has_its_size() {
        let mut rng = Rng::with_seed(2);
        for _ in 0..100 {
            let history = draw(&mut rng, &[(1000, 0.95), (150, 0.65)], 1);

            let (split, [lower, upper]) = history.find_drop(FALSE_ALARM_RATE).unwrap();

            assert!(split.abs_diff(1000) < 60, "{split}");
            assert!(lower < 0.3 && 0.3 < upper, "{lower} to {upper}");
        }
    }

    #[test]
    fn a_rise_is_no_drop() {
        let history = draw(&mut Rng::with_seed(3), &[(500, 0.3), (500, 0.9)], 1);

        assert_eq!(history.find_drop(FALSE_ALARM_RATE), None);
    }
}
