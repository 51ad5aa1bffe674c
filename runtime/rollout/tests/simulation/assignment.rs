//! Which keys a rollout gives to its candidate.

use stipule_contracts::Digest;
use stipule_rollout::{Rollout, RolloutCommand, Side};

use crate::{config, start};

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
