//! Subscriptions to changes.

use std::time::Duration;

use stipule_engine::rollout::{RolloutCommand, Stage};
use stipule_engine::store::{
    Deletion, Entry, FiringOutcome, FiringState, NoticeKind, NoticeLease, Publishing, Subscription,
    Topic,
};
use stipule_engine::{Status, Store, Timestamp};
use tokio::time::timeout;

use crate::fixtures::{
    admit, arrive, cancel, command_rollout, decide, entry, fails, firing, first_release, in_queue,
    listener, listens, new_run, queue, route, run_id, send, start, start_rollout,
};
use crate::follow_ups::{adopt, decide_with, judge};

/// This is long enough for a driver's lease to run out.
const WAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// The watcher looks at every kind of topic within this time.
const QUIET_TIME: Duration = Duration::from_millis(700);

async fn wakes_within(subscription: &mut Subscription, time: Duration) -> bool {
    timeout(time, subscription.changed()).await.is_ok()
}

/// Asserts that a subscriber is woken, and then waits out any spurious wakes, so that the next wake
/// can only be for the next change.
async fn assert_wakes(subscription: &mut Subscription, change: &str) {
    assert!(wakes_within(subscription, WAKE_TIMEOUT).await, "{change}");
    wait_until_quiet(subscription).await;
}

async fn wait_until_quiet(subscription: &mut Subscription) {
    for _ in 0..10 {
        if !wakes_within(subscription, QUIET_TIME).await {
            return;
        }
    }
    panic!("the subscriber is woken again and again");
}

/// A change is there to take as soon as the write has returned, before any watcher has looked.
pub async fn changes_of_this_process_wake_subscribers_at_once<S: Store>(store: S, _: S) {
    let mut run = store.subscribe(Topic::Run(run_id("a")));
    let mut inbox = store.subscribe(Topic::Inbox(run_id("a")));
    let mut due = store.subscribe(Topic::Due);
    let mut registry = store.subscribe(Topic::Registry);
    for subscription in [&mut run, &mut inbox, &mut due, &mut registry] {
        wait_until_quiet(subscription).await;
        assert!(!subscription.take_change());
    }

    let lease = start(&store, "a", Status::Running).await;
    assert!(run.take_change());
    let interruption = Entry::of(Status::Interrupted);
    store.append(&lease, interruption).await.unwrap();
    assert!(run.take_change());
    assert!(due.take_change());

    store.post(&lease.run, &cancel()).await.unwrap();
    assert!(run.take_change());
    assert!(inbox.take_change());

    start_rollout(&store, Stage::Canary(50.0)).await;
    assert!(registry.take_change());
}

/// Every kind of change to a run wakes its subscriber, also the death of its driver.
pub async fn a_runs_subscriber_sees_each_change_of_another_process<S: Store>(first: S, second: S) {
    let lease = start(&first, "a", Status::Running).await;
    let ended = start(&first, "ended", Status::Succeeded).await.run;

    // This change comes before the watcher's first look.
    let mut subscription = second.subscribe(Topic::Run(lease.run.clone()));
    let next = || entry("next", Status::Running);
    first.append(&lease, next()).await.unwrap();
    assert_wakes(&mut subscription, "an early entry").await;

    // Another subscriber to the same run comes and goes.
    drop(second.subscribe(Topic::Run(lease.run.clone())));
    wait_until_quiet(&mut subscription).await;
    first.append(&lease, next()).await.unwrap();
    assert_wakes(&mut subscription, "an entry").await;

    let release = Entry::of(Status::Waiting);
    first.append(&lease, release).await.unwrap();
    assert_wakes(&mut subscription, "a status").await;
    first.post(&lease.run, &cancel()).await.unwrap();
    assert_wakes(&mut subscription, "a message").await;
    first.claim(&lease.run).await.unwrap().unwrap();
    assert_wakes(&mut subscription, "a claim").await;

    start(&first, "other", Status::Succeeded).await;
    assert!(!wakes_within(&mut subscription, QUIET_TIME).await);

    let mut of_ended = second.subscribe(Topic::Run(ended.clone()));
    wait_until_quiet(&mut of_ended).await;
    assert_eq!(first.delete_run(&ended).await.unwrap(), Deletion::Deleted);
    assert_wakes(&mut of_ended, "a deletion").await;

    wait_until_quiet(&mut subscription).await;
    drop(first);
    assert_wakes(&mut subscription, "the driver's death").await;
}

/// A driver also learns of a message that came just before it subscribed.
pub async fn a_driver_is_woken_by_messages_and_not_by_its_commits<S: Store>(first: S, second: S) {
    let lease = start(&first, "a", Status::Running).await;
    let mut subscription = first.subscribe(Topic::Inbox(lease.run.clone()));

    let next = entry("next", Status::Running);
    first.append(&lease, next).await.unwrap();
    assert!(!wakes_within(&mut subscription, QUIET_TIME).await);

    second.post(&lease.run, &cancel()).await.unwrap();
    assert!(wakes_within(&mut subscription, WAKE_TIMEOUT).await);

    drop(subscription);
    let mut late = first.subscribe(Topic::Inbox(lease.run.clone()));
    assert!(wakes_within(&mut late, WAKE_TIMEOUT).await);
}

/// A run becomes due without any commit, and its subscriber is reminded for as long as it is.
pub async fn the_subscriber_to_due_runs_is_woken_when_time_is_up<S: Store>(first: S, second: S) {
    let mut subscription = second.subscribe(Topic::Due);
    wait_until_quiet(&mut subscription).await;
    let timer = Entry {
        wake_at: Some(Timestamp::now().after(Duration::from_secs(1))),
        ..entry("sleeps", Status::Waiting)
    };
    admit(&first, new_run("a"), timer).await;

    assert!(wakes_within(&mut subscription, WAKE_TIMEOUT).await);
    while second.due(Timestamp::now()).await.unwrap().is_empty() {
        assert!(wakes_within(&mut subscription, WAKE_TIMEOUT).await);
    }

    assert!(wakes_within(&mut subscription, WAKE_TIMEOUT).await);
    second.claim(&run_id("a")).await.unwrap().unwrap();
    wait_until_quiet(&mut subscription).await;
}

/// A routing that changes and changes back between two looks still wakes the subscriber.
pub async fn the_registrys_subscriber_sees_releases_and_routings_but_not_samples<S: Store>(
    first: S,
    second: S,
) {
    let mut subscription = second.subscribe(Topic::Registry);
    wait_until_quiet(&mut subscription).await;

    let outcome = first.add_release(first_release(1, "a")).await.unwrap();
    assert_eq!(outcome, Publishing::Stored);
    assert_wakes(&mut subscription, "a release").await;
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    assert_wakes(&mut subscription, "a new rollout").await;

    command_rollout(&first, RolloutCommand::Pause).await;
    command_rollout(&first, RolloutCommand::Resume).await;
    assert_wakes(&mut subscription, "a pause that is over").await;

    decide(&first, number, "a", "one").await;
    decide(&second, number, "b", "two").await;
    assert!(!wakes_within(&mut subscription, QUIET_TIME).await);
}

/// A run's subscriber learns that its turn has come, although the run itself has not changed.
pub async fn a_turn_and_an_event_wake_subscribers<S: Store>(first: S, second: S) {
    let queue = queue(1);
    let holder = arrive(&first, "holder", &queue).await.unwrap();
    arrive(&first, "queued", &queue).await;
    admit(
        &first,
        new_run("listens"),
        listens(listener("key"), Status::Waiting),
    )
    .await;
    let mut elsewhere = second.subscribe(Topic::Run(run_id("queued")));
    let mut due = first.subscribe(Topic::Due);
    tokio::join!(wait_until_quiet(&mut elsewhere), wait_until_quiet(&mut due));

    send(&first, "key", "one").await;
    assert!(due.take_change());
    first
        .append(&holder, in_queue(&queue, Status::Succeeded))
        .await
        .unwrap();
    assert!(due.take_change());
    assert_wakes(&mut elsewhere, "the turn has come").await;
}

/// Subscribers are woken for as long as there is work, so that a dead server's is taken over.
pub async fn pending_firings_and_due_notices_wake_subscribers<S: Store>(first: S, second: S) {
    route(&first, NoticeKind::RunFailed, &["desk"]);
    let mut here = [
        first.subscribe(Topic::Firings),
        first.subscribe(Topic::Notices),
    ];
    let mut elsewhere = [
        second.subscribe(Topic::Firings),
        second.subscribe(Topic::Notices),
    ];
    for subscription in here.iter_mut().chain(&mut elsewhere) {
        wait_until_quiet(subscription).await;
    }

    let added = first.add_firing(firing("desk", "one")).await.unwrap();
    admit(&first, new_run("a"), fails("a")).await;
    for subscription in &mut here {
        assert!(subscription.take_change());
    }
    for subscription in &mut elsewhere {
        for _ in 0..3 {
            assert!(wakes_within(subscription, WAKE_TIMEOUT).await);
        }
    }

    let failure = FiringOutcome::of(FiringState::Failed);
    second
        .settle_firing(added.firing.number, failure)
        .await
        .unwrap();
    let request = NoticeLease {
        destination: "desk".to_owned(),
        now: Timestamp::now(),
        until: Timestamp::NEVER,
        limit: 1,
    };
    second.lease_notices(request).await.unwrap();
    for subscription in &mut elsewhere {
        wait_until_quiet(subscription).await;
    }
}

/// Another process is left in peace for as long as a follow-up's owner lives.
pub async fn follow_ups_wake_their_owner_and_then_whoever_can_adopt_them<S: Store>(
    first: S,
    second: S,
) {
    let mut here = first.subscribe(Topic::FollowUps);
    let mut elsewhere = second.subscribe(Topic::FollowUps);
    tokio::join!(
        wait_until_quiet(&mut here),
        wait_until_quiet(&mut elsewhere)
    );

    decide_with(&first, "a", vec![judge("a")]).await;
    assert!(here.take_change());
    wait_until_quiet(&mut elsewhere).await;

    drop(here);
    drop(first);
    for _ in 0..3 {
        assert!(wakes_within(&mut elsewhere, WAKE_TIMEOUT).await);
    }
    assert_eq!(adopt(&second, 9).await.len(), 1);
    wait_until_quiet(&mut elsewhere).await;
}
