//! Equal and worse candidates under corrected scores, sampled monitors and other models.

use stipule_rollout::{Rollout, Side};

use crate::traffic::{Model, SAME_MODEL, Scenario, Scoring};
use crate::{
    Rates, World, bursting, by_side, candidate_samples, config, drifting, failing, fraction,
    is_rolled_back, steady, was_promoted,
};

/// A model with a tenth of the price and a third of the time.
const SMALL_MODEL: Model = Model {
    price: Some(0.1),
    time: 1.0 / 3.0,
    ..SAME_MODEL
};

const UNPRICED_MODEL: Model = Model {
    price: None,
    ..SAME_MODEL
};

/// A small model whose provider is down for a third of the time, in long stretches.
const UNRELIABLE_MODEL: Model = Model {
    is_down: |key| key / 600 % 3 == 1,
    ..SMALL_MODEL
};

fn scenario(world: World, scoring: Scoring, model: Model) -> Scenario {
    Scenario {
        world,
        scoring,
        model,
        concurrency: 30.0,
    }
}

/// Asserts that at most 1% of equal candidates are rolled back, rounded up to a whole rollout.
fn assert_seldom_rolled_back(label: &str, stages: &str, scenario: Scenario) {
    let rollouts = scenario.simulate(&config(stages, 100, &["correct"]), 6000);

    let count = rollouts.len() as f64;
    let label = format!("equal, {label}, stages {stages}, rolled back");
    let rolled_back = fraction(&label, &rollouts, is_rolled_back);
    assert!(rolled_back <= (0.01 * count).ceil() / count, "{label}");
}

const ALL_STAGES: &str = "shadow,5,25,50";

#[test]
fn late_scores_seldom_roll_back_an_equal_candidate() {
    let late = scenario(drifting, Scoring::Once, SAME_MODEL);

    assert_seldom_rolled_back("late scores, drifting", ALL_STAGES, late);
}

#[test]
fn corrections_seldom_roll_back_an_equal_candidate() {
    for (label, world, scoring) in [
        ("a third corrected", steady as World, Scoring::Corrected),
        ("presumed good, bursts", bursting, Scoring::PresumedGood),
        ("scored 10 times", steady, Scoring::Rescored(10)),
    ] {
        assert_seldom_rolled_back(label, ALL_STAGES, scenario(world, scoring, SAME_MODEL));
    }
}

#[test]
fn a_sampled_monitor_seldom_rolls_back_an_equal_candidate() {
    let sampled = scenario(bursting, Scoring::Monitor(0.1), SAME_MODEL);

    assert_seldom_rolled_back("monitor at 10%, bursts", ALL_STAGES, sampled);
}

#[test]
fn an_equally_good_model_is_seldom_rolled_back() {
    let monitor = Scoring::Monitor(0.1);
    for (label, stages, world, model) in [
        ("small model", ALL_STAGES, steady as World, SMALL_MODEL),
        ("small model, drifting", "50", drifting, SMALL_MODEL),
        ("small model, bursts", ALL_STAGES, bursting, SMALL_MODEL),
        ("small model, bursts", "50", bursting, SMALL_MODEL),
        ("unpriced model", "50", steady, UNPRICED_MODEL),
        (
            "model with outages, bursts",
            "50",
            bursting,
            UNRELIABLE_MODEL,
        ),
    ] {
        assert_seldom_rolled_back(label, stages, scenario(world, monitor, model));
    }
}

#[test]
fn a_faster_model_is_not_punished_for_meeting_hard_inputs_first() {
    let busy = Scenario {
        concurrency: 200.0,
        ..scenario(bursting, Scoring::Monitor(1.0), SMALL_MODEL)
    };

    assert_seldom_rolled_back("small model, 200 at once, bursts", "50", busy);
}

#[test]
fn a_faster_model_that_often_fails_is_still_rolled_back() {
    let world: World = |side, _| failing(by_side(side, 0.05, 0.3)).scoring_badly(0.2);
    let busy = Scenario {
        concurrency: 200.0,
        ..scenario(world, Scoring::Monitor(0.1), SMALL_MODEL)
    };

    let rollouts = busy.simulate(&config("50", 100, &["correct"]), 6000);

    let label = "failing 30% against 5%, small model, 200 at once";
    let median = median_samples(&rollouts);
    println!("{label}, samples until it is stopped: median {median}");
    assert!(fraction(&format!("{label}, rolled back"), &rollouts, is_rolled_back) >= 0.99);
    assert!(median <= 800);
}

fn scores_twenty_points_less(side: Side, _: usize) -> Rates {
    failing(0.05).scoring_badly(by_side(side, 0.2, 0.4))
}

fn median_samples(rollouts: &[Rollout]) -> u64 {
    let mut samples: Vec<_> = rollouts.iter().map(candidate_samples).collect();
    samples.sort_unstable();
    samples[samples.len() / 2]
}

#[test]
fn a_worse_candidate_is_rolled_back_however_it_is_scored() {
    for (label, scoring, model, most_samples) in [
        ("late scores", Scoring::Once, SAME_MODEL, 400),
        ("a third corrected", Scoring::Corrected, SAME_MODEL, 600),
        ("presumed good", Scoring::PresumedGood, SAME_MODEL, 800),
        (
            "small model, monitor at 10%",
            Scoring::Monitor(0.1),
            SMALL_MODEL,
            2000,
        ),
    ] {
        let worse = scenario(scores_twenty_points_less, scoring, model);

        let rollouts = worse.simulate(&config("50", 100, &["correct"]), 20_000);

        let label = format!("scoring 60% against 80%, {label}");
        let median = median_samples(&rollouts);
        println!("{label}, samples until it is stopped: median {median}");
        let promoted = fraction(&format!("{label}, promoted"), &rollouts, was_promoted);
        let rolled_back = fraction(&format!("{label}, rolled back"), &rollouts, is_rolled_back);
        assert!(promoted <= 0.01);
        assert!(rolled_back >= 0.99);
        assert!(median <= most_samples);
    }
}

#[test]
fn an_equally_good_small_model_is_promoted() {
    let small = scenario(steady, Scoring::Monitor(1.0), SMALL_MODEL);

    let rollouts = small.simulate(&config("50", 100, &["correct"]), 15_000);

    let label = "equal, small model, monitor, promoted within 15,000 keys";
    assert!(fraction(label, &rollouts, was_promoted) >= 0.95);
}
