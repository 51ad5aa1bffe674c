//! Rollouts of a model: what they save, and what they leave of the version.

use stipule_rollout::{
    Measurement, ModelChange, ModelRef, Observed, Phase, Rollout, RolloutCommand, Side, Stage,
    model_rollback_of, rollback_of,
};

use crate::corrections::single;
use crate::{config, is_rolled_back, start};

fn model(name: &str) -> ModelRef {
    ModelRef {
        name: name.to_owned(),
        provider: "openai".to_owned(),
        requested: name.to_owned(),
    }
}

/// Starts a rollout of only a model.
fn start_model(name: &str, stages: &str, min_samples: u64) -> Rollout {
    let mut rollout = start(config(stages, min_samples, &[]), 0);
    rollout.versions[1] = rollout.versions[0].clone();
    rollout.models = Some(ModelChange {
        stable: model("default"),
        candidate: model(name),
        setting: model("default"),
        is_superseded: false,
    });
    rollout
}

fn measure(cost_usd: Option<f64>, seconds: f64) -> Measurement {
    Measurement {
        cost_usd,
        seconds,
        ..Measurement::default()
    }
}

#[test]
fn a_rolled_back_model_leaves_its_version_and_other_models_alone() {
    let mut rollout = start_model("cheap", "50", 1);
    rollout
        .apply(RolloutCommand::RollBack, "tester", "", 0)
        .unwrap();
    let routings = [rollout.routing()];

    let again = start_model("cheap", "50", 1).routing();
    let other = start_model("other", "50", 1).routing();
    assert!(rollback_of(&routings, rollout.candidate()).is_none());
    assert!(model_rollback_of(&routings, &again).is_some());
    assert!(model_rollback_of(&routings, &other).is_none());
}

#[test]
fn the_saving_leaves_out_unknown_costs_and_counts_them() {
    let mut rollout = start_model("cheap", "shadow", 100);
    let stable = measure(Some(1.0), 2.0);
    let mut observe = |candidate| {
        rollout.observe(Phase::Shadow, Observed::Paired { stable, candidate }, 0);
        rollout.status().savings
    };

    let unknown = observe(measure(None, 1.0));
    let known = observe(measure(Some(0.25), 1.0));

    assert_eq!(unknown.cost_usd.candidate, None);
    assert_eq!(unknown.cost_usd.saved, None);
    assert_eq!(unknown.seconds.saved, Some(0.5));
    assert_eq!(known.cost_usd.saved, Some(0.75));
    assert_eq!(known.cost_usd.unknown.candidate, 1);
}

#[test]
fn inputs_that_grow_while_the_share_rises_are_no_extra_cost() {
    let mut rollout = start_model("cheap", "50", u64::MAX);

    for (share, every, cost) in [(0.1, 10, 1.0), (0.5, 2, 1.9)] {
        for key in 0..100 {
            let side = if key % every == 0 {
                Side::Candidate
            } else {
                Side::Stable
            };
            let value = measure(Some(cost), 1.0);
            rollout.observe(Phase::Canary, Observed::Single { side, share, value }, 0);
        }
    }

    assert!(rollout.status().savings.cost_usd.saved.unwrap().abs() < 1e-9);
}

#[test]
fn a_model_without_a_price_is_not_rolled_back_for_its_cost() {
    let mut rollout = start_model("local", "50", u64::MAX);

    for key in 0..40_000 {
        let cost = if key % 2 == 0 { Some(1.0) } else { None };
        rollout.observe(Phase::Canary, single(key, measure(cost, 1.0)), 0);
    }

    assert!(!is_rolled_back(&rollout));
}

#[test]
fn a_superseded_model_ends_its_holdback_once() {
    let mut rollout = start_model("cheap", "50", 100);
    for key in 0..600 {
        rollout.observe(Phase::Canary, single(key, measure(None, 1.0)), 0);
    }
    assert_eq!(rollout.stage, Some(Stage::Holdback));
    let changes = rollout.history.len();

    rollout.supersede_model("the setting has changed", 1);
    rollout.supersede_model("the setting has changed", 2);

    assert!(!rollout.routing().is_live);
    assert_eq!(rollout.history.len(), changes + 1);
}
