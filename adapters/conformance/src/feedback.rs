//! Scores, corrections, and the errors of monitors.

use serde_json::json;
use stipule_engine::rollout::Stage;
use stipule_engine::store::{Deletion, Entry, Feedback, JudgeCost, MonitorErrors, StoreError};
use stipule_engine::{Path, Status, Store, Timestamp};

use crate::fixtures::{
    admit, decide, entry, good, guarded_means, new_run, run_id, sampled, score, start,
    start_rollout,
};

fn good_by(scorer: &str, run: &str, value: f64) -> Feedback {
    Feedback {
        by: scorer.to_owned(),
        ..good(run, value)
    }
}

fn monitor_error(run: &str, monitor: &str, message: &str, at: u64) -> Feedback {
    let step = Path::root().step("step");
    let outcome = Err(message.to_owned());
    Feedback::of_monitor(run_id(run), step, monitor, outcome, Timestamp(at))
}

/// Any text may be in a correction, a note or an error, and an unknown cost stays unknown.
pub async fn feedback_is_read_back_as_it_was_given<S: Store>(first: S, second: S) {
    start(&first, "a", Status::Succeeded).await;
    let odd = "nul \0, 'quotes' and 😀";
    let given = vec![
        good("a", 0.1),
        Feedback {
            expect: Some(json!({"z": odd, "a": [1, 1.5, null]})),
            note: Some(odd.to_owned()),
            ..good("a", 0.0)
        },
        Feedback {
            expect: Some(json!(null)),
            note: Some(String::new()),
            cost: JudgeCost::Usd(0.25),
            ..good("a", 1.0)
        },
        Feedback {
            cost: JudgeCost::Unknown,
            ..monitor_error("a", "good", odd, 2)
        },
    ];

    first.give_feedback(given.clone()).await.unwrap();

    assert_eq!(second.feedback(&run_id("a")).await.unwrap(), given);
}

/// A scorer replaces only their own score, and the earlier one stays in the history.
pub async fn the_guards_get_the_mean_of_each_scorers_latest_score<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    decide(&first, number, "a", "one").await;

    let steps = [
        ("ann", 0.0, 0.0),
        ("bob", 0.5, 0.25),
        ("ann", 1.0, 0.75),
        ("ann", 1.0, 0.75),
        ("bob", 0.0, 0.5),
    ];
    for (scorer, value, mean) in steps {
        let given = vec![good_by(scorer, "a", value)];
        assert_eq!(second.give_feedback(given).await.unwrap(), 1);
        assert_eq!(guarded_means(&first, number).await, [None, Some(mean)]);
    }

    let history = first.feedback(&run_id("a")).await.unwrap();
    assert_eq!(history.len(), steps.len());
}

/// An entry may score its own run or another, unless that one has been deleted.
pub async fn feedback_in_an_entry_shares_the_fate_of_its_commit<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    let scored = Entry {
        feedback: vec![good("a", 1.0)],
        ..sampled(number, "a", "one")
    };
    admit(&first, new_run("a"), scored).await;
    assert_eq!(guarded_means(&second, number).await, [None, Some(1.0)]);

    let review = |value| Entry {
        feedback: vec![good("a", value), good("deleted", value)],
        ..entry("reviewed", Status::Succeeded)
    };
    let fork = start(&first, "fork", Status::Running).await;
    first.append(&fork, review(0.25)).await.unwrap();
    let fenced = first.append(&fork, review(0.0)).await;

    assert!(matches!(fenced, Err(StoreError::Fenced)));
    assert_eq!(guarded_means(&second, number).await, [None, Some(0.25)]);
    let history = second.feedback(&run_id("a")).await.unwrap();
    assert_eq!(history, [good("a", 1.0), good("a", 0.25)]);
    assert_eq!(second.feedback(&run_id("deleted")).await.unwrap(), []);
}

/// A rollout's errors are those on its samples.
pub async fn a_monitors_error_is_counted_and_is_no_score<S: Store>(first: S, second: S) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    decide(&first, number, "a", "one").await;
    decide(&first, number, "b", "two").await;
    decide(&first, number, "no sample", "two").await;
    let on_other_step = Feedback {
        step: Path::root().step("other"),
        ..monitor_error("a", "good", "elsewhere", 8)
    };
    let errors = vec![
        monitor_error("b", "good", "earlier", 1),
        monitor_error("a", "good", "later \0", 2),
        monitor_error("a", "brief", "only", 3),
        monitor_error("no sample", "good", "ignored", 9),
        on_other_step,
    ];

    assert_eq!(first.give_feedback(errors).await.unwrap(), 0);

    assert_eq!(guarded_means(&second, number).await, [None, None]);
    let counted = |monitor: &str, count, last_error: &str| MonitorErrors {
        monitor: monitor.to_owned(),
        count,
        last_error: last_error.to_owned(),
    };
    assert_eq!(
        second.monitor_errors(number).await.unwrap(),
        [counted("brief", 1, "only"), counted("good", 2, "later \0")]
    );
    assert_eq!(second.monitor_errors(number + 1).await.unwrap(), []);
}

/// The feedback goes with its run, but the evidence that it has given stays.
pub async fn a_correction_leaves_the_scores_of_deleted_runs_in_the_guards<S: Store>(
    first: S,
    second: S,
) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    decide(&first, number, "deleted", "one").await;
    decide(&first, number, "kept", "two").await;
    score(&first, &[("deleted", 1.0), ("kept", 1.0)]).await;

    let deletion = second.delete_run(&run_id("deleted")).await.unwrap();
    assert_eq!(deletion, Deletion::Deleted);
    assert_eq!(score(&first, &[("kept", 0.0)]).await, 1);

    assert_eq!(first.feedback(&run_id("deleted")).await.unwrap(), []);
    assert_eq!(guarded_means(&first, number).await, [None, Some(0.5)]);
}

/// Whichever commit comes last sees the others, so each decision ends with the mean of both scores.
pub async fn scores_that_race_their_samples_and_each_other_all_count<S: Store>(
    first: S,
    second: S,
) {
    let number = start_rollout(&first, Stage::Canary(50.0)).await;
    for round in 0..40 {
        let id = round.to_string();
        let lease = start(&first, &id, Status::Running).await;

        let (sample, low, high) = tokio::join!(
            first.append(&lease, sampled(number, &id, &id)),
            second.give_feedback(vec![good_by("ann", &id, 0.0)]),
            first.give_feedback(vec![good_by("bob", &id, 1.0)]),
        );

        sample.unwrap();
        low.unwrap();
        high.unwrap();
        let means = guarded_means(&second, number).await;
        assert_eq!(means, [None, Some(0.5)], "{round}");
    }
}
