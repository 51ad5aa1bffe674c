//! What a corrected score does to a guard.

use fastrand::Rng;
use stipule_rollout::{GuardStatus, GuardVerdict, Measurement, Observed, Phase, Rollout, Side};

use crate::traffic::Ledger;
use crate::{config, is_rolled_back, start};

/// A canary at 50% that never advances, with samples whose odd keys have gone to the candidate.
struct Canary {
    rollout: Rollout,
    ledger: Ledger,
}

fn side_of(key: usize) -> Side {
    if key.is_multiple_of(2) {
        Side::Stable
    } else {
        Side::Candidate
    }
}

pub(crate) fn single<T>(key: usize, value: T) -> Observed<T> {
    Observed::Single {
        side: side_of(key),
        share: 0.5,
        value,
    }
}

impl Canary {
    fn with_samples(count: usize) -> Self {
        let mut rollout = start(config("50", u64::MAX, &["correct"]), 0);
        let mut ledger = Ledger::default();
        for key in 0..count {
            let observed = single(key, Measurement::default());
            ledger.add_sample(&mut rollout, key, Phase::Canary, observed);
        }
        Self { rollout, ledger }
    }

    fn give(&mut self, keys: impl IntoIterator<Item = usize>, score: f64) {
        let batch: Vec<_> = keys
            .into_iter()
            .map(|key| (key, single(key, score)))
            .collect();
        self.ledger.give(&mut self.rollout, &batch);
    }

    fn guard(&self) -> GuardStatus {
        self.rollout.status().guards.pop().unwrap()
    }
}

fn candidate_keys(keys: std::ops::Range<usize>) -> impl Iterator<Item = usize> {
    keys.filter(|&key| side_of(key) == Side::Candidate)
}

#[test]
fn a_correction_raises_an_alarm() {
    let mut canary = Canary::with_samples(60);
    canary.give(0..60, 1.0);

    canary.give(candidate_keys(0..60), 0.0);

    assert!(is_rolled_back(&canary.rollout));
    assert_eq!(canary.guard().candidate, Some(0.0));
    assert_eq!(canary.guard().samples.candidate, 30);
}

#[test]
fn a_correction_takes_away_evidence_that_has_raised_no_alarm() {
    let rolls_back = |is_corrected: bool| {
        let mut canary = Canary::with_samples(100);
        canary.give(0..60, 1.0);
        canary.give(candidate_keys(60..80), 0.0);
        assert!(!is_rolled_back(&canary.rollout));

        if is_corrected {
            canary.give(candidate_keys(60..80), 1.0);
        }
        canary.give(candidate_keys(80..100), 0.0);
        is_rolled_back(&canary.rollout)
    };

    assert!(rolls_back(false));
    assert!(!rolls_back(true));
}

#[test]
fn a_correction_does_not_undo_a_rollback_or_its_evidence() {
    let mut canary = Canary::with_samples(60);
    canary.give(0..60, 1.0);
    canary.give(candidate_keys(0..60), 0.0);

    canary.give(0..60, 1.0);

    assert!(is_rolled_back(&canary.rollout));
    assert_eq!(canary.guard().verdict, GuardVerdict::Alarm);
}

#[test]
fn a_batch_that_corrects_one_side_first_raises_no_alarm() {
    let mut canary = Canary::with_samples(200);
    canary.give(0..200, 1.0);

    let stable_keys = (0..200).step_by(2);
    canary.give(candidate_keys(0..200).chain(stable_keys), 0.0);

    assert!(!is_rolled_back(&canary.rollout));
    assert_eq!(canary.guard().estimate, Some(0.0));
}

#[test]
fn repeating_a_score_changes_nothing() {
    let mut canary = Canary::with_samples(20);
    canary.give(0..20, 0.3);
    let before = serde_json::to_value(&canary.rollout).unwrap();

    canary.give(0..20, 0.3);

    assert_eq!(serde_json::to_value(&canary.rollout).unwrap(), before);
}

/// Returns the numbers in a guard's stored evidence, without the count of its corrections.
fn evidence_numbers(rollout: &Rollout) -> Vec<f64> {
    let mut stored = serde_json::to_value(rollout).unwrap();
    let mut evidence = stored["phases"][0]["all"][3]["evidence"].take();
    evidence["corrections"].take();

    let mut numbers = Vec::new();
    let mut pending = vec![evidence];
    while let Some(value) = pending.pop() {
        match value {
            serde_json::Value::Array(items) => pending.extend(items),
            serde_json::Value::Object(fields) => pending.extend(fields.into_values()),
            other => numbers.extend(other.as_f64()),
        }
    }
    numbers
}

#[test]
fn corrected_pairs_leave_the_evidence_that_the_right_scores_would_have() {
    for seed in 0..20 {
        let random = &mut Rng::with_seed(seed);
        let mut draw = |key| {
            let stable = 0.5 * random.f64();
            let candidate = random.f64();
            (key, Observed::Paired { stable, candidate })
        };
        let wrong: Vec<_> = (0..300).map(&mut draw).collect();
        let mut right: Vec<_> = (0..300).map(&mut draw).collect();
        let score_in_turn = |batches: &[&[(usize, Observed<f64>)]]| {
            let mut rollout = start(config("shadow", u64::MAX, &["correct"]), 0);
            let mut ledger = Ledger::default();
            for &(key, scores) in &wrong {
                let measures = scores.try_map(|_, _| Some(Measurement::default()));
                ledger.add_sample(&mut rollout, key, Phase::Shadow, measures.unwrap());
            }
            for batch in batches {
                ledger.give(&mut rollout, batch);
            }
            evidence_numbers(&rollout)
        };

        let direct = score_in_turn(&[&right]);
        random.shuffle(&mut right);
        let mut batches = vec![wrong.as_slice()];
        batches.extend(right.chunks(7));
        let corrected = score_in_turn(&batches);

        assert!(direct.len() > 20);
        assert_eq!(direct.len(), corrected.len());
        for (direct, corrected) in direct.iter().zip(corrected) {
            assert!((direct - corrected).abs() < 1e-6, "seed {seed}");
        }
    }
}

#[test]
fn scores_that_go_bad_late_are_still_caught_and_the_rollout_stays_small() {
    let mut canary = Canary::with_samples(20_200);
    let random = &mut Rng::with_seed(7);
    for key in 0..20_000 {
        canary.give([key], f64::from(random.f64() < 0.9));
    }
    assert!(!is_rolled_back(&canary.rollout));
    assert!(serde_json::to_string(&canary.rollout).unwrap().len() < 8000);

    for key in 20_000..20_200 {
        canary.give([key], f64::from(side_of(key) == Side::Stable));
    }

    assert!(is_rolled_back(&canary.rollout));
    assert!(canary.guard().samples.candidate < 10_040);
}

#[test]
fn scores_of_only_the_stable_side_raise_no_alarm() {
    let mut canary = Canary::with_samples(20_000);

    canary.give((0..20_000).step_by(2), 1.0);
    canary.give([1], 1.0);

    assert!(!is_rolled_back(&canary.rollout));
}
