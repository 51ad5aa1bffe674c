//! The index of decisions.

use std::collections::BTreeMap;

use stipule_engine::store::decisions::{
    DecisionQuery, DecisionRow, Period, RowGroup, RowKind, ScoreRange, Series,
};
use stipule_engine::store::{Deletion, Entry, Feedback, JudgeCost, NewRun, Query};
use stipule_engine::{Path, Status, Store, Timestamp, Usage};

use crate::fixtures::{admit, entry, new_run, new_shadow, run_id, start};

fn series(version: &str) -> Series {
    let labels = format!(
        r#"{{"workflow":"flow","skill":"skill","version":"{version}","model":null,"arm":"stable"}}"#
    );
    Series::decode(&labels).unwrap()
}

fn step() -> Path {
    Path::root().step("a")
}

/// Returns a row that has cost one dollar. Its time is also its position and its duration.
fn row(run: &str, at: u32, kind: RowKind) -> DecisionRow {
    let mut usage = Usage::default();
    usage.cost_usd = Some(1.0);
    DecisionRow {
        at: Timestamp(at.into()),
        run: run_id(run),
        position: at.into(),
        step: step(),
        series: series("1.0.0"),
        kind,
        millis: kind.is_decision().then_some(at),
        usage,
    }
}

fn with_rows(decisions: Vec<DecisionRow>, status: Status) -> Entry {
    Entry {
        decisions,
        ..entry("events", status)
    }
}

/// Stores a run that has succeeded with one decision.
async fn decide(store: &impl Store, run: NewRun, at: u32) {
    let rows = vec![row(&run.id.0, at, RowKind::Succeeded)];
    admit(store, run, with_rows(rows, Status::Succeeded)).await;
}

fn score(run: &str, by: &str, value: f64) -> Feedback {
    Feedback::score(run_id(run), step(), "good", value, by, Timestamp(500))
}

/// Returns the groups of a period, in slots of 100 ms and in a fixed order.
async fn totals(store: &impl Store, since: u64, until: u64) -> Vec<RowGroup> {
    let period = Period {
        since: Timestamp(since),
        until: Timestamp(until),
        slot_millis: 100,
    };
    let mut groups = store.decision_totals(period).await.unwrap();
    for group in &mut groups {
        group.millis.sort_unstable();
    }
    groups.sort_by_key(|group| (group.slot, group.kind.code()));
    groups
}

/// Rows are added up by slot and kind, within exact bounds, and an unknown cost is kept apart.
pub async fn rows_are_added_up_within_a_period<S: Store>(store: S, other: S) {
    let mut unpriced = row("a", 130, RowKind::Succeeded);
    unpriced.usage.cost_usd = None;
    let rows = vec![
        row("a", 109, RowKind::Succeeded),
        row("a", 110, RowKind::Succeeded),
        row("a", 120, RowKind::Turn),
        unpriced,
        row("a", 200, RowKind::Failed),
        row("a", 201, RowKind::Failed),
    ];
    let lease = start(&store, "a", Status::Running).await;
    let ending = with_rows(rows.clone(), Status::Succeeded);
    store.append(&lease, ending).await.unwrap();
    // Indexing a run again adds nothing.
    other.index_runs(rows, vec![run_id("a")]).await.unwrap();

    let groups = totals(&other, 110, 201).await;

    let found: Vec<_> = groups
        .iter()
        .map(|group| (group.slot, group.kind, group.count, group.cost_usd))
        .collect();
    let expected = [
        (1, RowKind::Turn, 1, 1.0),
        (1, RowKind::Succeeded, 2, 1.0),
        (2, RowKind::Failed, 1, 1.0),
    ];
    assert_eq!(found, expected);
    assert_eq!(groups[1].unknown_costs, 1);
    assert_eq!(groups[1].millis, [110, 130]);
    let all_series = other.decision_series().await.unwrap();
    assert_eq!(all_series, [(groups[0].series, series("1.0.0"))]);
    assert_eq!(other.unindexed_runs(i64::MAX, 10).await.unwrap(), []);
}

/// A driver that has lost its lease adds no rows.
pub async fn a_fenced_driver_adds_no_rows<S: Store>(store: S, _: S) {
    let lease = start(&store, "a", Status::Interrupted).await;

    let rows = vec![row("a", 1, RowKind::Succeeded)];
    let appended = store.append(&lease, with_rows(rows, Status::Succeeded));

    appended.await.unwrap_err();
    assert_eq!(totals(&store, 0, 1000).await, []);
}

/// A step's scores are the mean of each scorer's latest, and move to its latest attempt.
pub async fn scores_go_to_the_latest_attempt_and_outlast_the_run<S: Store>(store: S, _: S) {
    let failed = with_rows(vec![row("a", 10, RowKind::Failed)], Status::Running);
    let lease = admit(&store, new_run("a"), failed).await;
    let early = vec![score("a", "ann", 0.0), score("a", "bob", 0.0)];
    store.give_feedback(early).await.unwrap();
    let retried = with_rows(vec![row("a", 20, RowKind::Succeeded)], Status::Succeeded);
    store.append(&lease, retried).await.unwrap();

    let error = Err("no verdict".to_owned());
    let judged = Feedback {
        cost: JudgeCost::Usd(0.25),
        ..Feedback::of_monitor(run_id("a"), step(), "kind", error, Timestamp(30))
    };
    let late = vec![score("a", "ann", 1.0), judged];
    store.give_feedback(late).await.unwrap();
    let deletion = store.delete_run(&run_id("a")).await.unwrap();
    assert_eq!(deletion, Deletion::Deleted);

    let [succeeded, failed, judge] = &totals(&store, 0, 1000).await[..] else {
        panic!("there are not three groups");
    };
    let expected = BTreeMap::from([("good".to_owned(), 0.5)]);
    assert_eq!(succeeded.scores.scores, expected);
    assert_eq!(succeeded.times, [Timestamp(20)]);
    assert!(succeeded.scores.errors.contains("kind"));
    assert_eq!(succeeded.failed_run, Some(run_id("")));
    assert_eq!(store.decision_rows(vec![run_id("a")]).await.unwrap(), []);
    assert!(failed.scores.scores.is_empty());
    assert_eq!((judge.kind, judge.cost_usd), (RowKind::Judge, 0.25));
    assert_eq!(judge.series, succeeded.series);
}

/// Of the scores that two processes give to one decision at once, none is lost.
pub async fn concurrent_scores_all_count<S: Store>(store: S, other: S) {
    decide(&store, new_run("a"), 10).await;

    for number in 0..8 {
        let good = store.give_feedback(vec![score("a", &format!("ann {number}"), 1.0)]);
        let bad = other.give_feedback(vec![score("a", &format!("bob {number}"), 0.0)]);
        tokio::try_join!(good, bad).unwrap();

        assert_eq!(totals(&store, 0, 1000).await[0].scores.scores["good"], 0.5);
    }
}

/// The index finds runs by series, time and score, and cannot rule out an unfinished one.
pub async fn runs_are_found_by_their_decisions<S: Store>(store: S, _: S) {
    decide(&store, new_run("bad"), 10).await;
    decide(&store, new_run("good"), 20).await;
    start(&store, "waiting", Status::Waiting).await;
    let scores = vec![score("bad", "ann", 0.25), score("good", "ann", 1.0)];
    store.give_feedback(scores).await.unwrap();

    let find = async |edit: &dyn Fn(&mut DecisionQuery)| {
        let mut query = DecisionQuery {
            series: vec![series("1.0.0").encode().unwrap().0],
            skill: None,
            since: Timestamp(0),
            until: Timestamp::NEVER,
            score: None,
            before: i64::MAX,
            limit: 10,
        };
        edit(&mut query);
        let runs = store.runs_with_decisions(query).await.unwrap();
        runs.into_iter().map(|run| run.id.0).collect::<Vec<_>>()
    };
    let low = ScoreRange {
        metric: "good".to_owned(),
        min: 0.0,
        max: 0.25,
    };
    let only_one = Query {
        limit: 1,
        ..Query::default()
    };
    let newest = store.runs(only_one).await.unwrap().remove(0);

    assert_eq!(find(&|_| ()).await, ["waiting", "good", "bad"]);
    assert_eq!(find(&|q| q.series.clear()).await, ["waiting"]);
    assert_eq!(find(&|q| q.since.0 = 20).await, ["waiting", "good"]);
    assert_eq!(find(&|q| q.until.0 = 20).await, ["waiting", "bad"]);
    let scored_low = find(&|q| q.score = Some(low.clone())).await;
    assert_eq!(scored_low, ["waiting", "bad"]);
    assert_eq!(find(&|q| q.before = newest.number).await, ["good", "bad"]);
    assert_eq!(find(&|q| q.limit = 1).await, ["waiting"]);
}

/// An estimate gets the rows of whole runs, or the latest rows of a series.
pub async fn rows_are_read_by_run_and_by_series<S: Store>(store: S, _: S) {
    decide(&store, new_run("a"), 10).await;
    decide(&store, new_shadow("shadow", "a"), 20).await;
    let fork = NewRun {
        parent: Some(run_id("a")),
        ..new_run("fork")
    };
    decide(&store, fork, 30).await;
    start(&store, "failed", Status::Failed).await;

    let runs = store.whole_runs("flow", 10).await.unwrap();
    assert_eq!(runs, [run_id("a")]);

    let rows = store.decision_rows(runs).await.unwrap();
    assert_eq!(rows.len(), 1);
    assert_eq!((rows[0].step.as_str(), rows[0].cost_usd), ("a", Some(1.0)));

    let latest = store.latest_decision_rows(vec![rows[0].series], Timestamp(20), 10);
    let runs: Vec<_> = latest
        .await
        .unwrap()
        .into_iter()
        .map(|row| row.run.0)
        .collect();
    assert_eq!(runs, ["fork", "shadow"]);
}
