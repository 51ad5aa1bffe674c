//! What the samples say about one thing that can go wrong, such as a failure. It stays valid
//! however often it is read.
//!
//! A sample is a harm from 0 to 1. It becomes a *difference*, whose expectation is the candidate's
//! mean harm less the stable version's at that very moment. So neither a drifting rate nor a
//! changing share can pass for an effect.

use serde::{Deserialize, Serialize};

use crate::Observed;

/// The parts of its wealth that each of several gamblers stakes. Bold ones find large effects soon,
/// and shy ones small.
const STAKES: [f64; 6] = [0.9, 0.5, 0.25, 0.12, 0.05, 0.015];
/// The wealth that is held back at first, and the number of candidate samples over which half of
/// that is paid in. With it, a candidate that goes bad late is not shielded by all that has been
/// lost on it.
const RESERVE: f64 = 0.25;
const RESERVE_HALF_LIFE: f64 = 200.0;
/// About how many samples the expected harm is taken from.
const MEMORY: f64 = 200.0;
/// The chance that one end of the interval is ever wrong.
const INTERVAL_RISK: f64 = 0.01;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Evidence {
    /// By side: stable, then candidate.
    pub counts: [u64; 2],
    /// Sums of weights and of weighted harms, by which each period counts alike on both sides.
    weights: [f64; 2],
    harms: [f64; 2],
    /// What the next harm is expected to be. Any value is valid, and a good one makes bets pay
    /// sooner.
    expected: f64,
    wealth: [f64; STAKES.len()],
    /// Sums over differences, each scaled to lie within ±1: of the scales, the scaled differences,
    /// and their squares.
    scales: f64,
    differences: f64,
    squares: f64,
}

impl Default for Evidence {
    fn default() -> Self {
        let wealth = [(1.0 - RESERVE) / STAKES.len() as f64; STAKES.len()];
        Self {
            counts: [0; 2],
            weights: [0.0; 2],
            harms: [0.0; 2],
            expected: 0.5,
            wealth,
            scales: 0.0,
            differences: 0.0,
            squares: 0.0,
        }
    }
}

impl Evidence {
    pub(crate) fn add(&mut self, observed: Observed<f64>) {
        match observed {
            Observed::Paired { stable, candidate } => {
                [stable, candidate]
                    .into_iter()
                    .enumerate()
                    .for_each(|(side, harm)| self.count(side, 1.0, harm));
                self.bet(candidate - stable, 1.0, 1.0);
            }
            // With everyone on one side, there is nothing to compare.
            Observed::Single { share, .. } if share >= 1.0 => return,
            Observed::Single {
                side,
                share,
                value: harm,
            } => {
                let (chances, centre) = ([1.0 - share, share], self.expected.clamp(0.001, 0.999));
                let (chance, scale) = (chances[side as usize], share.min(1.0 - share));
                let difference = (harm - centre) * [-1.0, 1.0][side as usize] / chance;
                self.count(side as usize, scale / chance, harm);
                self.bet(
                    difference,
                    scale,
                    (centre / chances[1]).max((1.0 - centre) / chances[0]),
                );
                self.expected += (harm - self.expected)
                    / (self.counts.iter().sum::<u64>() as f64 + 1.0).min(MEMORY);
            }
        }
        if observed.has_candidate() {
            let left = |samples: u64| RESERVE / (1.0 + samples as f64 / RESERVE_HALF_LIFE);
            let paid_in = (left(self.counts[1] - 1) - left(self.counts[1])) / STAKES.len() as f64;
            self.wealth.iter_mut().for_each(|wealth| *wealth += paid_in);
        }
    }

    fn count(&mut self, side: usize, weight: f64, harm: f64) {
        self.counts[side] += 1;
        self.weights[side] += weight;
        self.harms[side] += weight * harm;
    }

    /// Each gambler bets that the difference is positive. `worst` is the most that it could have
    /// been below zero.
    fn bet(&mut self, difference: f64, scale: f64, worst: f64) {
        for (wealth, stake) in self.wealth.iter_mut().zip(STAKES) {
            *wealth = (*wealth * (1.0 + stake * difference / worst)).min(1e100);
        }
        self.scales += scale;
        self.differences += scale * difference;
        self.squares += (scale * difference).powi(2);
    }

    /// Against a candidate that is no worse, the chance that this ever reaches `1 / risk` is at
    /// most `risk` (Ville's inequality).
    pub(crate) fn wealth(&self) -> f64 {
        self.wealth.iter().sum()
    }

    pub(crate) fn rates(&self) -> [Option<f64>; 2] {
        [0, 1].map(|side| (self.weights[side] > 0.0).then(|| self.harms[side] / self.weights[side]))
    }

    /// Of the candidate's mean harm less the stable version's.
    pub(crate) fn interval(&self) -> [f64; 2] {
        if self.counts.contains(&0) {
            [-1.0, 1.0]
        } else {
            interval(self.scales, self.differences, self.squares)
        }
    }

    /// How many more samples like those so far would bring the interval's upper end down to
    /// `margin`, if any number would.
    pub(crate) fn samples_until(&self, margin: f64) -> Option<u64> {
        let [stable, candidate] = self.rates();
        let (stable, candidate, count) =
            (stable?, candidate?, self.counts.iter().sum::<u64>() as f64);
        // The first samples are noisy, since nothing was expected yet. Later ones will vary only as
        // the harm does.
        let (mean, share) = ((stable + candidate) / 2.0, (self.scales / count).min(0.5));
        let squares = self
            .squares
            .min(count * mean * (1.0 - mean) * share / (1.0 - share));
        let upper = |more: f64| {
            let differences = self.differences + more * self.scales * (candidate - stable);
            interval(
                (1.0 + more) * self.scales,
                differences,
                self.squares + more * squares,
            )[1]
        };
        let mut multiples = std::iter::successors(Some(0.01), |more| Some(more * 1.03))
            .take_while(|&more| more < 1e4);
        multiples
            .find(|&more| upper(more) <= margin)
            .map(|more| (more * self.counts[1] as f64).ceil() as u64)
    }
}

/// The same bets, placed against every value at once: an empirical Bernstein bound, by Fan's
/// inequality.
fn interval(scales: f64, differences: f64, squares: f64) -> [f64; 2] {
    let price = (STAKES.len() as f64 / INTERVAL_RISK).ln();
    let radius = |stake: f64| ((-(1.0 - stake).ln() - stake) * squares + price) / (stake * scales);
    let (centre, radius) = (
        differences / scales,
        STAKES.into_iter().map(radius).fold(f64::INFINITY, f64::min),
    );
    [centre - radius, centre + radius].map(|end| end.clamp(-1.0, 1.0))
}
