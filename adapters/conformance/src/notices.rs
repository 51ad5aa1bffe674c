//! The outbox of notices.

use std::time::Duration;

use stipule_engine::rollout::{Measurement, Observed, RolloutCommand, Side, Stage};
use stipule_engine::store::{
    Deletion, NOTICE_RETENTION, NoticeKind, NoticeLease, NoticeOutcome, NoticeTopic, OutboxRow,
};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{
    admit, command_rollout, decide, fails, new_run, route, run_id, sampled, start, start_rollout,
};

const MINUTE: Duration = Duration::from_secs(60);

/// Leases the notices for `desk` that are due by `now`, for a minute.
async fn lease(store: &impl Store, now: Timestamp, limit: u32) -> Vec<OutboxRow> {
    let request = NoticeLease {
        destination: "desk".to_owned(),
        now,
        until: now.after(MINUTE),
        limit,
    };
    store.lease_notices(request).await.unwrap()
}

async fn undelivered(store: &impl Store) -> Vec<OutboxRow> {
    store.undelivered_notices(u32::MAX).await.unwrap()
}

fn failure(retry_at: Option<Timestamp>) -> NoticeOutcome {
    let error = "it said \0".to_owned();
    NoticeOutcome::Failed { error, retry_at }
}

/// A handle without routes stores none, and neither does a commit that is refused.
pub async fn a_notice_is_stored_with_its_entry_for_each_destination<S: Store>(first: S, second: S) {
    route(&first, NoticeKind::RunFailed, &["desk", "chat", "desk"]);
    route(&second, NoticeKind::Approval, &["desk"]);
    admit(&second, new_run("unrouted"), fails("unrouted")).await;
    let released = start(&first, "fenced", Status::Waiting).await;
    assert!(first.append(&released, fails("fenced")).await.is_err());
    assert!(undelivered(&first).await.is_empty());
    assert!(!second.notice_router().has_stored_notices());

    let running = start(&first, "a", Status::Running).await;
    first.append(&running, fails("a")).await.unwrap();
    assert!(first.notice_router().has_stored_notices());
    let rows = undelivered(&second).await;
    assert_eq!(rows.len(), 2);
    assert_ne!(rows[0].id, rows[1].id);
    assert_eq!(rows[0].notice, fails("a").notices[0]);
    let destinations = second.due_destinations(Timestamp::now()).await.unwrap();
    assert_eq!(destinations, ["chat", "desk"]);
}

/// A sender whose lease has run out cannot cut the next one's short.
pub async fn a_notice_is_leased_until_it_is_delivered_or_given_up<S: Store>(first: S, second: S) {
    route(&first, NoticeKind::RunFailed, &["desk"]);
    for id in ["a", "b"] {
        admit(&first, new_run(id), fails(id)).await;
    }
    let now = Timestamp::now();
    let a = lease(&first, now, 1).await.remove(0);
    assert_eq!(a.notice.run(), Some(&run_id("a")));
    let b = lease(&second, now, 9).await.remove(0);
    second
        .settle_notice(&b, NoticeOutcome::Delivered)
        .await
        .unwrap();
    second.make_notices_due(now).await.unwrap();
    assert!(second.due_destinations(now).await.unwrap().is_empty());

    let later = now.after(MINUTE);
    let again = lease(&second, later, 9).await.remove(0);
    assert_eq!(again.attempts, 2);
    first.settle_notice(&a, failure(Some(now))).await.unwrap();
    assert_eq!(undelivered(&first).await, std::slice::from_ref(&again));

    second
        .settle_notice(&again, failure(Some(now)))
        .await
        .unwrap();
    let last = lease(&first, now, 9).await.remove(0);
    assert_eq!(last.last_error.as_deref(), Some("it said \0"));
    first.settle_notice(&last, failure(None)).await.unwrap();
    assert!(lease(&first, Timestamp::NEVER, 9).await.is_empty());

    second.make_notices_due(now).await.unwrap();
    assert_eq!(lease(&first, now, 9).await[0].id, a.id);
}

/// Other changes of a rollout, a second rollback and later samples store none.
pub async fn a_rollback_by_hand_stores_one_notice<S: Store>(first: S, second: S) {
    route(&first, NoticeKind::Rollback, &["desk"]);
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    command_rollout(&first, RolloutCommand::Pause).await;
    assert!(undelivered(&second).await.is_empty());

    command_rollout(&first, RolloutCommand::RollBack).await;
    command_rollout(&first, RolloutCommand::RollBack).await;
    decide(&first, number, "late", "late").await;

    let rows = undelivered(&second).await;
    assert_eq!(rows.len(), 1);
    let NoticeTopic::Rollout {
        rollout, candidate, ..
    } = &rows[0].notice.topic
    else {
        panic!("{rows:?}");
    };
    assert_eq!(*rollout, number);
    assert_eq!(candidate.to_string(), "2.0.0");
}

/// The notice is there as soon as the sample that has tripped the guard is.
pub async fn a_rollback_by_a_guard_stores_one_notice<S: Store>(first: S, second: S) {
    route(&first, NoticeKind::Rollback, &["desk"]);
    let rollout = start_rollout(&first, Stage::Canary(50.0)).await;

    for index in 0..200 {
        let id = index.to_string();
        let has_failed = index % 2 == 0;
        let mut entry = sampled(rollout, &id, &id);
        entry.samples[0].observed = Observed::Single {
            side: if has_failed {
                Side::Candidate
            } else {
                Side::Stable
            },
            share: 0.5,
            value: Measurement {
                has_failed,
                ..Measurement::default()
            },
        };
        admit(&first, new_run(&id), entry).await;

        let is_live = second.routings().await.unwrap()[0].is_live;
        assert_eq!(undelivered(&second).await.len(), usize::from(!is_live));
        if !is_live {
            return;
        }
    }
    panic!("the candidate was not rolled back");
}

/// Pruning other runs leaves it.
pub async fn an_undelivered_notice_goes_with_its_run_or_when_it_is_old<S: Store>(
    first: S,
    second: S,
) {
    route(&first, NoticeKind::RunFailed, &["desk"]);
    for id in ["a", "b"] {
        admit(&first, new_run(id), fails(id)).await;
    }
    assert_eq!(
        second.delete_run(&run_id("a")).await.unwrap(),
        Deletion::Deleted
    );
    second.prune(Timestamp(1)).await.unwrap();
    let rows = undelivered(&first).await;
    assert_eq!(rows.len(), 1);
    assert_eq!(rows[0].notice.run(), Some(&run_id("b")));

    let later = Timestamp::now().after(NOTICE_RETENTION + MINUTE);
    second.expire(later).await.unwrap();
    assert!(undelivered(&first).await.is_empty());
}
