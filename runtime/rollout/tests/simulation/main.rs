//! Runs seeded rollouts of the real code on simulated traffic.
//!
//! `ROLLOUTS=1000 cargo test --release -p stipule-rollout --test simulation -- --nocapture` prints
//! the figures in the manual.
#![cfg(test)]

mod assignment;
mod corrections;
mod live;
mod models;
mod released;
mod traffic;
mod versions;

use fastrand::Rng;
use stipule_contracts::{SkillId, Version};
use stipule_rollout::{HistoryEntry, Observed, Rollout, RolloutConfig, RolloutState, Side, Stage};

/// The probabilities that a decision goes wrong.
#[derive(Clone, Copy)]
struct Rates {
    failure: f64,
    bad_score: f64,
}

/// Gives the rates of a side at the nth key.
type World = fn(Side, usize) -> Rates;

fn failing(failure: f64) -> Rates {
    Rates {
        failure,
        bad_score: 0.0,
    }
}

impl Rates {
    fn scoring_badly(self, bad_score: f64) -> Self {
        Self { bad_score, ..self }
    }
}

fn by_side(side: Side, stable: f64, candidate: f64) -> f64 {
    match side {
        Side::Stable => stable,
        Side::Candidate => candidate,
    }
}

fn config(stages: &str, min_samples: u64, metrics: &[&str]) -> RolloutConfig {
    let stages = stages.split(',').map(|stage| stage.parse().unwrap());
    RolloutConfig {
        stages: stages.collect(),
        min_samples,
        metrics: metrics.iter().map(ToString::to_string).collect(),
        auto_promote: true,
    }
}

fn start(config: RolloutConfig, salt: u64) -> Rollout {
    let versions = [Version::new(1, 0, 0), Version::new(1, 0, 1)];
    let start = HistoryEntry {
        at: 0,
        by: "tester".into(),
        change: "started".into(),
        reason: String::new(),
    };
    Rollout::new(SkillId::plain("skill"), versions, config, salt, start)
}

/// Draws the versions that take one input.
fn draw_sides(stage: Stage, random: &mut Rng) -> Observed<()> {
    let share = stage.share();
    let side = if random.f64() < share {
        Side::Candidate
    } else {
        Side::Stable
    };

    if stage == Stage::Shadow {
        Observed::Paired {
            stable: (),
            candidate: (),
        }
    } else {
        Observed::Single {
            side,
            share,
            value: (),
        }
    }
}

fn draw_score(rates: Rates, random: &mut Rng) -> f64 {
    if random.f64() < rates.bad_score {
        0.0
    } else {
        1.0
    }
}

/// Prints how many of the rollouts meet a condition, and returns their fraction.
fn fraction(label: &str, rollouts: &[Rollout], condition: fn(&Rollout) -> bool) -> f64 {
    let count = rollouts.iter().filter(|rollout| condition(rollout)).count();
    println!("{label}: {count} of {}", rollouts.len());
    count as f64 / rollouts.len() as f64
}

fn is_rolled_back(rollout: &Rollout) -> bool {
    rollout.state == RolloutState::RolledBack
}

fn was_promoted(rollout: &Rollout) -> bool {
    let mut history = rollout.history.iter();
    history.any(|entry| entry.change == "promoted")
}

fn candidate_samples(rollout: &Rollout) -> u64 {
    rollout.status().samples.candidate
}

fn steady(_: Side, _: usize) -> Rates {
    failing(0.05).scoring_badly(0.2)
}

fn drifting(_: Side, key: usize) -> Rates {
    let key = key as f64;
    failing(0.02 + 0.28 * key / 6000.0).scoring_badly(0.2 + 0.3 * key / 6000.0)
}

fn bursting(_: Side, key: usize) -> Rates {
    let is_in_burst = key / 150 % 5 == 4;
    if is_in_burst {
        failing(0.6).scoring_badly(0.7)
    } else {
        failing(0.03).scoring_badly(0.1)
    }
}

fn flawless(_: Side, _: usize) -> Rates {
    failing(0.0)
}

/// Returns how many rollouts each scenario runs.
fn rollout_count() -> u64 {
    match std::env::var("ROLLOUTS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => 40,
    }
}
