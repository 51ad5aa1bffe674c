//! Pending shadows and judges.

use std::collections::HashSet;
use std::time::Duration;

use stipule_engine::rollout::{Measurement, Observed, Phase, RolloutCommand, Sample, Side, Stage};
use stipule_engine::store::{
    Deletion, Entry, Finishing, FollowUp, FollowUpKind, FollowUpLease, FollowUpRequest,
    FollowUpResult, Query, RunScope, StoreError,
};
use stipule_engine::{Path, Status, Store, Timestamp};

use crate::fixtures::{
    admit, command_rollout, digest, entry, good, guarded_means, ids, new_run, new_shadow, run_id,
    start, start_rollout,
};

/// Returns a judge whose payload names its run.
pub(crate) fn judge(run: &str) -> FollowUp {
    FollowUp {
        run: run_id(run),
        step: Path::root().step("step"),
        kind: FollowUpKind::Judge,
        payload: format!("\"of {run}\""),
    }
}

fn stable_half(rollout: u32, run: &str, key: &str) -> Sample {
    Sample {
        rollout,
        phase: Phase::Shadow,
        key: digest(key),
        run: run.to_owned(),
        step: "step".to_owned(),
        shadow_run: None,
        observed: Observed::Single {
            side: Side::Stable,
            share: 0.0,
            value: Measurement::default(),
        },
        is_first: true,
    }
}

fn shadow_of(sample: Sample) -> FollowUp {
    let run = sample.run.clone();
    FollowUp {
        kind: FollowUpKind::Shadow(sample),
        ..judge(&run)
    }
}

/// Admits a run that has ended with these follow-ups.
pub(crate) async fn decide_with(store: &impl Store, run: &str, follow_ups: Vec<FollowUp>) {
    let decided = Entry {
        follow_ups,
        ..entry("first", Status::Succeeded)
    };
    admit(store, new_run(run), decided).await;
}

/// Admits a run that has ended, and asks for a shadow of it.
async fn decide_in_shadow(store: &impl Store, rollout: u32, run: &str, key: &str) {
    let shadow = shadow_of(stable_half(rollout, run, key));
    decide_with(store, run, vec![shadow]).await;
}

/// Returns the result of a shadow, whose own run is to be `id`.
fn paired(lease: &FollowUpLease, id: &str) -> FollowUpResult {
    let pair = Sample {
        shadow_run: Some(id.to_owned()),
        observed: Observed::Paired {
            stable: Measurement::default(),
            candidate: Measurement::default(),
        },
        ..lease.work.shadow_sample().unwrap().clone()
    };
    let only_entry = Entry {
        samples: vec![pair],
        ..entry("shadow", Status::Succeeded)
    };
    FollowUpResult {
        shadow: Some((new_shadow(id, &lease.work.run.0), only_entry)),
        feedback: Vec::new(),
    }
}

fn judged(run: &str, value: f64) -> FollowUpResult {
    FollowUpResult {
        shadow: None,
        feedback: vec![good(run, value)],
    }
}

async fn finish(store: &impl Store, lease: &FollowUpLease, result: FollowUpResult) -> Finishing {
    store.finish_follow_up(lease, result).await.unwrap()
}

fn request(limit: u32) -> FollowUpRequest {
    FollowUpRequest {
        limit,
        adopts: true,
        now: Timestamp::now(),
    }
}

/// Leases follow-ups, whoever has stored them.
pub(crate) async fn adopt(store: &impl Store, limit: u32) -> Vec<FollowUpLease> {
    store.lease_follow_ups(request(limit)).await.unwrap()
}

async fn lease_own(store: &impl Store, limit: u32) -> Vec<FollowUpLease> {
    let request = FollowUpRequest {
        adopts: false,
        ..request(limit)
    };
    store.lease_follow_ups(request).await.unwrap()
}

fn runs_of(leases: &[FollowUpLease]) -> Vec<&str> {
    leases
        .iter()
        .map(|lease| lease.work.run.0.as_str())
        .collect()
}

async fn shadows(store: &impl Store, original: &str) -> Vec<String> {
    let query = Query {
        scope: RunScope::ShadowsOf(run_id(original)),
        ..Query::default()
    };
    ids(store, query).await
}

/// A lease that is dropped is given again, and a fenced entry stores no follow-up.
pub async fn a_follow_up_is_leased_once_at_a_time_by_the_process_that_stored_it<S: Store>(
    first: S,
    second: S,
) {
    decide_with(&first, "a", vec![judge("a")]).await;
    let run = start(&first, "b", Status::Running).await;
    let ends = Entry {
        follow_ups: vec![judge("b")],
        ..entry("ends", Status::Succeeded)
    };
    first.append(&run, ends.clone()).await.unwrap();
    assert!(matches!(
        first.append(&run, ends).await,
        Err(StoreError::Fenced)
    ));
    decide_with(&first, "c", vec![judge("c")]).await;

    assert!(adopt(&second, 9).await.is_empty());
    assert!(adopt(&first, 0).await.is_empty());
    let oldest = adopt(&first, 2).await;
    assert_eq!(runs_of(&oldest), ["a", "b"]);
    assert_eq!(oldest[0].work.payload, judge("a").payload);
    assert_eq!(oldest[0].work.step, judge("a").step);
    assert_eq!(oldest[0].adoptions, 0);
    assert_eq!(runs_of(&adopt(&first, 9).await), ["c"]);

    assert_eq!(
        finish(&first, &oldest[0], judged("a", 1.0)).await,
        Finishing::Stored
    );
    drop(oldest);
    assert_eq!(runs_of(&adopt(&first, 9).await), ["b", "c"]);
    assert_eq!(first.count_own_follow_ups().await.unwrap(), 2);
    assert_eq!(second.count_own_follow_ups().await.unwrap(), 0);
    assert_eq!(
        second.feedback(&run_id("a")).await.unwrap(),
        [good("a", 1.0)]
    );
}

/// A process takes its own follow-ups first, and adopts no more than it has asked for.
pub async fn a_dead_processs_follow_ups_are_adopted_by_one_other<S: Store>(first: S, second: S) {
    for run in ["a", "b", "c"] {
        decide_with(&first, run, vec![judge(run)]).await;
    }
    decide_with(&second, "own", vec![judge("own")]).await;
    let cut_short = adopt(&first, 1).await;
    assert_eq!(runs_of(&cut_short), ["a"]);

    drop(first);
    let deadline = Timestamp::now().after(Duration::from_secs(30));
    let mut leases = adopt(&second, 2).await;
    while leases.len() < 2 && Timestamp::now() < deadline {
        tokio::time::sleep(Duration::from_millis(20)).await;
        leases.extend(adopt(&second, 1).await);
    }

    leases.sort_by_key(|lease| lease.number);
    assert_eq!(runs_of(&leases), ["a", "own"]);
    assert_eq!([leases[0].adoptions, leases[1].adoptions], [1, 0]);
    assert_eq!(second.count_own_follow_ups().await.unwrap(), 2);
    assert!(lease_own(&second, 9).await.is_empty());
    assert_eq!(runs_of(&adopt(&second, 9).await), ["b", "c"]);
}

/// The shadow's run, its sample, its scores and its own follow-ups are one commit.
pub async fn a_shadow_is_stored_with_its_sample_exactly_once<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Shadow).await;
    decide_in_shadow(&first, number, "a", "key").await;
    second.give_feedback(vec![good("a", 1.0)]).await.unwrap();
    let lease = adopt(&first, 1).await.remove(0);
    let result = |id| {
        let mut result = paired(&lease, id);
        let (_, only_entry) = result.shadow.as_mut().unwrap();
        only_entry.feedback = vec![good(id, 0.25)];
        only_entry.follow_ups = vec![judge(id)];
        result
    };

    let outcomes = tokio::join!(
        finish(&first, &lease, result("s")),
        finish(&first, &lease, result("again"))
    );

    assert_eq!(outcomes, (Finishing::Stored, Finishing::Gone));
    assert_eq!(
        finish(&first, &lease, result("late")).await,
        Finishing::Gone
    );
    assert_eq!(shadows(&second, "a").await, ["s"]);
    assert_eq!(second.entries(&run_id("s"), 0).await.unwrap(), ["shadow"]);
    assert_eq!(second.feedback(&run_id("again")).await.unwrap(), []);
    assert_eq!(
        guarded_means(&second, number).await,
        [Some(1.0), Some(0.25)]
    );
    drop(lease);
    assert_eq!(runs_of(&adopt(&first, 9).await), ["s"]);
}

/// A key is free again if its shadow ends without a sample.
pub async fn only_a_shadow_that_can_become_a_sample_is_stored<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Shadow).await;
    let twice = vec![shadow_of(stable_half(number, "a", "one")); 2];
    decide_with(&first, "a", twice).await;
    decide_in_shadow(&second, number, "pending key", "one").await;
    decide_in_shadow(&second, number + 1, "no rollout", "two").await;
    let not_first = Sample {
        is_first: false,
        ..stable_half(number, "not first", "two")
    };
    decide_with(&second, "not first", vec![shadow_of(not_first)]).await;
    decide_in_shadow(&first, number, "b", "two").await;
    assert_eq!(second.count_own_follow_ups().await.unwrap(), 0);

    let leases = adopt(&first, 9).await;
    assert_eq!(runs_of(&leases), ["a", "b"]);
    finish(&first, &leases[0], paired(&leases[0], "s")).await;
    finish(&first, &leases[1], FollowUpResult::default()).await;
    decide_in_shadow(&second, number, "sampled key", "one").await;
    decide_in_shadow(&second, number, "free key", "two").await;
    command_rollout(&first, RolloutCommand::Pause).await;
    decide_in_shadow(&second, number, "paused", "three").await;
    command_rollout(&first, RolloutCommand::Resume).await;

    assert_eq!(runs_of(&adopt(&second, 9).await), ["free key"]);
}

/// A shadow that is under way has been paid for, so its result is still stored.
pub async fn a_shadow_is_dropped_once_its_rollout_has_moved_on<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Shadow).await;
    for run in ["under way", "b", "c", "d"] {
        decide_in_shadow(&first, number, run, run).await;
    }
    decide_with(&first, "judged", vec![judge("judged")]).await;
    let lease = adopt(&first, 1).await.remove(0);

    command_rollout(&second, RolloutCommand::RollBack).await;

    assert_eq!(runs_of(&adopt(&first, 1).await), ["judged"]);
    assert_eq!(first.count_own_follow_ups().await.unwrap(), 2);
    assert_eq!(
        finish(&first, &lease, paired(&lease, "s")).await,
        Finishing::Stored
    );
}

/// Two processes have the same follow-up only if one has given it up, or was taken for dead.
pub async fn a_postponed_follow_up_is_finished_by_whoever_is_first<S: Store>(first: S, second: S) {
    decide_with(&first, "a", vec![judge("a")]).await;
    let earlier = adopt(&first, 1).await.remove(0);
    let until = Timestamp::now().after(Duration::from_secs(600));
    first.postpone_follow_up(&earlier, until).await.unwrap();
    assert_eq!(first.count_own_follow_ups().await.unwrap(), 0);
    assert!(adopt(&second, 9).await.is_empty());

    let when_due = FollowUpRequest {
        now: until,
        ..request(9)
    };
    let later = second.lease_follow_ups(when_due).await.unwrap().remove(0);
    assert_eq!(later.adoptions, 1);
    first.postpone_follow_up(&earlier, until).await.unwrap();
    assert_eq!(second.count_own_follow_ups().await.unwrap(), 1);

    let (left, right) = tokio::join!(
        finish(&first, &earlier, judged("a", 1.0)),
        finish(&second, &later, judged("a", 1.0))
    );
    assert_ne!(left, right);
    assert_eq!(first.feedback(&run_id("a")).await.unwrap().len(), 1);
}

/// The caller can store the missing file, and try again with the same lease.
pub async fn a_result_that_cannot_be_stored_leaves_its_follow_up<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Shadow).await;
    decide_in_shadow(&first, number, "a", "key").await;
    let lease = adopt(&first, 1).await.remove(0);
    let mut broken = paired(&lease, "s");
    broken.shadow.as_mut().unwrap().1.blobs = vec![digest("missing")];
    broken.feedback = vec![good("a", 1.0)];

    let refused = first.finish_follow_up(&lease, broken).await;

    assert!(matches!(refused, Err(StoreError::MissingBlob(_))));
    assert!(shadows(&second, "a").await.is_empty());
    assert_eq!(second.feedback(&run_id("a")).await.unwrap(), []);
    assert_eq!(
        finish(&first, &lease, paired(&lease, "s")).await,
        Finishing::Stored
    );
}

/// A result that comes after its run has been deleted is not stored.
pub async fn follow_ups_go_with_their_runs<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Shadow).await;
    decide_in_shadow(&first, number, "deleted", "key").await;
    decide_with(&first, "pruned", vec![judge("pruned")]).await;
    let goes_on = Entry {
        follow_ups: vec![judge("waiting")],
        ..entry("first", Status::Waiting)
    };
    admit(&first, new_run("waiting"), goes_on).await;
    let leases = adopt(&first, 2).await;

    let deletion = second.delete_run(&run_id("deleted")).await.unwrap();
    assert_eq!(deletion, Deletion::Deleted);
    assert_eq!(
        finish(&first, &leases[0], paired(&leases[0], "s")).await,
        Finishing::Gone
    );
    second.prune(Timestamp::now()).await.unwrap();
    assert_eq!(
        finish(&first, &leases[1], judged("pruned", 1.0)).await,
        Finishing::Gone
    );

    assert!(shadows(&second, "deleted").await.is_empty());
    assert_eq!(second.feedback(&run_id("pruned")).await.unwrap(), []);
    drop(leases);
    assert_eq!(runs_of(&adopt(&first, 9).await), ["waiting"]);
}

/// Both processes ask for shadows of the same keys while they finish earlier ones.
pub async fn rivals_shadow_each_key_once<S: Store>(first: S, second: S) {
    const KEYS: usize = 30;
    let number = start_rollout(&first, Stage::Shadow).await;
    let work = async |store: &S, side: &str| {
        let mut keys = Vec::new();
        for round in 0..2 * KEYS {
            let run = format!("{side} {round}");
            decide_in_shadow(store, number, &run, &(round / 2).to_string()).await;
            for lease in adopt(store, 9).await {
                finish(store, &lease, paired(&lease, &format!("shadow of {run}"))).await;
                keys.push(lease.work.shadow_sample().unwrap().key.clone());
            }
        }
        keys
    };

    let (mut keys, more) = tokio::join!(work(&first, "left"), work(&second, "right"));

    keys.extend(more);
    assert_eq!(keys.len(), KEYS);
    assert_eq!(keys.iter().collect::<HashSet<_>>().len(), KEYS);
    let status = first.rollout(number).await.unwrap().status();
    assert_eq!(status.samples.candidate, KEYS as u64);
}
