//! The firings of triggers.

use std::time::Duration;

use serde_json::json;
use stipule_engine::store::{
    Deletion, Firing, FiringOutcome, FiringQuery, FiringState, NewBlob, NewFiring, StoreError,
    UnfinishedFirings,
};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{digest, firing, run_id, start};

async fn add(store: &impl Store, new: NewFiring) -> i64 {
    let added = store.add_firing(new).await.unwrap();
    assert!(added.is_new);
    added.firing.number
}

async fn settle(store: &impl Store, number: i64, state: FiringState) -> bool {
    store
        .settle_firing(number, FiringOutcome::of(state))
        .await
        .unwrap()
}

/// Returns the firings that a query finds. Without a limit, it finds all.
async fn find(store: &impl Store, mut query: FiringQuery) -> Vec<Firing> {
    if query.limit == 0 {
        query.limit = u32::MAX;
    }
    store.firings(query).await.unwrap()
}

async fn ids(store: &impl Store, query: FiringQuery) -> Vec<String> {
    let firings = find(store, query).await;
    firings.into_iter().map(|firing| firing.id).collect()
}

/// The id and the reason have a character that PostgreSQL's text cannot hold unescaped.
pub async fn a_firing_is_stored_once_and_keeps_its_payload_until_it_is_done<S: Store>(
    first: S,
    second: S,
) {
    let number = add(&first, firing("desk", "d\0-1")).await;
    add(&first, firing("other", "d\0-1")).await;
    let failure = FiringOutcome {
        reason: Some("no \0 ticket".to_owned()),
        ..FiringOutcome::of(FiringState::Failed)
    };
    assert!(second.settle_firing(number, failure.clone()).await.unwrap());

    let known = second.add_firing(firing("desk", "d\0-1")).await.unwrap();
    assert!(!known.is_new);
    let expected = Firing {
        state: FiringState::Failed,
        reason: failure.reason,
        ..firing("desk", "d\0-1").stored_as(number)
    };
    assert_eq!(known.firing, expected);
    let counts = UnfinishedFirings {
        pending: 0,
        failed: 1,
    };
    assert_eq!(first.unfinished_firings("desk").await.unwrap(), counts);

    assert!(settle(&first, number, FiringState::Pending).await);
    let payload = second.firing_payload(number).await.unwrap();
    assert_eq!(payload, Some(json!({"body": "d\0-1"})));

    // A server that has started a run is right, whichever of two that disagree comes first.
    assert!(settle(&first, number, FiringState::Skipped).await);
    assert!(!settle(&first, number, FiringState::Pending).await);
    assert!(settle(&second, number, FiringState::Started).await);
    assert!(!settle(&first, number, FiringState::Failed).await);
    assert_eq!(second.firing_payload(number).await.unwrap(), None);
    assert!(!settle(&first, number + 99, FiringState::Sent).await);
}

/// A query can also go by trigger, id and state.
pub async fn firings_come_in_pages_in_either_order<S: Store>(first: S, second: S) {
    let a = add(&first, firing("desk", "a")).await;
    let b = add(&first, firing("desk", "b")).await;
    add(&first, firing("other", "c")).await;
    settle(&first, b, FiringState::Filtered).await;

    let all = FiringQuery::default;
    let desk = || FiringQuery {
        trigger: Some("desk".to_owned()),
        ..all()
    };
    let pending = || FiringQuery {
        state: Some(FiringState::Pending),
        is_oldest_first: true,
        ..all()
    };
    for (query, expected) in [
        (all(), &["c", "b", "a"][..]),
        (FiringQuery { limit: 1, ..desk() }, &["b"]),
        (
            FiringQuery {
                after: Some(b),
                ..desk()
            },
            &["a"],
        ),
        (
            FiringQuery {
                id: Some("a".to_owned()),
                ..desk()
            },
            &["a"],
        ),
        (pending(), &["a", "c"]),
        (
            FiringQuery {
                after: Some(a),
                ..pending()
            },
            &["c"],
        ),
    ] {
        assert_eq!(ids(&second, query.clone()).await, expected, "{query:?}");
    }
}

/// A pending firing keeps them through any prune, and a failed one until it is pruned itself.
pub async fn a_firing_keeps_its_files_while_it_needs_them<S: Store>(first: S, second: S) {
    let with_file = |id: &str| NewFiring {
        files: vec![digest(id)],
        ..firing("scans", id)
    };
    let missing = first.add_firing(with_file("pending")).await;
    assert!(matches!(missing, Err(StoreError::MissingBlob(_))));

    let states = [
        FiringState::Pending,
        FiringState::Failed,
        FiringState::Filtered,
    ];
    for state in states {
        let blob = NewBlob {
            digest: digest(state.name()),
            bytes: vec![1],
            held_until: Timestamp::NEVER,
        };
        first.put_blob(blob).await.unwrap();
        let number = add(&first, with_file(state.name())).await;
        settle(&first, number, state).await;
    }

    for (before, kept) in [(4, [true, true, false]), (5, [true, false, false])] {
        second.prune(Timestamp(before)).await.unwrap();
        for (state, is_kept) in states.into_iter().zip(kept) {
            let known = first.add_firing(with_file(state.name())).await.unwrap();
            let payload = first.firing_payload(known.firing.number).await.unwrap();
            let file = first.blob(&digest(state.name())).await.unwrap();
            assert_eq!(payload.is_some(), is_kept, "{state:?}");
            assert_eq!(file.is_some(), is_kept, "{state:?}");
            assert_eq!(known.firing.state.keeps_payload(), is_kept, "{state:?}");
        }
    }
}

/// An unfinished firing is never forgotten.
pub async fn a_firings_id_outlasts_its_run_until_it_may_be_forgotten<S: Store>(
    first: S,
    second: S,
) {
    let forgettable = |id| NewFiring {
        forget_at: Timestamp::NEVER.before(Duration::from_secs(1)),
        ..firing("desk", id)
    };
    let number = add(&first, forgettable("started")).await;
    add(&first, forgettable("pending")).await;
    let file = add(&first, firing("desk", "file")).await;
    settle(&first, file, FiringState::Sent).await;
    start(&first, "a", Status::Succeeded).await;
    let started = FiringOutcome {
        run: Some(run_id("a")),
        ..FiringOutcome::of(FiringState::Started)
    };
    first.settle_firing(number, started).await.unwrap();
    assert_eq!(
        find(&second, FiringQuery::default()).await[2].run,
        Some(run_id("a"))
    );

    assert_eq!(
        second.delete_run(&run_id("a")).await.unwrap(),
        Deletion::Deleted
    );
    second.expire(Timestamp::now()).await.unwrap();
    assert_eq!(find(&first, FiringQuery::default()).await[2].run, None);

    second.expire(forgettable("").forget_at).await.unwrap();
    assert_eq!(
        ids(&first, FiringQuery::default()).await,
        ["file", "pending"]
    );
}

/// An edited schedule is a new one, which has nothing to catch up on.
pub async fn a_schedule_is_served_since_it_was_first_seen<S: Store>(first: S, second: S) {
    for (store, trigger, schedule, now, since) in [
        (&first, "nightly", "0 2 * * *", 10, 10),
        (&second, "nightly", "0 2 * * *", 20, 10),
        (&second, "other", "0 2 * * *", 30, 30),
        (&first, "nightly", "0 3 * * *", 40, 40),
        (&second, "nightly", "0 3 * * *", 50, 40),
    ] {
        let served = store
            .serve_schedule(trigger, schedule, Timestamp(now))
            .await;
        assert_eq!(served.unwrap(), Timestamp(since));
    }
}
