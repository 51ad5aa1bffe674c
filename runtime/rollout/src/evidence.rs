//! An anytime-valid comparison of the two versions on one kind of harm, such as failing.
//!
//! "Anytime-valid" means that the error rates hold however often the result is read.
//!
//! # The estimate
//!
//! A sample is a *harm* `h` from 0 to 1. It is turned into a *difference* `d`, whose expectation is
//! the candidate's mean harm minus the stable version's at that very moment. So neither a drifting
//! rate nor a changing share can pass for an effect.
//!
//! - For a pair, `d = h_candidate - h_stable`.
//! - For a single sample, `d = ±(h - b) / p`, which is inverse probability weighting. The sign is
//!   `+` for the candidate, and `p` is the probability with which the key got its side. The
//!   baseline `b` depends only on earlier samples, so it cancels in expectation.
//!
//! # The alarm
//!
//! The alarm is a test by betting. For each bet fraction `λ`, every sample multiplies a wealth by
//! `1 + λ·d / m`, where `-m` is the least that `d` could have been. If the candidate is no worse,
//! then `E[d] ≤ 0`, and the total wealth together with the unpaid reserve is a nonnegative
//! supermartingale that starts at 1. By Ville's inequality, the probability that it ever reaches
//! `1 / α` is at most `α`.
//!
//! # The interval
//!
//! The interval is an empirical Bernstein confidence sequence, by Fan's inequality. Each `d` has a
//! scale `s` that brings `s·d` within ±1. With `ψ(λ) = -ln(1 - λ) - λ` and `K` bet fractions, it is
//!
//! ```text
//! Σ s·d / Σ s  ±  min over λ of  (ψ(λ) · Σ (s·d)² + ln(K / α)) / (λ · Σ s)
//! ```

use serde::{Deserialize, Serialize};

use crate::side::BySide;
use crate::{Observed, Side};

/// The non-inferiority margin: a guard passes once the candidate is shown to be at most this much
/// worse.
pub(crate) const MARGIN: f64 = 0.05;

/// The fractions `λ` of a wealth that are bet on each sample. Large ones find large effects soon,
/// and small ones find small effects.
const BET_FRACTIONS: [f64; 6] = [0.9, 0.5, 0.25, 0.12, 0.05, 0.015];
/// The number `K` of bets, among which the initial wealth is split evenly.
const BET_COUNT: f64 = BET_FRACTIONS.len() as f64;
/// A wealth is capped so that it stays finite, which JSON requires.
const MAX_WEALTH: f64 = 1e100;

/// The part of the initial wealth that is held back, and paid in gradually. With it, a candidate
/// that goes bad late is not shielded by all the bets that were lost while it was good.
const RESERVE: f64 = 0.25;
/// Half of the reserve has been paid in after this many samples of the candidate.
const RESERVE_HALF_LIFE: f64 = 200.0;

/// The baseline is a moving average over about this many samples.
const BASELINE_WINDOW: f64 = 200.0;
/// The probability `α` that a given end of the interval is ever wrong.
const INTERVAL_ALPHA: f64 = 0.01;

/// A forecast first tries this multiple of the samples so far, and then grows it step by step.
const FIRST_FORECAST_MULTIPLE: f64 = 0.01;
const FORECAST_GROWTH: f64 = 1.03;
const MAX_FORECAST_MULTIPLE: f64 = 1e4;

/// The running statistics of one guard.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// The number of samples.
    pub counts: BySide<u64>,
    /// The sum of the samples' weights. These make each period count alike on both sides, whatever
    /// the share was.
    #[serde(rename = "weights")]
    weight_sums: BySide<f64>,
    /// The sum of the weighted harms.
    #[serde(rename = "harms")]
    harm_sums: BySide<f64>,
    /// The baseline `b`, which predicts the next harm. Any value is valid, and a good one lowers
    /// the variance.
    #[serde(rename = "expected")]
    baseline: f64,
    /// The wealth of each bet fraction.
    wealth: [f64; BET_FRACTIONS.len()],
    /// `Σ s`
    #[serde(rename = "scales")]
    scale_sum: f64,
    /// `Σ s·d`
    #[serde(rename = "differences")]
    difference_sum: f64,
    /// `Σ (s·d)²`
    #[serde(rename = "squares")]
    square_sum: f64,
}

/// Bounds on the candidate's mean harm minus the stable version's.
#[derive(Clone, Copy)]
pub(crate) struct Interval {
    pub lower: f64,
    pub upper: f64,
}

/// What one sample says about how much worse the candidate is.
struct Difference {
    /// The unbiased estimate `d`.
    value: f64,
    /// The factor `s` that brings the value within ±1.
    scale: f64,
    /// The most, `m`, by which the value could have been below zero.
    max_loss: f64,
}

impl Default for Evidence {
    fn default() -> Self {
        Self {
            counts: BySide::default(),
            weight_sums: BySide::default(),
            harm_sums: BySide::default(),
            baseline: 0.5,
            wealth: [(1.0 - RESERVE) / BET_COUNT; BET_FRACTIONS.len()],
            scale_sum: 0.0,
            difference_sum: 0.0,
            square_sum: 0.0,
        }
    }
}

impl Evidence {
    /// Adds one sample, whose values are harms from 0 to 1.
    pub(crate) fn add(&mut self, harms: Observed<f64>) {
        match harms {
            Observed::Paired { stable, candidate } => self.add_pair(stable, candidate),
            // With every key on one side, there is nothing to compare.
            Observed::Single { share, .. } if share >= 1.0 => return,
            Observed::Single { side, share, value } => self.add_single(side, share, value),
        }

        if harms.includes(Side::Candidate) {
            self.pay_in_reserve();
        }
    }

    fn add_pair(&mut self, stable_harm: f64, candidate_harm: f64) {
        self.add_to_mean(Side::Stable, 1.0, stable_harm);
        self.add_to_mean(Side::Candidate, 1.0, candidate_harm);
        self.add_difference(Difference {
            value: candidate_harm - stable_harm,
            scale: 1.0,
            max_loss: 1.0,
        });
    }

    fn add_single(&mut self, side: Side, share: f64, harm: f64) {
        let probability = BySide {
            stable: 1.0 - share,
            candidate: share,
        };
        let scale = probability.candidate.min(probability.stable);
        self.add_to_mean(side, scale / probability[side], harm);

        let baseline = self.baseline.clamp(0.001, 0.999);
        let sign = match side {
            Side::Stable => -1.0,
            Side::Candidate => 1.0,
        };
        // The difference is lowest if the candidate does no harm, or the stable version does most.
        let max_loss = f64::max(
            baseline / probability.candidate,
            (1.0 - baseline) / probability.stable,
        );
        self.add_difference(Difference {
            value: sign * (harm - baseline) / probability[side],
            scale,
            max_loss,
        });

        // The baseline moves only now, since it must not depend on the sample that it is used for.
        let window = (self.total_count() + 1.0).min(BASELINE_WINDOW);
        self.baseline += (harm - self.baseline) / window;
    }

    fn add_to_mean(&mut self, side: Side, weight: f64, harm: f64) {
        self.counts[side] += 1;
        self.weight_sums[side] += weight;
        self.harm_sums[side] += weight * harm;
    }

    /// Settles the bets that the difference is positive, and updates the sums of the interval.
    fn add_difference(&mut self, difference: Difference) {
        for (wealth, fraction) in self.wealth.iter_mut().zip(BET_FRACTIONS) {
            let growth = 1.0 + fraction * difference.value / difference.max_loss;
            *wealth = (*wealth * growth).min(MAX_WEALTH);
        }

        let scaled = difference.scale * difference.value;
        self.scale_sum += difference.scale;
        self.difference_sum += scaled;
        self.square_sum += scaled.powi(2);
    }

    /// Moves the part of the reserve that the candidate's latest sample releases into the wealth.
    fn pay_in_reserve(&mut self) {
        let count = self.counts.candidate;
        let released = reserve_after(count - 1) - reserve_after(count);
        for wealth in &mut self.wealth {
            *wealth += released / BET_COUNT;
        }
    }

    /// Returns the total wealth, which is an e-value against "the candidate is no worse".
    pub(crate) fn e_value(&self) -> f64 {
        self.wealth.iter().sum()
    }

    /// Returns a side's weighted mean harm, if it has any sample.
    pub(crate) fn mean_harm(&self, side: Side) -> Option<f64> {
        if self.weight_sums[side] > 0.0 {
            Some(self.harm_sums[side] / self.weight_sums[side])
        } else {
            None
        }
    }

    /// Returns the candidate's mean harm minus the stable version's, if both have samples.
    pub(crate) fn estimate(&self) -> Option<f64> {
        Some(self.mean_harm(Side::Candidate)? - self.mean_harm(Side::Stable)?)
    }

    pub(crate) fn has_both_sides(&self) -> bool {
        self.counts.stable > 0 && self.counts.candidate > 0
    }

    /// Returns the current interval of the confidence sequence.
    pub(crate) fn interval(&self) -> Interval {
        if !self.has_both_sides() {
            return Interval {
                lower: -1.0,
                upper: 1.0,
            };
        }
        bernstein_interval(self.scale_sum, self.difference_sum, self.square_sum)
    }

    /// Forecasts how many more samples of the candidate, like those so far, would bring the
    /// interval's upper end down to `margin`. Returns `None` if no practical number would.
    pub(crate) fn samples_needed(&self, margin: f64) -> Option<u64> {
        let stable = self.mean_harm(Side::Stable)?;
        let candidate = self.mean_harm(Side::Candidate)?;
        let count = self.total_count();

        // The first samples are noisy, since the baseline was only a guess. Later ones will vary
        // only as the harm does, and a harm from 0 to 1 has a variance of at most
        // `mean·(1 - mean)`.
        let mean = (stable + candidate) / 2.0;
        let share = (self.scale_sum / count).min(0.5);
        let settled_squares = count * mean * (1.0 - mean) * share / (1.0 - share);
        let future_squares = self.square_sum.min(settled_squares);

        let mut multiple = FIRST_FORECAST_MULTIPLE;
        while multiple < MAX_FORECAST_MULTIPLE {
            let forecast = bernstein_interval(
                (1.0 + multiple) * self.scale_sum,
                self.difference_sum + multiple * self.scale_sum * (candidate - stable),
                self.square_sum + multiple * future_squares,
            );
            if forecast.upper <= margin {
                let needed = multiple * self.counts.candidate as f64;
                return Some(needed.ceil() as u64);
            }
            multiple *= FORECAST_GROWTH;
        }
        None
    }

    fn total_count(&self) -> f64 {
        (self.counts.stable + self.counts.candidate) as f64
    }
}

/// Returns what is left of the reserve after some samples of the candidate.
fn reserve_after(samples: u64) -> f64 {
    RESERVE / (1.0 + samples as f64 / RESERVE_HALF_LIFE)
}

/// Computes the interval that the module's documentation gives.
fn bernstein_interval(scale_sum: f64, difference_sum: f64, square_sum: f64) -> Interval {
    // A union bound over the bet fractions lets the tightest one be chosen afterwards.
    let log_threshold = (BET_COUNT / INTERVAL_ALPHA).ln();

    let mut radius = f64::INFINITY;
    for fraction in BET_FRACTIONS {
        let psi = -(1.0 - fraction).ln() - fraction;
        radius = radius.min((psi * square_sum + log_threshold) / (fraction * scale_sum));
    }

    let center = difference_sum / scale_sum;
    Interval {
        lower: (center - radius).clamp(-1.0, 1.0),
        upper: (center + radius).clamp(-1.0, 1.0),
    }
}
