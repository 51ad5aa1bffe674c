//! Runs, their drivers and their letters.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use stipule_engine::store::{Admitted, Among, Entry, NewRun, Query, Request, StoreError};
use stipule_engine::{RunId, Status, Store, Timestamp};

use crate::{admit, digest, entry, new_run};

fn cancel() -> Request {
    Request::Cancel {
        by: "some\0one".to_owned(),
    }
}

async fn status(store: &impl Store) -> Status {
    store
        .runs(Query {
            limit: 1,
            ..Query::default()
        })
        .await
        .unwrap()[0]
        .status
}

async fn ids(store: &impl Store, query: Query) -> Vec<String> {
    let limit = if query.limit == 0 { 99 } else { query.limit };
    store
        .runs(Query { limit, ..query })
        .await
        .unwrap()
        .into_iter()
        .map(|run| run.id.0)
        .collect()
}

pub async fn a_run_has_one_driver_until_that_dies_and_is_fenced_off<S: Store>(first: S, second: S) {
    let old = admit(&first, new_run("a"), entry("first", Status::Running)).await;
    for store in [&first, &second] {
        assert!(store.claim(&old.run).await.unwrap().is_none());
        assert_eq!(
            (
                status(store).await,
                store.due(Timestamp::now()).await.unwrap()
            ),
            (Status::Running, vec![])
        );
    }
    drop(first);
    let seen_to_die = async {
        while status(&second).await != Status::Interrupted {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), seen_to_die)
        .await
        .unwrap();
    assert_eq!(
        second.due(Timestamp::now()).await.unwrap(),
        std::slice::from_ref(&old.run)
    );
    let new = second.claim(&old.run).await.unwrap().unwrap();
    assert!(matches!(
        second.append(&old, entry("stale", Status::Running)).await,
        Err(StoreError::Fenced)
    ));
    second
        .append(&new, entry("sécond 😀", Status::Succeeded))
        .await
        .unwrap();
    assert!(matches!(
        second.append(&new, entry("late", Status::Running)).await,
        Err(StoreError::Fenced)
    ));
    assert_eq!(
        second.entries(&new.run, 0).await.unwrap(),
        ["first", "sécond 😀"]
    );
    assert_eq!(second.entries(&new.run, 1).await.unwrap(), ["sécond 😀"]);
    assert_eq!(status(&second).await, Status::Succeeded);
}

pub async fn a_driver_cannot_let_go_of_a_run_with_unread_letters<S: Store>(first: S, second: S) {
    let lease = admit(&first, new_run("a"), entry("first", Status::Running)).await;
    second.post(&lease.run, &cancel()).await.unwrap();
    let unread = first
        .append(&lease, entry("pause", Status::Waiting))
        .await
        .unwrap();
    assert_eq!(
        (&unread, &unread[0].request),
        (&second.inbox(&lease.run).await.unwrap(), &cancel())
    );
    assert_eq!(status(&second).await, Status::Running);
    let answer = Entry {
        read_up_to: Some(unread[0].number),
        ..entry("cancel", Status::Cancelled)
    };
    assert_eq!(first.append(&lease, answer).await.unwrap(), []);
    assert_eq!(status(&second).await, Status::Cancelled);
}

pub async fn a_key_admits_one_run<S: Store>(first: S, second: S) {
    let keyed = |id| NewRun {
        key: Some(digest("key")),
        ..new_run(id)
    };
    let running = || entry("first", Status::Running);
    let (a, b) = tokio::join!(
        first.admit(keyed("a"), running()),
        second.admit(keyed("b"), running())
    );
    let ((Admitted::New(lease), Admitted::Known(run))
    | (Admitted::Known(run), Admitted::New(lease))) = (a.unwrap(), b.unwrap())
    else {
        panic!("not exactly one is new");
    };
    assert_eq!(
        ids(
            &first,
            Query {
                key: Some(digest("key")),
                ..Query::default()
            }
        )
        .await,
        [run.0.as_str()]
    );
    assert_eq!(
        (lease.run, second.content(&digest(&run.0)).await.unwrap()),
        (run.clone(), Some(run.0))
    );
}

pub async fn writes_at_once_keep_each_run_in_order<S: Store + 'static>(first: S, second: S) {
    let (stores, mut runs) = (
        [Arc::new(first), Arc::new(second)],
        tokio::task::JoinSet::new(),
    );
    for number in 0..100 {
        let store = Arc::clone(&stores[number % 2]);
        runs.spawn(async move {
            let lease = admit(
                &*store,
                new_run(&format!("r{number}")),
                entry("0", Status::Running),
            )
            .await;
            for (events, status) in [
                ("1", Status::Running),
                ("2", Status::Running),
                ("3", Status::Succeeded),
            ] {
                store.append(&lease, entry(events, status)).await.unwrap();
            }
            lease.run
        });
    }
    for run in runs.join_all().await {
        assert_eq!(
            stores[0].entries(&run, 0).await.unwrap(),
            ["0", "1", "2", "3"]
        );
    }
}

pub async fn runs_come_in_pages_newest_first<S: Store>(store: S, _: S) {
    for (id, status) in [
        ("ab", Status::Waiting),
        ("ac", Status::Failed),
        ("b", Status::Running),
    ] {
        admit(
            &store,
            NewRun {
                workflow: format!("of {id}"),
                ..new_run(id)
            },
            entry(&format!("with {id}"), status),
        )
        .await;
    }
    let original = RunId("ab".to_owned());
    admit(
        &store,
        NewRun {
            shadow_of: Some(original.clone()),
            ..new_run("s")
        },
        entry("", Status::Succeeded),
    )
    .await;
    let (all, text) = (Query::default, |text: &str| Some(text.to_owned()));
    let page = store.runs(Query { limit: 2, ..all() }).await.unwrap();
    for (query, expected) in [
        (Query { limit: 2, ..all() }, &["b", "ac"][..]),
        (
            Query {
                before: Some(page[1].number),
                ..all()
            },
            &["ab"],
        ),
        (
            Query {
                id_prefix: text("a"),
                ..all()
            },
            &["ac", "ab"],
        ),
        (
            Query {
                among: Among::All,
                limit: 1,
                ..all()
            },
            &["s"],
        ),
        (
            Query {
                among: Among::ShadowsOf(original),
                ..all()
            },
            &["s"],
        ),
        (
            Query {
                status: Some(Status::Waiting),
                ..all()
            },
            &["ab"],
        ),
        (
            Query {
                status: Some(Status::Failed),
                ..all()
            },
            &["ac"],
        ),
        (
            Query {
                status: Some(Status::Running),
                ..all()
            },
            &["b"],
        ),
        (
            Query {
                workflow: text("of ac"),
                ..all()
            },
            &["ac"],
        ),
        (
            Query {
                workflow: text("'\0"),
                ..all()
            },
            &[],
        ),
        (
            Query {
                mentioning: text("th ab"),
                ..all()
            },
            &["ab"],
        ),
        (
            Query {
                active_since: Some(Timestamp::now().after(Duration::from_secs(60))),
                ..all()
            },
            &["b"],
        ),
    ] {
        assert_eq!(ids(&store, query.clone()).await, expected, "{query:?}");
    }
}

pub async fn runs_are_due_when_interrupted_answered_or_out_of_time<S: Store>(first: S, second: S) {
    let waiting = |wake_at| Entry {
        wake_at,
        ..entry("first", Status::Waiting)
    };
    let interrupted = admit(
        &first,
        new_run("interrupted"),
        entry("first", Status::Running),
    )
    .await;
    let answered = admit(&first, new_run("answered"), waiting(None)).await;
    admit(&first, new_run("timed"), waiting(Some(Timestamp(10)))).await;
    admit(&first, new_run("patient"), waiting(Some(Timestamp::NEVER))).await;
    first
        .append(
            &interrupted,
            Entry {
                wake_at: Some(Timestamp(1)),
                ..entry("asks", Status::Running)
            },
        )
        .await
        .unwrap();
    for lease in [&interrupted, &answered] {
        second.post(&lease.run, &cancel()).await.unwrap();
    }
    let due = async |now| {
        second
            .due(Timestamp(now))
            .await
            .unwrap()
            .into_iter()
            .map(|run| run.0)
            .collect::<Vec<_>>()
    };
    assert_eq!(due(9).await, ["answered"]);
    assert_eq!(
        first
            .append(&interrupted, Entry::of(Status::Interrupted))
            .await
            .unwrap(),
        []
    );
    assert_eq!(due(10).await, ["interrupted", "answered", "timed"]);
    assert_eq!(second.inbox(&interrupted.run).await.unwrap().len(), 1);
    assert_eq!(
        ids(
            &second,
            Query {
                is_asking: true,
                ..Query::default()
            }
        )
        .await,
        ["patient", "timed", "interrupted"]
    );
}

pub async fn pruning_keeps_what_is_unfinished_or_in_use<S: Store>(store: S, _: S) {
    for (id, status, original) in [
        ("old", Status::Failed, None),
        ("its", Status::Failed, Some("old")),
        ("waits", Status::Waiting, None),
    ] {
        let run = NewRun {
            shadow_of: original.map(|id| RunId(id.to_owned())),
            ..new_run(id)
        };
        admit(&store, run, entry(&json!([digest(id)]).to_string(), status)).await;
    }
    assert_eq!(store.prune(Timestamp(5)).await.unwrap().runs, 0);
    assert_eq!(store.prune(Timestamp::now()).await.unwrap().runs, 1);
    assert_eq!(
        ids(
            &store,
            Query {
                among: Among::All,
                ..Query::default()
            }
        )
        .await,
        ["waits"]
    );
    for (id, is_kept) in [("old", false), ("its", false), ("waits", true)] {
        assert_eq!(
            store.content(&digest(id)).await.unwrap().is_some(),
            is_kept,
            "{id}"
        );
    }
    assert!(store.examine().await.unwrap().contains("runs: 1"));
}
