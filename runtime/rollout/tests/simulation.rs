//! Runs seeded rollouts of the real code on simulated traffic.
//!
//! `ROLLOUTS=1000 cargo test --release -p stipule-rollout --test simulation -- --nocapture` prints
//! the figures in the manual.
#![cfg(test)]

use std::collections::VecDeque;

use fastrand::Rng;
use stipule_contracts::{Digest, SkillId, Version};
use stipule_rollout::{
    HistoryEntry, Measurement, Observed, Phase, Rollout, RolloutCommand, RolloutConfig,
    RolloutState, Side, Stage,
};

/// A decision's score arrives this many keys after the decision.
const SCORE_DELAY: usize = 50;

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

/// Sends `keys` decisions through a rollout, or fewer if it ends.
fn send(rollout: &mut Rollout, keys: usize, world: World, random: &mut Rng) {
    let mut pending_scores = VecDeque::new();
    for key in 0..keys {
        let Some(stage) = rollout.stage else {
            return;
        };
        let sides = draw_sides(stage, random);

        let measures = sides.try_map(|side, ()| Some(draw_measure(world(side, key), random)));
        rollout.observe(stage.phase(), measures.unwrap(), 0);

        let scores = sides.try_map(|side, ()| Some(draw_score(world(side, key), random)));
        pending_scores.push_back((stage.phase(), scores.unwrap()));
        if pending_scores.len() > SCORE_DELAY {
            let (phase, scores) = pending_scores.pop_front().unwrap();
            rollout.score(phase, "correct", scores, 0);
        }
    }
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

/// Costs and times are exponential, so they have a long tail.
fn draw_measure(rates: Rates, random: &mut Rng) -> Measurement {
    Measurement {
        has_failed: random.f64() < rates.failure,
        is_outage: false,
        cost_usd: Some(-random.f64().ln()),
        seconds: -random.f64().ln(),
    }
}

fn draw_score(rates: Rates, random: &mut Rng) -> f64 {
    if random.f64() < rates.bad_score {
        0.0
    } else {
        1.0
    }
}

/// Runs many rollouts, each with its own seed.
fn simulate(config: RolloutConfig, keys: usize, world: World) -> Vec<Rollout> {
    let count = match std::env::var("ROLLOUTS") {
        Ok(count) => count.parse().unwrap(),
        Err(_) => 40,
    };

    let mut rollouts = Vec::new();
    for seed in 0..count {
        let mut rollout = start(config.clone(), seed);
        send(&mut rollout, keys, world, &mut Rng::with_seed(seed));
        rollouts.push(rollout);
    }
    rollouts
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

struct Percentiles {
    median: u64,
    p99: u64,
    max: u64,
}

/// Returns how many samples a bad candidate gets before it is rolled back, which it always must be.
fn samples_until_rollback(label: &str, world: World) -> Percentiles {
    let rollouts = simulate(config("10", u64::MAX, &["correct"]), 20_000, world);
    assert!(rollouts.iter().all(is_rolled_back));

    let mut samples: Vec<_> = rollouts.iter().map(candidate_samples).collect();
    samples.sort_unstable();
    let median = samples[samples.len() / 2];
    let p99 = samples[samples.len() * 99 / 100];
    let max = samples[samples.len() - 1];

    println!("{label}, samples until it is stopped: median {median}, 99% {p99}, most {max}");
    Percentiles { median, p99, max }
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

fn broken_candidate(side: Side, _: usize) -> Rates {
    failing(by_side(side, 0.05, 1.0))
}

#[test]
fn an_equal_candidate_is_seldom_rolled_back_whatever_drifts() {
    let worlds: [(&str, World); 3] = [
        ("steady at 5%", steady),
        ("drifting from 2% to 30%", drifting),
        ("in bursts of 60%", bursting),
    ];
    for (name, world) in worlds {
        let rollouts = simulate(config("shadow,5,25,50", 100, &["correct"]), 6000, world);

        let label = format!("equal, {name}, rolled back");
        assert!(fraction(&label, &rollouts, is_rolled_back) <= 0.01);
    }
}

#[test]
fn a_candidate_that_always_fails_is_stopped_at_once() {
    let world: World = |side, _| failing(by_side(side, 0.05, 1.0)).scoring_badly(0.2);

    let samples = samples_until_rollback("always failing against 5%", world);

    assert!(samples.max <= 15);
}

#[test]
fn a_candidate_that_often_fails_is_stopped_soon() {
    let world: World = |side, _| failing(by_side(side, 0.05, 0.2)).scoring_badly(0.2);

    let samples = samples_until_rollback("failing 20% against 5%", world);

    assert!(samples.median <= 80);
    assert!(samples.p99 <= 250);
}

#[test]
fn a_candidate_that_is_ten_points_worse_is_seldom_promoted() {
    let fails_more: World = |side, _| failing(by_side(side, 0.05, 0.15)).scoring_badly(0.2);
    let scores_less: World = |side, _| failing(0.0).scoring_badly(by_side(side, 0.4, 0.5));

    for (label, world) in [
        ("failing 15% against 5%, promoted", fails_more),
        ("scoring 50% against 60%, promoted", scores_less),
    ] {
        let rollouts = simulate(config("50", 30, &["correct"]), 20_000, world);

        assert!(fraction(label, &rollouts, was_promoted) <= 0.01);
    }
}

#[test]
fn an_equal_candidate_is_promoted() {
    let rollouts = simulate(config("50", 30, &[]), 5000, |_, _| failing(0.05));

    let label = "equal at 5%, promoted within 5,000 keys";
    assert!(fraction(label, &rollouts, was_promoted) >= 0.95);
}

#[test]
fn a_candidate_without_failures_is_promoted_sooner() {
    let rollouts = simulate(config("50", 30, &[]), 800, flawless);

    let label = "no failures, promoted within 800 keys";
    assert!(fraction(label, &rollouts, was_promoted) >= 0.99);
}

#[test]
fn a_candidate_that_goes_bad_late_or_after_its_promotion_is_still_stopped() {
    let random = &mut Rng::with_seed(7);

    let mut late = start(config("10", u64::MAX, &[]), 0);
    send(&mut late, 50_000, |_, _| failing(0.05), random);
    let samples_before = candidate_samples(&late);
    send(&mut late, 400, broken_candidate, random);

    assert!(is_rolled_back(&late));
    assert!(candidate_samples(&late) - samples_before < 30);

    let mut promoted = start(config("50", 100, &[]), 0);
    send(&mut promoted, 500, flawless, random);
    assert_eq!(promoted.stage, Some(Stage::Holdback));
    send(&mut promoted, 1500, broken_candidate, random);

    assert!(is_rolled_back(&promoted));
}

#[test]
fn a_more_expensive_or_slower_candidate_is_stopped() {
    let measure = |cost_usd, seconds| Measurement {
        cost_usd,
        seconds,
        ..Measurement::default()
    };
    let stable = measure(Some(1.0), 1.0);

    for (guard, candidate) in [
        ("cost", measure(Some(2.1), 1.0)),
        ("latency", measure(None, 2.1)),
    ] {
        let mut rollout = start(config("shadow", 100, &[]), 0);

        for _ in 0..30 {
            rollout.observe(Phase::Shadow, Observed::Paired { stable, candidate }, 0);
        }

        assert!(is_rolled_back(&rollout));
        assert!(rollout.status().reason.contains(guard));
    }
}

#[test]
fn a_metric_without_scores_never_passes() {
    let mut rollout = start(config("50", 10, &["helpful"]), 0);

    send(&mut rollout, 5000, flawless, &mut Rng::with_seed(7));

    assert_eq!(rollout.state, RolloutState::Active);
    assert!(rollout.status().missing[0].contains("`helpful` needs scores"));
}

/// Returns those of 2,000 keys that get the candidate.
fn candidate_keys(rollout: &Rollout) -> Vec<u32> {
    (0..2000)
        .filter(|&key| rollout.assign(&Digest::of(&key.into())).side == Side::Candidate)
        .collect()
}

#[test]
fn keys_keep_the_candidate_as_the_share_rises() {
    let at_10 = candidate_keys(&start(config("10", 1, &[]), 1));
    let at_50 = candidate_keys(&start(config("50", 1, &[]), 1));

    assert!((160..240).contains(&at_10.len()));
    assert!((920..1080).contains(&at_50.len()));
    assert!(at_10.iter().all(|key| at_50.contains(key)));
}

#[test]
fn each_rollout_picks_different_keys() {
    let first = candidate_keys(&start(config("10", 1, &[]), 1));
    let second = candidate_keys(&start(config("10", 1, &[]), 2));

    let shared = second.iter().filter(|key| first.contains(key)).count();
    assert!(shared < 40);
}

#[test]
fn a_paused_rollout_gives_the_candidate_no_keys() {
    let mut rollout = start(config("50", 1, &[]), 1);

    rollout
        .apply(RolloutCommand::Pause, "tester", "", 0)
        .unwrap();

    assert!(candidate_keys(&rollout).is_empty());
}
