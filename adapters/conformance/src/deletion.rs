//! Pruning old runs, and deleting one.

use std::time::Duration;

use stipule_engine::rollout::Stage;
use stipule_engine::store::{Deletion, NewRun, Query, RunScope};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{
    admit, cache, decide, digest, entry, has_content, ids, new_run, new_shadow, pins, run_id,
    score, start, start_rollout,
};

async fn all_ids(store: &impl Store) -> Vec<String> {
    let query = Query {
        scope: RunScope::All,
        ..Query::default()
    };
    ids(store, query).await
}

/// Caches an answer that does not expire during the test.
async fn cache_at(store: &impl Store, key: &str, at: Timestamp) {
    let expiry = Timestamp::now().after(Duration::from_secs(3600));
    cache(store, key, key, at.0, expiry.0).await;
}

async fn is_cached(store: &impl Store, key: &str) -> bool {
    let answer = store.cached_answer(&digest(key), Timestamp(0)).await;
    answer.unwrap().is_some()
}

/// An ended run goes with its shadow and its content, and a waiting run keeps its own.
pub async fn pruning_keeps_what_is_unfinished_or_in_use<S: Store>(store: S, _: S) {
    start(&store, "old", Status::Failed).await;
    let shadow = new_shadow("shadow", "old");
    admit(&store, shadow, entry("first", Status::Failed)).await;
    start(&store, "waits", Status::Waiting).await;

    assert_eq!(store.prune(Timestamp(5)).await.unwrap().runs, 0);
    assert_eq!(store.prune(Timestamp::now()).await.unwrap().runs, 1);

    assert_eq!(all_ids(&store).await, ["waits"]);
    assert!(!has_content(&store, "old").await);
    assert!(!has_content(&store, "shadow").await);
    assert!(has_content(&store, "waits").await);
    let health = store.check_health().await.unwrap();
    assert!(health.to_string().contains("runs: 1"));

    // The set of pins has gone too, and is stored again with its content.
    start(&store, "old", Status::Waiting).await;
    store.prune(Timestamp::now()).await.unwrap();
    assert!(has_content(&store, "old").await);
}

/// An answer goes if a pruned run or its shadow may have cached it.
pub async fn pruning_takes_cached_answers_and_stray_shadows_along<S: Store>(first: S, second: S) {
    cache_at(&first, "of the run", Timestamp::now()).await;
    start(&first, "old", Status::Succeeded).await;
    let before = Timestamp::now();
    cache_at(&first, "later", before.after(Duration::from_secs(600))).await;

    assert_eq!(second.prune(before).await.unwrap().runs, 1);
    assert!(!is_cached(&second, "of the run").await);
    assert!(is_cached(&second, "later").await);

    // A shadow starts after its original has ended, and so may outlive it.
    cache_at(&first, "of the shadow", Timestamp::now()).await;
    let shadow = new_shadow("shadow", "old");
    admit(&first, shadow, entry("first", Status::Succeeded)).await;

    second.prune(Timestamp(5)).await.unwrap();
    first.entries(&run_id("shadow"), 0).await.unwrap_err();
    assert!(!is_cached(&second, "of the shadow").await);
    assert!(is_cached(&second, "later").await);
}

/// A live rollout remembers the key of a pruned run, and nothing else of it.
pub async fn a_pruned_sample_still_counts_once_and_takes_no_score<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    decide(&first, number, "old", "key").await;
    second.prune(Timestamp::now()).await.unwrap();

    decide(&first, number, "new", "key").await;

    let status = first.rollout(number).await.unwrap().status();
    assert_eq!(status.samples.candidate, 1);
    assert_eq!(score(&first, &[("old", 1.0)]).await, 0);
}

/// One run goes with its shadows, feedback, answers and unshared content, and its fork stays.
pub async fn deleting_a_run_takes_only_what_is_its_own<S: Store>(first: S, second: S) {
    let started_at = Timestamp::now();
    cache_at(&first, "earlier", started_at.before(Duration::from_secs(1))).await;
    cache_at(&first, "during", started_at).await;
    cache_at(&first, "later", started_at.after(Duration::from_secs(600))).await;
    let run = NewRun {
        started_at,
        key: Some(digest("key")),
        pins: pins(&["own", "shared"], &[]),
        ..new_run("a")
    };
    let shadow = NewRun {
        started_at,
        ..new_shadow("shadow", "a")
    };
    let fork = NewRun {
        parent: Some(run_id("a")),
        pins: pins(&["shared"], &[]),
        ..new_run("fork")
    };
    for run in [run.clone(), shadow, fork] {
        admit(&first, run, entry("first", Status::Succeeded)).await;
    }
    score(&first, &[("a", 1.0), ("shadow", 1.0), ("fork", 1.0)]).await;

    assert_eq!(second.delete_run(&run.id).await.unwrap(), Deletion::Deleted);

    assert_eq!(all_ids(&first).await, ["fork"]);
    for (id, scores) in [("a", 0), ("shadow", 0), ("fork", 1)] {
        let feedback = first.feedback(&run_id(id)).await.unwrap();
        assert_eq!(feedback.len(), scores, "{id}");
    }
    assert!(!has_content(&first, "own").await);
    assert!(!has_content(&first, "shadow").await);
    assert!(has_content(&first, "shared").await);
    assert!(is_cached(&first, "earlier").await);
    assert!(!is_cached(&first, "during").await);
    assert!(is_cached(&first, "later").await);

    // The key is free again, and a new run finds nothing of the old log.
    let lease = admit(&first, run, entry("again", Status::Succeeded)).await;
    assert_eq!(first.entries(&lease.run, 0).await.unwrap(), ["again"]);
}

/// A run that may go on is refused, and so is a failed one that has been claimed again.
pub async fn only_an_ended_run_can_be_deleted<S: Store>(first: S, second: S) {
    start(&first, "running", Status::Running).await;
    start(&first, "waiting", Status::Waiting).await;
    let resumed = start(&first, "resumed", Status::Failed).await.run;
    first.claim(&resumed).await.unwrap().unwrap();

    for id in ["running", "waiting", "resumed"] {
        let deletion = second.delete_run(&run_id(id)).await.unwrap();
        assert_eq!(deletion, Deletion::Unfinished, "{id}");
    }
    let deletion = second.delete_run(&run_id("missing")).await.unwrap();
    assert_eq!(deletion, Deletion::NotFound);
    assert_eq!(all_ids(&first).await, ["resumed", "waiting", "running"]);
}
