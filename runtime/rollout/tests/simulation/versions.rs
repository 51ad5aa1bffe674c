//! Equal and worse versions, whose decisions are each scored once and in order.

use std::collections::VecDeque;

use fastrand::Rng;
use stipule_rollout::{
    Measurement, Observed, Phase, Rollout, RolloutConfig, RolloutState, Side, Stage,
};

use crate::traffic::Ledger;
use crate::{
    Rates, World, bursting, by_side, candidate_samples, config, draw_score, draw_sides, drifting,
    failing, flawless, fraction, is_rolled_back, rollout_count, start, steady, was_promoted,
};

/// A decision's score arrives this many keys after the decision.
const SCORE_DELAY: usize = 50;

/// Sends `keys` decisions through a rollout, one each second, or fewer if it ends.
fn send(rollout: &mut Rollout, keys: usize, world: World, random: &mut Rng) {
    let mut pending_scores = VecDeque::new();
    let mut ledger = Ledger::default();
    for key in 0..keys {
        let Some(stage) = rollout.stage else {
            return;
        };
        ledger.now += 1000;
        let sides = draw_sides(stage, random);

        let measures = sides.try_map(|side, ()| Some(draw_measure(world(side, key), random)));
        ledger.add_sample(rollout, key, stage.phase(), measures.unwrap());

        let scores = sides.try_map(|side, ()| Some(draw_score(world(side, key), random)));
        pending_scores.push_back((key, scores.unwrap()));
        if pending_scores.len() > SCORE_DELAY {
            let (key, scores) = pending_scores.pop_front().unwrap();
            ledger.give(rollout, &[(key, scores)]);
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

/// Runs many rollouts, each with its own seed.
fn simulate(config: RolloutConfig, keys: usize, world: World) -> Vec<Rollout> {
    let mut rollouts = Vec::new();
    for seed in 0..rollout_count() {
        let mut rollout = start(config.clone(), seed);
        send(&mut rollout, keys, world, &mut Rng::with_seed(seed));
        rollouts.push(rollout);
    }
    rollouts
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
