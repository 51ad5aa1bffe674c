//! A write that fails does so alone, and says why.

use std::sync::Arc;
use std::time::Duration;

use stipule_contracts::SkillId;
use stipule_engine::rollout::Rollout;
use stipule_engine::store::{Entry, NewRun, Request, StoreError};
use stipule_engine::{RunId, Status, Store, Timestamp};
use tokio::task::JoinSet;

use crate::{admit, digest, entry, new_run};

/// More than either database takes as one value.
const TOO_MANY_BYTES: usize = 1_100_000_000;

#[derive(Clone, Copy, Debug)]
enum Mishap {
    MissingRun,
    /// It fails after its content has been stored.
    TakenId,
    TooLarge,
    Panic,
}

async fn cause(store: &impl Store, mishap: Mishap) -> Result<(), StoreError> {
    match mishap {
        Mishap::MissingRun => store.claim(&RunId("missing".to_owned())).await.map(drop),
        Mishap::TakenId => {
            let run = NewRun {
                id: RunId("r0".to_owned()),
                ..new_run("half written")
            };
            store
                .admit(run, entry("twin", Status::Running))
                .await
                .map(drop)
        }
        Mishap::TooLarge => {
            // Zeros that are never written to take no memory.
            let events = String::from_utf8(vec![0; TOO_MANY_BYTES]).unwrap();
            let huge = Entry {
                events: Some(events),
                ..Entry::of(Status::Running)
            };
            store.admit(new_run("huge"), huge).await.map(drop)
        }
        Mishap::Panic => {
            let crash = |_: &mut Vec<Rollout>| panic!("this change is meant to crash");
            store
                .change_rollouts(&SkillId::plain("skill"), Box::new(crash))
                .await
                .map(drop)
        }
    }
}

pub async fn a_write_that_fails_takes_no_other_with_it<S: Store + 'static>(first: S, second: S) {
    let store = Arc::new(first);
    let mut leases = Vec::new();
    for number in 0..16 {
        leases.push(
            admit(
                &*store,
                new_run(&format!("r{number}")),
                entry("first", Status::Running),
            )
            .await,
        );
    }

    let mut expected = vec!["first".to_owned()];
    for mishap in [
        Mishap::MissingRun,
        Mishap::TakenId,
        Mishap::TooLarge,
        Mishap::Panic,
    ] {
        let events = format!("beside {mishap:?}");
        let mut writes = JoinSet::new();

        // A slow write goes first, so that the rest queue up for one commit.
        let slow = Arc::clone(&store);
        writes.spawn(async move {
            let dawdle = |_: &mut Vec<Rollout>| {
                std::thread::sleep(Duration::from_millis(100));
                Ok(())
            };
            slow.change_rollouts(&SkillId::plain("other"), Box::new(dawdle))
                .await
                .unwrap()
                .unwrap();
        });
        for (index, lease) in leases.iter().cloned().enumerate() {
            if index == leases.len() / 2 {
                let store = Arc::clone(&store);
                writes.spawn(async move {
                    let error = cause(&*store, mishap).await.unwrap_err();
                    assert!(
                        matches!(error, StoreError::Unavailable(_)),
                        "{mishap:?}: {error}"
                    );
                });
            }
            let store = Arc::clone(&store);
            let next = entry(&events, Status::Running);
            writes.spawn(async move {
                store.append(&lease, next).await.unwrap();
            });
        }
        writes.join_all().await;
        expected.push(events);
    }

    for lease in &leases {
        assert_eq!(second.entries(&lease.run, 0).await.unwrap(), expected);
    }
    for content in ["half written", "huge"] {
        assert_eq!(
            second.content(&digest(content)).await.unwrap(),
            None,
            "{content}"
        );
    }
}

pub async fn a_run_that_has_just_been_pruned_is_said_to_be<S: Store>(first: S, second: S) {
    let run = admit(&first, new_run("old"), entry("first", Status::Failed))
        .await
        .run;
    assert_eq!(first.entries(&run, 1).await.unwrap(), Vec::<String>::new());
    second.prune(Timestamp::now()).await.unwrap();

    let errors = [
        first.claim(&run).await.unwrap_err(),
        first
            .post(
                &run,
                &Request::Cancel {
                    by: "someone".to_owned(),
                },
            )
            .await
            .unwrap_err(),
        first.entries(&run, 0).await.unwrap_err(),
    ];
    for error in errors {
        assert_eq!(
            error.to_string(),
            "run old is no longer in the store; it has been pruned"
        );
    }
    assert_eq!(first.inbox(&run).await.unwrap(), []);
}
