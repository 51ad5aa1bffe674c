//! Runs that take turns.

use stipule_engine::store::{
    Admitted, Deletion, Entry, IfBusy, NewRun, NoticeKind, Query, Queue, QueuePlace, StoreError,
};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{
    admit, arrive, cancel, claim, digest, due, fails, ids, in_queue, listener, listens, new_run,
    queue, route, run_id, send,
};

async fn queued(store: &impl Store) -> Vec<String> {
    let query = Query {
        status: Some(Status::Queued),
        ..Query::default()
    };
    ids(store, query).await
}

/// A waiting run keeps its turn, and a run that is offered its turn is queued until it is claimed.
pub async fn turns_are_given_in_order_of_arrival<S: Store>(first: S, second: S) {
    let queue = queue(2);
    let a = arrive(&first, "a", &queue).await.unwrap();
    let b = arrive(&second, "b", &queue).await.unwrap();
    assert!(arrive(&first, "z", &queue).await.is_none());
    assert!(arrive(&second, "c", &queue).await.is_none());
    let other_key = Queue::new("flow", "other", 1);
    assert!(arrive(&first, "other", &other_key).await.is_some());

    first
        .append(&a, in_queue(&queue, Status::Waiting))
        .await
        .unwrap();
    assert!(due(&first).await.is_empty());
    let place = QueuePlace {
        has_turn: false,
        holders: vec![run_id("a"), run_id("b")],
        ahead: 1,
    };
    assert_eq!(first.queue_place(&run_id("c")).await.unwrap(), Some(place));

    second
        .append(&b, in_queue(&queue, Status::Succeeded))
        .await
        .unwrap();
    assert_eq!(second.queue_place(&b.run).await.unwrap(), None);
    assert_eq!(due(&first).await, ["z"]);
    assert_eq!(queued(&first).await, ["c", "z"]);
    assert!(arrive(&second, "d", &queue).await.is_none());

    let z = claim(&first, "z").await;
    assert!(first.take_turn(&z, &queue).await.unwrap());
    assert!(first.take_turn(&z, &queue).await.unwrap());
    first
        .append(&z, in_queue(&queue, Status::Waiting))
        .await
        .unwrap();
    assert!(due(&first).await.is_empty());
    assert_eq!(queued(&first).await, ["d", "c"]);
}

/// Nothing of the entry that would have started its work is stored.
pub async fn a_queued_run_is_stored_with_only_its_admission<S: Store>(first: S, second: S) {
    route(&first, NoticeKind::RunFailed, &["desk"]);
    let queue = queue(1);
    arrive(&first, "a", &queue).await.unwrap();
    let run = NewRun {
        if_busy: IfBusy::Wait("admitted".to_owned()),
        ..new_run("b")
    };
    let entry = Entry {
        queue: Some(queue),
        notices: fails("b").notices,
        is_asking: true,
        wake_at: Some(Timestamp(1)),
        ..listens(listener("key"), Status::Waiting)
    };
    assert!(matches!(
        first.admit(run, entry).await,
        Ok(Admitted::Queued(_))
    ));

    assert_eq!(second.entries(&run_id("b"), 0).await.unwrap(), ["admitted"]);
    assert!(send(&second, "key", "one").await.is_empty());
    assert!(second.undelivered_notices(9).await.unwrap().is_empty());
    assert!(due(&second).await.is_empty());
    let asking = Query {
        is_asking: true,
        ..Query::default()
    };
    assert!(ids(&second, asking).await.is_empty());
}

/// A repeated key still finds its run, and a run that ends at once holds no turn.
pub async fn a_busy_queue_rejects_a_run_that_may_not_wait<S: Store>(first: S, second: S) {
    let queue = queue(1);
    let keyed = |id: &str, key: &str| NewRun {
        key: Some(digest(key)),
        ..new_run(id)
    };
    let works = in_queue(&queue, Status::Running);
    admit(
        &first,
        new_run("quick"),
        in_queue(&queue, Status::Succeeded),
    )
    .await;
    admit(&first, keyed("a", "key"), works.clone()).await;

    let rejected = second.admit(keyed("b", "other"), works.clone()).await;
    assert!(
        matches!(&rejected, Err(StoreError::QueueBusy { holder, .. }) if holder.0 == "a"),
        "{rejected:?}"
    );
    let repeated = second.admit(keyed("c", "key"), works).await;
    assert!(matches!(repeated, Ok(Admitted::Known(run)) if run.0 == "a"));
    assert_eq!(ids(&first, Query::default()).await, ["a", "quick"]);
    assert_eq!(first.queue_place(&run_id("b")).await.unwrap(), None);
}

/// Whoever claims it and gives up leaves it queued. A turn that comes meanwhile is not missed.
pub async fn a_run_stays_queued_until_it_takes_its_turn<S: Store>(first: S, second: S) {
    let queue = queue(1);
    let a = arrive(&first, "a", &queue).await.unwrap();
    arrive(&first, "b", &queue).await;

    let b = claim(&second, "b").await;
    assert!(!second.take_turn(&b, &queue).await.unwrap());
    second
        .append(&b, Entry::of(Status::Interrupted))
        .await
        .unwrap();
    assert_eq!(queued(&first).await, ["b"]);
    assert!(due(&first).await.is_empty());
    assert!(matches!(
        second.take_turn(&b, &queue).await,
        Err(StoreError::Fenced)
    ));

    let b = claim(&second, "b").await;
    first
        .append(&a, in_queue(&queue, Status::Succeeded))
        .await
        .unwrap();
    assert!(due(&first).await.is_empty());
    second
        .append(&b, in_queue(&queue, Status::Queued))
        .await
        .unwrap();
    assert_eq!(due(&first).await, ["b"]);

    let b = claim(&second, "b").await;
    assert!(second.take_turn(&b, &queue).await.unwrap());
    second
        .append(&b, Entry::of(Status::Interrupted))
        .await
        .unwrap();
    assert!(queued(&first).await.is_empty());
    assert_eq!(due(&first).await, ["b"]);
}

/// A queued run cannot be deleted, and one that can holds no turn.
pub async fn a_run_that_ends_leaves_its_queue_and_a_failed_one_joins_again<S: Store>(
    first: S,
    second: S,
) {
    let queue = queue(1);
    let a = arrive(&first, "a", &queue).await.unwrap();
    arrive(&first, "cancelled", &queue).await;
    arrive(&first, "c", &queue).await;
    let cancelled = run_id("cancelled");
    assert_eq!(
        second.delete_run(&cancelled).await.unwrap(),
        Deletion::Unfinished
    );

    second.post(&cancelled, &cancel()).await.unwrap();
    assert_eq!(due(&first).await, ["cancelled"]);
    let end = Entry {
        read_up_to: Some(i64::MAX),
        ..in_queue(&queue, Status::Cancelled)
    };
    let lease = claim(&second, "cancelled").await;
    second.append(&lease, end).await.unwrap();
    assert_eq!(
        second.delete_run(&cancelled).await.unwrap(),
        Deletion::Deleted
    );
    assert!(due(&first).await.is_empty());

    first
        .append(&a, in_queue(&queue, Status::Failed))
        .await
        .unwrap();
    let a = claim(&first, "a").await;
    assert!(!first.take_turn(&a, &queue).await.unwrap());
    first
        .append(&a, in_queue(&queue, Status::Queued))
        .await
        .unwrap();
    assert_eq!(due(&first).await, ["c"]);

    let c = claim(&second, "c").await;
    second
        .append(&c, in_queue(&queue, Status::Failed))
        .await
        .unwrap();
    assert_eq!(due(&first).await, ["a"]);
    let a = claim(&first, "a").await;
    first
        .append(&a, in_queue(&queue, Status::Succeeded))
        .await
        .unwrap();
    let c = claim(&second, "c").await;
    assert!(second.take_turn(&c, &queue).await.unwrap());
}
