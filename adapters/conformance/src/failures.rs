//! A write that fails does so alone, and says why.

use std::sync::Arc;
use std::time::Duration;

use stipule_contracts::SkillId;
use stipule_engine::rollout::Rollout;
use stipule_engine::store::{Entry, Lease, NewRun, RolloutUpdate, StoreError};
use stipule_engine::{Status, Store, Timestamp};
use tokio::task::JoinSet;

use crate::fixtures::{cancel, entry, has_content, new_run, run_id, skill, start};

/// This is more than any store takes as one value.
const TOO_MANY_BYTES: usize = 1_100_000_000;

#[derive(Clone, Copy, Debug)]
enum BadWrite {
    MissingRun,
    /// It fails after its content has been stored.
    TakenId,
    TooLarge,
    Panic,
}

/// Makes a write that must fail, and checks the kind of its error.
async fn make_bad_write(store: Arc<impl Store>, write: BadWrite) {
    let error = match write {
        BadWrite::MissingRun => store.claim(&run_id("missing")).await.unwrap_err(),
        BadWrite::TakenId => {
            let run = NewRun {
                id: run_id("r0"),
                ..new_run("half written")
            };
            let twin = entry("twin", Status::Running);
            store.admit(run, twin).await.unwrap_err()
        }
        BadWrite::TooLarge => {
            // Zeros that are never written to take no memory.
            let events = String::from_utf8(vec![0; TOO_MANY_BYTES]).unwrap();
            let huge = Entry {
                events: Some(events),
                ..Entry::of(Status::Running)
            };
            store.admit(new_run("huge"), huge).await.unwrap_err()
        }
        BadWrite::Panic => {
            let crash = |_: &mut Vec<Rollout>| panic!("this change is meant to crash");
            let outcome = store.update_rollouts(&skill(), Box::new(crash)).await;
            outcome.unwrap_err()
        }
    };

    let has_right_kind = match write {
        BadWrite::MissingRun => matches!(error, StoreError::Pruned(_)),
        _ => matches!(error, StoreError::Unavailable(_)),
    };
    assert!(has_right_kind, "{write:?}: {error}");
}

async fn make_slow_write(store: Arc<impl Store>) {
    let slow = |_: &mut Vec<Rollout>| {
        std::thread::sleep(Duration::from_millis(100));
        Ok(())
    };
    let other = SkillId::plain("other");
    let outcome = store.update_rollouts(&other, Box::new(slow)).await;
    assert_eq!(outcome.unwrap(), RolloutUpdate::Applied);
}

async fn append(store: Arc<impl Store>, lease: Lease, entry: Entry) {
    store.append(&lease, entry).await.unwrap();
}

/// The writes that share a commit with a bad one are all stored, and nothing of the bad one is.
pub async fn a_write_that_fails_takes_no_other_with_it<S: Store + 'static>(first: S, second: S) {
    let store = Arc::new(first);
    let mut leases = Vec::new();
    for number in 0..16 {
        leases.push(start(&*store, &format!("r{number}"), Status::Running).await);
    }

    let mut expected = vec!["first".to_owned()];
    for bad_write in [
        BadWrite::MissingRun,
        BadWrite::TakenId,
        BadWrite::TooLarge,
        BadWrite::Panic,
    ] {
        let events = format!("beside {bad_write:?}");

        // A slow write goes first, so that the rest queue up for one commit.
        let mut writes = JoinSet::new();
        writes.spawn(make_slow_write(Arc::clone(&store)));
        for (index, lease) in leases.iter().enumerate() {
            if index == leases.len() / 2 {
                writes.spawn(make_bad_write(Arc::clone(&store), bad_write));
            }
            let next = entry(&events, Status::Running);
            writes.spawn(append(Arc::clone(&store), lease.clone(), next));
        }
        writes.join_all().await;
        expected.push(events);
    }

    for lease in &leases {
        assert_eq!(second.entries(&lease.run, 0).await.unwrap(), expected);
    }
    assert!(!has_content(&second, "half written").await);
    assert!(!has_content(&second, "huge").await);
}

/// Each operation on a run that has gone gives the same error, but its inbox is merely empty.
pub async fn a_run_that_has_just_been_pruned_is_reported_as_pruned<S: Store>(first: S, second: S) {
    let run = start(&first, "old", Status::Failed).await.run;
    assert!(first.entries(&run, 1).await.unwrap().is_empty());

    second.prune(Timestamp::now()).await.unwrap();

    let errors = [
        first.claim(&run).await.unwrap_err(),
        first.post(&run, &cancel()).await.unwrap_err(),
        first.entries(&run, 0).await.unwrap_err(),
    ];
    for error in errors {
        assert!(matches!(error, StoreError::Pruned(_)));
        let message = "run old is no longer in the store; it has been pruned";
        assert_eq!(error.to_string(), message);
    }
    assert_eq!(first.inbox(&run).await.unwrap(), []);
}
