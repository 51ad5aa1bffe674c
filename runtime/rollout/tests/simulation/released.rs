//! A live rollout as it was stored before there were models, savings or corrections.

use stipule_rollout::{CountedScores, Measurement, Phase, Rollout, StoredSample};

use crate::corrections::single;
use crate::is_rolled_back;
use crate::traffic::Ledger;

/// A canary at 50% with 60 samples, each of which has scored 1 on `correct`.
const STORED: &str = include_str!("released.json");
const SAMPLE_COUNT: usize = 60;

fn load() -> (Rollout, Ledger) {
    let mut ledger = Ledger::default();
    for key in 0..SAMPLE_COUNT {
        let sample = StoredSample {
            rollout: 0,
            phase: Phase::Canary,
            run: key.to_string(),
            step: String::new(),
            shadow_run: None,
            observed: single(key, Measurement::default()),
            counted: CountedScores::default(),
        };
        ledger.restore(key, sample, 1.0);
    }
    (serde_json::from_str(STORED).unwrap(), ledger)
}

#[test]
fn it_keeps_its_evidence_and_its_routing() {
    let (rollout, _) = load();

    let status = rollout.status();
    let metric = status.guards.last().unwrap();
    assert_eq!(metric.samples.stable + metric.samples.candidate, 60);
    assert_eq!(status.savings.cost_usd.saved, None);

    // A store compares routings as text to see whether one has changed.
    let routing = serde_json::to_string(&rollout.routing()).unwrap();
    let stored =
        r#"{"skill":"demo.echo","versions":["1.0.0","1.0.1"],"state":"active","is_live":true}"#;
    assert_eq!(routing, stored);
}

#[test]
fn its_scores_are_counted_again_once_and_can_then_be_corrected() {
    let (mut rollout, mut ledger) = load();
    assert!(rollout.needs_recount());

    ledger.give(&mut rollout, &[(1, single(1, 0.0))]);

    let metric = rollout.status().guards.pop().unwrap();
    assert_eq!(metric.samples.stable + metric.samples.candidate, 60);
    assert!(metric.candidate.unwrap() < 1.0);

    let stored = serde_json::to_string(&rollout).unwrap();
    let mut rollout: Rollout = serde_json::from_str(&stored).unwrap();
    assert!(!rollout.needs_recount());
    for key in (3..SAMPLE_COUNT).step_by(2) {
        ledger.give(&mut rollout, &[(key, single(key, 0.0))]);
    }
    assert!(is_rolled_back(&rollout));
}
