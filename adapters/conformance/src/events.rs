//! External events, and the runs that listen for them.

use std::time::Duration;

use serde_json::json;
use stipule_engine::event::ExternalEvent;
use stipule_engine::store::{
    Deletion, EVENT_RETENTION, Entry, EventQuery, Listener, NewRun, Sending, StoreError,
};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{
    admit, arrive, claim, due, event, firing, in_queue, listen, listener, listens, new_run, queue,
    run_id, send, start, takes,
};

/// Returns the data of the events that a query finds. Without a limit, it finds all.
async fn listed(store: &impl Store, mut query: EventQuery) -> Vec<String> {
    if query.limit == 0 {
        query.limit = u32::MAX;
    }
    let mut data = Vec::new();
    for stored in store.events(query).await.unwrap() {
        data.push(stored.event.data.as_str().unwrap().to_owned());
    }
    data
}

async fn all_events(store: &impl Store) -> Vec<String> {
    listed(store, EventQuery::default()).await
}

/// The key has a character that PostgreSQL's text cannot hold unescaped.
pub async fn an_event_wakes_every_run_that_listens_and_is_stored_once<S: Store>(
    first: S,
    second: S,
) {
    for (id, key) in [("b", "T\0-1"), ("a", "T\0-1"), ("other", "T-2")] {
        admit(&first, new_run(id), listens(listener(key), Status::Waiting)).await;
    }
    assert!(due(&first).await.is_empty());

    assert_eq!(send(&second, "T\0-1", "one").await, ["a", "b"]);
    assert_eq!(due(&first).await, ["b", "a"]);
    let repeat = first.send_event(event("T\0-1", "one")).await.unwrap();
    assert_eq!(repeat, Sending::Repeated);
    assert_eq!(first.inbox(&run_id("a")).await.unwrap().len(), 1);

    let lease = claim(&first, "a").await;
    let taking = takes("T\0-1", "one", Status::Waiting);
    first.append(&lease, taking).await.unwrap();
    assert_eq!(send(&second, "T\0-1", "two").await, ["b"]);
    assert_eq!(send(&second, "T-2", "one").await, ["other"]);
}

/// An event from before the admission is not the run's, and one that it has taken is spent.
pub async fn a_run_gets_the_events_that_came_before_it_listened<S: Store>(first: S, second: S) {
    send(&second, "key", "too early").await;
    let lease = start(&first, "a", Status::Running).await;
    for (key, id) in [("key", "one"), ("other", "foreign"), ("key", "two")] {
        assert!(send(&second, key, id).await.is_empty());
    }

    assert_eq!(listen(&first, &lease, "key").await, ["one", "two"]);
    let taking = takes("key", "one", Status::Running);
    first.append(&lease, taking).await.unwrap();
    assert_eq!(listen(&first, &lease, "key").await, ["two"]);
}

/// What a run of its queue has taken meanwhile is spent, as it is for a run that was queued.
pub async fn a_run_gets_the_events_since_it_was_asked_for<S: Store>(first: S, second: S) {
    let queue = queue(1);
    let earlier = arrive(&first, "earlier", &queue).await.unwrap();
    for id in ["too early", "one", "two"] {
        send(&second, "key", id).await;
    }
    let end = Entry {
        queue: Some(queue.clone()),
        ..takes("key", "one", Status::Succeeded)
    };
    first.append(&earlier, end).await.unwrap();

    let query = EventQuery {
        limit: 3,
        ..EventQuery::default()
    };
    let oldest = first.events(query).await.unwrap().pop().unwrap();
    let mut entry = in_queue(&queue, Status::Running);
    entry.listening.events_after = Some(oldest.number);
    let late = admit(&second, new_run("late"), entry).await;

    assert_eq!(listen(&second, &late, "key").await, ["two"]);
}

/// A refusal stores nothing, so the sender can correct the data and use the same id.
pub async fn data_that_no_wait_accepts_is_refused<S: Store>(first: S, second: S) {
    let expecting = |kind: &str, expires_at| Listener {
        schema: Some(json!({"type": kind}).to_string()),
        expires_at,
        ..listener("key")
    };
    let numbers = listens(expecting("number", Timestamp::NEVER), Status::Waiting);
    admit(&first, new_run("numbers"), numbers).await;
    let timed_out = listens(expecting("string", Timestamp(1)), Status::Waiting);
    admit(&first, new_run("timed out"), timed_out).await;

    let Sending::Refused(mismatch) = second.send_event(event("key", "one")).await.unwrap() else {
        panic!("the event was accepted");
    };
    assert_eq!(mismatch.run, run_id("numbers"));
    assert_eq!(mismatch.step, "reply");
    assert!(mismatch.violations.contains("number"), "{mismatch:?}");
    assert!(all_events(&first).await.is_empty());

    let texts = listens(expecting("string", Timestamp::NEVER), Status::Waiting);
    admit(&first, new_run("texts"), texts).await;
    assert_eq!(send(&second, "key", "one").await, ["texts"]);
}

/// A driver that has been fenced off registers no listener.
pub async fn a_fenced_driver_does_not_listen<S: Store>(first: S, second: S) {
    let stale = start(&first, "a", Status::Interrupted).await;
    claim(&second, "a").await;

    let appended = first.append(&stale, listens(listener("key"), Status::Waiting));
    assert!(matches!(appended.await, Err(StoreError::Fenced)));
    assert!(send(&first, "key", "one").await.is_empty());
}

/// A fork counts as admitted with its parent.
pub async fn a_fork_gets_the_events_that_its_parent_has_left<S: Store>(first: S, second: S) {
    send(&second, "key", "too early").await;
    let parent = start(&first, "parent", Status::Running).await;
    send(&second, "key", "taken").await;
    let failure = takes("key", "taken", Status::Failed);
    first.append(&parent, failure).await.unwrap();
    send(&second, "key", "late").await;

    let fork = NewRun {
        parent: Some(parent.run),
        ..new_run("fork")
    };
    let fork = admit(&first, fork, Entry::of(Status::Running)).await;
    assert_eq!(listen(&first, &fork, "key").await, ["late"]);
}

/// That holds even once the earlier run has been deleted, but not for runs that go side by side.
pub async fn a_queued_run_does_not_get_what_an_earlier_run_has_taken<S: Store>(
    first: S,
    second: S,
) {
    let queue = queue(2);
    let earlier = arrive(&first, "earlier", &queue).await.unwrap();
    let beside = arrive(&first, "beside", &queue).await.unwrap();
    assert!(arrive(&first, "queued", &queue).await.is_none());
    send(&second, "key", "one").await;
    send(&second, "key", "two").await;

    let end = Entry {
        queue: Some(queue.clone()),
        ..takes("key", "one", Status::Succeeded)
    };
    first.append(&earlier, end).await.unwrap();
    assert_eq!(
        first.delete_run(&earlier.run).await.unwrap(),
        Deletion::Deleted
    );

    let queued = claim(&second, "queued").await;
    assert!(second.take_turn(&queued, &queue).await.unwrap());
    assert_eq!(listen(&second, &queued, "key").await, ["two"]);
    assert_eq!(listen(&first, &beside, "key").await, ["one", "two"]);
}

/// Each event names the runs that have taken it.
pub async fn events_come_in_pages_newest_first<S: Store>(first: S, second: S) {
    let lease = start(&first, "a", Status::Running).await;
    for (key, id) in [("x\0", "one"), ("y", "two"), ("x\0", "three")] {
        send(&first, key, id).await;
    }
    let taking = takes("x\0", "three", Status::Succeeded);
    first.append(&lease, taking).await.unwrap();

    let newest = EventQuery {
        limit: 1,
        ..EventQuery::default()
    };
    let page = second.events(newest).await.unwrap();
    assert_eq!(page.len(), 1);
    assert_eq!(page[0].taken_by, [lease.run]);
    let older = EventQuery {
        before: Some(page[0].number),
        ..EventQuery::default()
    };
    assert_eq!(listed(&second, older).await, ["two", "one"]);

    for (name, key, expected) in [
        (Some("replied"), Some("x\0"), &["three", "one"][..]),
        (None, Some("y"), &["two"]),
        (Some("replied"), None, &["three", "two", "one"]),
        (Some("other"), None, &[]),
    ] {
        let query = EventQuery {
            name: name.map(str::to_owned),
            key: key.map(str::to_owned),
            ..EventQuery::default()
        };
        assert_eq!(listed(&second, query).await, expected);
    }
}

/// A queued run counts as unfinished. A new event is later than every run, also once all earlier
/// events are gone.
pub async fn an_old_event_is_kept_only_for_an_unfinished_run<S: Store>(first: S, second: S) {
    let queue = queue(1);
    send(&first, "key", "unneeded").await;
    let holder = arrive(&first, "holder", &queue).await.unwrap();
    arrive(&first, "queued", &queue).await;
    send(&first, "key", "needed").await;
    let end = in_queue(&queue, Status::Succeeded);
    first.append(&holder, end.clone()).await.unwrap();

    second.expire(Timestamp::now()).await.unwrap();
    assert_eq!(all_events(&first).await, ["needed", "unneeded"]);
    let later = Timestamp::now().after(EVENT_RETENTION + Duration::from_secs(1));
    second.expire(later).await.unwrap();
    assert_eq!(all_events(&first).await, ["needed"]);

    let queued = claim(&first, "queued").await;
    first.append(&queued, end).await.unwrap();
    let last = start(&first, "last", Status::Running).await;
    second.expire(later).await.unwrap();
    assert!(all_events(&first).await.is_empty());

    send(&first, "key", "needed").await;
    assert_eq!(listen(&first, &last, "key").await, ["needed"]);
}

/// The id stays, so that a redelivery is still a repeat.
pub async fn an_events_data_goes_with_the_run_that_took_it<S: Store>(first: S, second: S) {
    let taker = start(&first, "taker", Status::Running).await;
    send(&first, "key", "private").await;
    let other = start(&first, "other", Status::Running).await;
    send(&first, "key", "shared").await;
    let mut end = takes("key", "private", Status::Succeeded);
    end.listening.taken.push(event("key", "shared").id);
    first.append(&taker, end).await.unwrap();

    assert_eq!(
        second.delete_run(&taker.run).await.unwrap(),
        Deletion::Deleted
    );
    assert_eq!(all_events(&first).await, ["shared"]);
    let repeat = first.send_event(event("key", "private")).await.unwrap();
    assert_eq!(repeat, Sending::Repeated);

    first
        .append(&other, Entry::of(Status::Succeeded))
        .await
        .unwrap();
    second.expire(Timestamp::now()).await.unwrap();
    assert!(all_events(&first).await.is_empty());
}

/// An event that a remaining run could get stays, and so does a newer one.
pub async fn pruning_erases_the_old_events_that_no_run_can_get<S: Store>(first: S, second: S) {
    let now = Timestamp::now();
    let newer = ExternalEvent {
        sent_at: now.after(Duration::from_secs(3600)).0,
        ..event("key", "newer")
    };
    first.send_event(newer).await.unwrap();
    send(&first, "key", "unmatched").await;
    start(&first, "a", Status::Waiting).await;
    send(&first, "key", "needed").await;

    second.prune(Timestamp::now()).await.unwrap();
    assert_eq!(all_events(&first).await, ["needed", "newer"]);
}

/// The run of a pending firing will get the events that were sent since the firing.
pub async fn pruning_keeps_the_events_of_a_pending_firing<S: Store>(first: S, second: S) {
    first.add_firing(firing("desk", "a")).await.unwrap();
    send(&first, "key", "needed").await;

    second.prune(Timestamp::now()).await.unwrap();

    assert_eq!(all_events(&first).await, ["needed"]);
}
