//! Runs, their drivers, their messages and their clocks.

use std::sync::Arc;
use std::time::Duration;

use stipule_engine::store::{Admitted, Entry, NewRun, Query, StoreError};
use stipule_engine::{RunId, Status, Store, Timestamp};
use tokio::task::JoinSet;

use crate::fixtures::{admit, cancel, digest, entry, ids, new_run, start};

async fn newest_status(store: &impl Store) -> Status {
    let query = Query {
        limit: 1,
        ..Query::default()
    };
    store.runs(query).await.unwrap()[0].status
}

async fn due_ids(store: &impl Store, now: Timestamp) -> Vec<String> {
    let due = store.due(now).await.unwrap();
    due.into_iter().map(|run| run.0).collect()
}

async fn asking_ids(store: &impl Store) -> Vec<String> {
    let query = Query {
        is_asking: true,
        ..Query::default()
    };
    ids(store, query).await
}

/// Returns an entry of a run that waits for a person.
fn asking(status: Status, wake_at: Option<Timestamp>) -> Entry {
    Entry {
        wake_at,
        is_asking: true,
        ..entry("asks", status)
    }
}

/// A run cannot be claimed from a living driver, and a dead one's lease is worthless.
pub async fn a_run_has_one_driver_until_that_dies_and_is_fenced_off<S: Store>(first: S, second: S) {
    let old = start(&first, "a", Status::Running).await;
    for store in [&first, &second] {
        assert!(store.claim(&old.run).await.unwrap().is_none());
        assert_eq!(newest_status(store).await, Status::Running);
        assert!(due_ids(store, Timestamp::now()).await.is_empty());
    }

    drop(first);
    let seen_to_die = async {
        while newest_status(&second).await != Status::Interrupted {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let timeout = Duration::from_secs(60);
    tokio::time::timeout(timeout, seen_to_die).await.unwrap();
    assert_eq!(due_ids(&second, Timestamp::now()).await, ["a"]);

    let new = second.claim(&old.run).await.unwrap().unwrap();
    let stale = second.append(&old, entry("stale", Status::Running)).await;
    assert!(matches!(stale, Err(StoreError::Fenced)));

    let last = entry("sécond 😀", Status::Succeeded);
    second.append(&new, last).await.unwrap();
    let late = second.append(&new, entry("late", Status::Running)).await;
    assert!(matches!(late, Err(StoreError::Fenced)));

    let entries = second.entries(&new.run, 0).await.unwrap();
    assert_eq!(entries, ["first", "sécond 😀"]);
    assert_eq!(second.entries(&new.run, 1).await.unwrap(), ["sécond 😀"]);
    assert_eq!(newest_status(&second).await, Status::Succeeded);
}

/// A run stays with its driver until that has answered every message.
pub async fn a_driver_cannot_release_a_run_with_unread_messages<S: Store>(first: S, second: S) {
    let lease = start(&first, "a", Status::Running).await;
    second.post(&lease.run, &cancel()).await.unwrap();

    let pause = entry("pause", Status::Waiting);
    let unread = first.append(&lease, pause).await.unwrap();
    assert_eq!(unread, second.inbox(&lease.run).await.unwrap());
    assert_eq!(unread[0].request, cancel());
    assert_eq!(newest_status(&second).await, Status::Running);

    let answer = Entry {
        read_up_to: Some(unread[0].number),
        ..entry("cancel", Status::Cancelled)
    };
    assert_eq!(first.append(&lease, answer).await.unwrap(), []);
    assert_eq!(newest_status(&second).await, Status::Cancelled);
}

/// Of two runs with one idempotency key, the second is told of the first.
pub async fn a_key_admits_one_run<S: Store>(first: S, second: S) {
    let keyed = |id| NewRun {
        key: Some(digest("key")),
        ..new_run(id)
    };

    let (a, b) = tokio::join!(
        first.admit(keyed("a"), entry("first", Status::Running)),
        second.admit(keyed("b"), entry("first", Status::Running))
    );

    let (lease, known) = match (a.unwrap(), b.unwrap()) {
        (Admitted::New(lease), Admitted::Known(known)) => (lease, known),
        (Admitted::Known(known), Admitted::New(lease)) => (lease, known),
        _ => panic!("not exactly one is new"),
    };
    assert_eq!(lease.run, known);
    let by_key = Query {
        key: Some(digest("key")),
        ..Query::default()
    };
    assert_eq!(ids(&first, by_key).await, [known.0.as_str()]);
    let content = second.content(&digest(&known.0)).await.unwrap();
    assert_eq!(content, Some(known.0));
}

/// Many runs share commits, and each log keeps its own order.
pub async fn concurrent_writes_keep_each_run_in_order<S: Store + 'static>(first: S, second: S) {
    let stores = [Arc::new(first), Arc::new(second)];

    let mut runs = JoinSet::new();
    for number in 0..100 {
        let store = Arc::clone(&stores[number % 2]);
        runs.spawn(write_four_entries(store, format!("r{number}")));
    }

    for run in runs.join_all().await {
        let entries = stores[0].entries(&run, 0).await.unwrap();
        assert_eq!(entries, ["0", "1", "2", "3"]);
    }
}

async fn write_four_entries(store: Arc<impl Store>, id: String) -> RunId {
    let lease = admit(&*store, new_run(&id), entry("0", Status::Running)).await;
    for next in [
        entry("1", Status::Running),
        entry("2", Status::Running),
        entry("3", Status::Succeeded),
    ] {
        store.append(&lease, next).await.unwrap();
    }
    lease.run
}

/// A run without a driver is due for each of three reasons, and an interruption keeps its clock.
pub async fn runs_are_due_when_interrupted_answered_or_out_of_time<S: Store>(first: S, second: S) {
    let interrupted = start(&first, "interrupted", Status::Running).await;
    let answered = start(&first, "answered", Status::Waiting).await;
    let with_deadline = asking(Status::Waiting, Some(Timestamp(10)));
    admit(&first, new_run("timed"), with_deadline).await;
    admit(&first, new_run("patient"), asking(Status::Waiting, None)).await;

    let question = asking(Status::Running, Some(Timestamp(1)));
    first.append(&interrupted, question).await.unwrap();
    for lease in [&interrupted, &answered] {
        second.post(&lease.run, &cancel()).await.unwrap();
    }
    assert_eq!(due_ids(&second, Timestamp(9)).await, ["answered"]);

    let interruption = Entry::of(Status::Interrupted);
    assert_eq!(first.append(&interrupted, interruption).await.unwrap(), []);
    let due = due_ids(&second, Timestamp(10)).await;
    assert_eq!(due, ["interrupted", "answered", "timed"]);
    assert_eq!(second.inbox(&interrupted.run).await.unwrap().len(), 1);
    assert_eq!(
        asking_ids(&second).await,
        ["patient", "timed", "interrupted"]
    );
}

/// The time to wake a run, and whether it asks a person, change apart from each other.
pub async fn a_timer_wakes_a_run_without_asking_a_person<S: Store>(first: S, second: S) {
    let wake_at = Some(Timestamp(10));
    let timer = Entry {
        wake_at,
        ..entry("sleeps", Status::Waiting)
    };
    let run = admit(&first, new_run("a"), timer.clone()).await.run;
    assert!(due_ids(&second, Timestamp(9)).await.is_empty());
    assert_eq!(due_ids(&second, Timestamp(10)).await, ["a"]);
    assert!(asking_ids(&second).await.is_empty());

    let lease = first.claim(&run).await.unwrap().unwrap();
    let question = asking(Status::Waiting, wake_at);
    first.append(&lease, question).await.unwrap();
    assert_eq!(asking_ids(&second).await, ["a"]);

    let lease = first.claim(&run).await.unwrap().unwrap();
    first.append(&lease, timer).await.unwrap();
    assert!(asking_ids(&second).await.is_empty());
    assert_eq!(due_ids(&second, Timestamp(10)).await, ["a"]);
}
