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
//! # Late scores and corrections
//!
//! Scores are bet on in the order of their arrival. The test needs only that neither that order nor
//! the choice of what is scored depends on a sample's side.
//!
//! A correction settles the sample's bet again on its original [`Terms`]. The wealth is then the one
//! that the corrected score would have given in the first place, and the bound holds for it. But
//! each correction is also another look at a sample, which Ville's inequality does not cover: someone
//! who scored everything afresh again and again would be running many tests. So the wealth is
//! divided by `(1 + r)²`, where `r` is the number of corrections for each sample. For whole rounds of
//! rescoring, that is a union bound whose terms have a finite sum. For the states between them, the
//! simulation checks the rate of false alarms.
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
use crate::wealth::{BET_COUNT, BET_FRACTIONS, Wealth, period_after};
use crate::{Observed, Side};

/// The non-inferiority margin: a guard passes once the candidate is shown to be at most this much
/// worse.
pub(crate) const MARGIN: f64 = 0.05;

/// The baseline is a moving average over about this many samples.
const BASELINE_WINDOW: f64 = 200.0;
/// The probability `α` that a given end of the interval is ever wrong.
const INTERVAL_ALPHA: f64 = 0.01;

/// The candidate counts as absent once chance would leave it out for so long only this seldom.
const ABSENCE_PROBABILITY: f64 = 0.001;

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
    /// What the bets are worth.
    wealth: Wealth,
    /// `Σ s`
    #[serde(rename = "scales")]
    scale_sum: f64,
    /// `Σ s·d`
    #[serde(rename = "differences")]
    difference_sum: f64,
    /// `Σ (s·d)²`
    #[serde(rename = "squares")]
    square_sum: f64,
    /// The number of times that a sample has been corrected.
    #[serde(default)]
    corrections: u64,
    /// The logarithm of the probability that the samples since the candidate's latest one would all
    /// be of the stable side.
    #[serde(default)]
    log_absence: f64,
    /// How many samples of the stable side are taken to be unfinished, although the candidate's
    /// samples from the same moment are in.
    #[serde(default)]
    pub overtaken: f64,
}

/// The terms on which one sample's bet was made, which a correction keeps.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Terms {
    /// The baseline `b` at the time.
    baseline: f64,
    /// The period, which says what had been staked by then.
    period: u64,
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

impl Difference {
    /// Returns what a sample says, unless every key was on one side.
    fn of(harms: Observed<f64>, baseline: f64) -> Option<Self> {
        match harms {
            Observed::Paired { stable, candidate } => Some(Self {
                value: candidate - stable,
                scale: 1.0,
                max_loss: 1.0,
            }),
            Observed::Single { share, .. } if share >= 1.0 => None,
            Observed::Single { side, share, value } => {
                let sign = match side {
                    Side::Stable => -1.0,
                    Side::Candidate => 1.0,
                };
                // It is lowest if the candidate does no harm, or the stable side does most.
                let max_loss = f64::max(baseline / share, (1.0 - baseline) / (1.0 - share));
                Some(Self {
                    value: sign * (value - baseline) / side.probability(share),
                    scale: share.min(1.0 - share),
                    max_loss,
                })
            }
        }
    }

    /// Returns what a bet that the difference is positive wins for each unit at risk.
    fn payoff(&self) -> f64 {
        self.value / self.max_loss
    }

    /// Returns `s·d`.
    fn scaled(&self) -> f64 {
        self.scale * self.value
    }
}

impl Evidence {
    /// Returns empty evidence for measurements, which never change.
    pub(crate) fn measured() -> Self {
        Self::new(Wealth::pooled())
    }

    /// Returns empty evidence for scores, which can be corrected.
    pub(crate) fn correctable() -> Self {
        Self::new(Wealth::in_accounts())
    }

    fn new(wealth: Wealth) -> Self {
        Self {
            counts: BySide::default(),
            weight_sums: BySide::default(),
            harm_sums: BySide::default(),
            baseline: 0.5,
            wealth,
            scale_sum: 0.0,
            difference_sum: 0.0,
            square_sum: 0.0,
            corrections: 0,
            log_absence: 0.0,
            overtaken: 0.0,
        }
    }

    pub(crate) fn is_correctable(&self) -> bool {
        self.wealth.is_correctable()
    }

    /// Adds one sample, whose values are harms from 0 to 1, and returns the terms of its bet.
    pub(crate) fn add(&mut self, harms: Observed<f64>) -> Terms {
        let terms = Terms {
            baseline: self.baseline,
            period: period_after(self.counts.candidate),
        };
        if let Some(difference) = Difference::of(harms, terms.baseline) {
            self.wealth.bet(difference.payoff());
            self.scale_sum += difference.scale;
            self.difference_sum += difference.scaled();
            self.square_sum += difference.scaled().powi(2);
            self.describe(harms);
        }
        terms
    }

    /// Adds the harms of one measurement, and bets on it unless the candidate is absent.
    ///
    /// The candidate has no measurements while its provider is down, and no costs if its model has
    /// no price. The stable side would then be compared only with its own past, and each of its
    /// improvements would count against the candidate. The rule reads only earlier samples, so it
    /// favors neither side.
    pub(crate) fn add_measurement(&mut self, harms: Observed<f64>) {
        if self.log_absence > ABSENCE_PROBABILITY.ln() {
            self.add(harms);
        } else if harms.share() < 1.0 {
            self.describe(harms);
        }

        if harms.includes(Side::Candidate) {
            self.log_absence = 0.0;
        } else if harms.share() < 1.0 {
            self.log_absence += (1.0 - harms.share()).ln();
        }
    }

    /// Takes a sample into all that is no bet: the means, the baseline and the reserve.
    fn describe(&mut self, harms: Observed<f64>) {
        for side in Side::ALL {
            if let Some(harm) = harms.get(side) {
                self.counts[side] += 1;
                self.weight_sums[side] += harms.weight(side);
                self.harm_sums[side] += harms.weight(side) * harm;
            }
        }

        // The baseline moves only now, since it must not depend on the sample that it is used for.
        if let Observed::Single { value: harm, .. } = harms {
            let window = (self.total_count() + 1.0).min(BASELINE_WINDOW);
            self.baseline += (harm - self.baseline) / window;
        }
        if harms.includes(Side::Candidate) {
            self.wealth.stake_reserve(self.counts.candidate);
        }
    }

    /// Replaces the harms of a sample that was added on these terms.
    pub(crate) fn correct(&mut self, terms: Terms, old: Observed<f64>, new: Observed<f64>) {
        let Some(before) = Difference::of(old, terms.baseline) else {
            return;
        };
        let Some(after) = Difference::of(new, terms.baseline) else {
            return;
        };

        self.corrections += 1;
        self.wealth
            .correct(terms.period, before.payoff(), after.payoff());
        self.difference_sum += after.scaled() - before.scaled();
        self.square_sum += after.scaled().powi(2) - before.scaled().powi(2);

        for side in Side::ALL {
            if let Some(old_harm) = old.get(side)
                && let Some(new_harm) = new.get(side)
            {
                self.harm_sums[side] += new.weight(side) * (new_harm - old_harm);
            }
        }
    }

    /// Returns the e-value against "the candidate is no worse".
    pub(crate) fn e_value(&self) -> f64 {
        let rounds = self.corrections as f64 / self.total_count().max(1.0);
        self.wealth.total_after_losing(self.overtaken) / (1.0 + rounds).powi(2)
    }

    /// Returns a side's weighted mean harm, if it has any sample.
    pub(crate) fn mean_harm(&self, side: Side) -> Option<f64> {
        if self.weight_sums[side] > 0.0 {
            // Corrections leave rounding errors in the sum.
            Some((self.harm_sums[side] / self.weight_sums[side]).clamp(0.0, 1.0))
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
