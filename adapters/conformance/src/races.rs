//! Two processes that do conflicting things at the same moment, many times over.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use stipule_engine::store::{
    Admitted, Entry, InboxRequest, NewRun, NoticeKind, NoticeLease, Query, Queue, Sending,
};
use stipule_engine::{RunId, Status, Store, Timestamp};
use tokio::task::JoinSet;

use crate::fixtures::{
    admit, arrive, claim, digest, due, event, fails, firing, ids, in_queue, listener, listens,
    new_run, route, send, start,
};

const ROUNDS: usize = 60;

/// Waits for a time that differs from round to round, so that the two sides meet at every point.
async fn stagger(round: usize) {
    for _ in 0..round % 10 * 30 {
        tokio::task::yield_now().await;
    }
}

/// Whichever comes second makes the copy, so there is exactly one.
pub async fn an_event_that_races_a_listener_arrives_once<S: Store>(first: S, second: S) {
    for round in 0..ROUNDS {
        let id = round.to_string();
        let lease = start(&first, &id, Status::Running).await;
        let listen = async {
            stagger(round).await;
            first
                .append(&lease, listens(listener(&id), Status::Waiting))
                .await
        };
        let (appended, _) = tokio::join!(listen, send(&second, &id, "one"));

        appended.unwrap();
        assert_eq!(second.inbox(&lease.run).await.unwrap().len(), 1, "{round}");
    }
}

/// The new run either gets the turn at once or is offered it, and is never left waiting for nobody.
pub async fn a_run_that_arrives_as_another_ends_gets_the_turn<S: Store>(first: S, second: S) {
    for round in 0..ROUNDS {
        let queue = Queue::new("flow", &round.to_string(), 1);
        let holder = arrive(&first, &format!("holder {round}"), &queue)
            .await
            .unwrap();
        let id = format!("next {round}");
        let end = async {
            stagger(round).await;
            first
                .append(&holder, in_queue(&queue, Status::Succeeded))
                .await
        };
        let (ended, lease) = tokio::join!(end, arrive(&second, &id, &queue));

        ended.unwrap();
        if lease.is_none() {
            assert_eq!(due(&first).await, [id.as_str()]);
            let lease = claim(&first, &id).await;
            assert!(first.take_turn(&lease, &queue).await.unwrap());
        }
    }
}

/// Of two that arrive in an empty queue, one gets the turn. Of two equal events or firings, one is
/// stored.
pub async fn of_two_rivals_one_wins<S: Store>(first: S, second: S) {
    for round in 0..ROUNDS {
        let id = round.to_string();
        let queue = Queue::new("flow", &id, 1);
        let runs = [format!("left {id}"), format!("right {id}")];
        let (left, right) = tokio::join!(
            arrive(&first, &runs[0], &queue),
            arrive(&second, &runs[1], &queue)
        );
        assert_ne!(left.is_some(), right.is_some(), "{round}");

        let (left, right) = tokio::join!(
            first.send_event(event("key", &id)),
            second.send_event(event("key", &id))
        );
        assert_ne!(
            left.unwrap() == Sending::Repeated,
            right.unwrap() == Sending::Repeated
        );

        let (left, right) = tokio::join!(
            first.add_firing(firing("desk", &id)),
            second.add_firing(firing("desk", &id))
        );
        let (left, right) = (left.unwrap(), right.unwrap());
        assert_ne!(left.is_new, right.is_new, "{round}");
        assert_eq!(left.firing, right.firing);
    }
}

/// Between them they get every notice.
pub async fn two_senders_never_lease_one_notice<S: Store>(first: S, second: S) {
    route(&first, NoticeKind::RunFailed, &["desk"]);
    for round in 0..ROUNDS {
        let id = round.to_string();
        admit(&first, new_run(&id), fails(&id)).await;
    }

    let now = Timestamp::now();
    let request = NoticeLease {
        destination: "desk".to_owned(),
        now,
        until: now.after(Duration::from_secs(60)),
        limit: 2,
    };
    let mut leased = HashSet::new();
    while !first.due_destinations(now).await.unwrap().is_empty() {
        let (left, right) = tokio::join!(
            first.lease_notices(request.clone()),
            second.lease_notices(request.clone())
        );
        for row in left.unwrap().into_iter().chain(right.unwrap()) {
            assert!(leased.insert(row.id));
        }
    }
    assert_eq!(leased.len(), ROUNDS);
}

/// Both processes admit the same keys in opposite orders, claim the same runs, and send events to
/// all of them while they commit. No message is lost, and every key has one run.
pub async fn crossing_writes_all_go_through<S: Store + 'static>(first: S, second: S) {
    const RUNS: usize = 24;
    const EVENTS: usize = 10;
    let stores = [Arc::new(first), Arc::new(second)];

    let mut admissions = JoinSet::new();
    for index in 0..RUNS {
        for (side, key) in [(0, index), (1, RUNS - 1 - index)] {
            let store = Arc::clone(&stores[side]);
            let run = NewRun {
                key: Some(digest(&key.to_string())),
                ..new_run(&format!("{key} by {side}"))
            };
            let entry = Entry {
                queue: Some(Queue::new("flow", &key.to_string(), 1)),
                ..listens(listener("all"), Status::Waiting)
            };
            admissions.spawn(async move { store.admit(run, entry).await.unwrap() });
        }
    }
    let mut runs = Vec::new();
    for admitted in admissions.join_all().await {
        if let Admitted::New(lease) = admitted {
            runs.push(lease.run);
        }
    }
    assert_eq!(runs.len(), RUNS);
    assert_eq!(ids(&*stores[0], Query::default()).await.len(), RUNS);

    let mut senders = JoinSet::new();
    let mut drivers = JoinSet::new();
    for (side, store) in stores.iter().enumerate() {
        let sender = Arc::clone(store);
        senders.spawn(async move {
            for index in 0..EVENTS {
                let woken = send(&*sender, "all", &format!("{index} by {side}")).await;
                assert_eq!(woken.len(), RUNS);
            }
        });

        runs.reverse();
        for run in runs.clone() {
            let store = Arc::clone(store);
            drivers.spawn(async move { read_events(&*store, &run, 2 * EVENTS).await });
        }
    }

    senders.join_all().await;
    let read: usize = drivers.join_all().await.into_iter().sum();
    assert_eq!(read, RUNS * 2 * EVENTS);
}

/// Drives a run unless another process does, until it has read `expected` events. Returns how many
/// it has read.
async fn read_events(store: &impl Store, run: &RunId, expected: usize) -> usize {
    let Some(lease) = store.claim(run).await.unwrap() else {
        return 0;
    };

    let mut read = HashSet::new();
    let mut entry = Entry::of(Status::Running);
    let deadline = Timestamp::now().after(Duration::from_secs(60));
    while read.len() < expected && Timestamp::now() < deadline {
        for message in store.append(&lease, entry.clone()).await.unwrap() {
            entry.read_up_to = Some(message.number);
            if let InboxRequest::Event(event) = message.request {
                assert!(read.insert(event.id));
            }
        }
        tokio::task::yield_now().await;
    }
    read.len()
}
