//! Feedback and pending shadows in PostgreSQL: lost commits, locks, copies and erasure.

use stipule_engine::store::{
    Entry, Feedback, Finishing, FollowUp, FollowUpKind, FollowUpRequest, FollowUpResult, FollowUps,
    NewRun, Registry, RunLog,
};
use stipule_engine::{Path, RunId, Status, Timestamp};

use super::servers::Postgres;
use super::store::{
    AFTER_IT_IS_STORED, BEFORE_IT_IS_STORED, CUT_CONNECTION, assert_no_deadlock, hang_first_commit,
    open,
};
use super::stored_at;
use crate::serving::{self, publish_two_versions};
use crate::support::{Project, echo, echo_except, eventually, no_reply};

#[tokio::test]
async fn a_result_whose_answer_is_lost_is_stored_once() {
    for hang in [BEFORE_IT_IS_STORED, AFTER_IT_IS_STORED] {
        let server = Postgres::start();
        let store = open(&server);
        let run = RunId("a".to_owned());
        let step = Path::root().step("step");
        let now = Timestamp::now();
        let mut entry = Entry::of(Status::Succeeded);
        entry.follow_ups.push(FollowUp {
            run: run.clone(),
            step: step.clone(),
            kind: FollowUpKind::Judge,
            payload: "null".to_owned(),
        });
        let new_run = NewRun::new(run.clone(), "flow".to_owned(), now);
        store.admit(new_run, entry).await.unwrap();
        let request = FollowUpRequest {
            limit: 1,
            adopts: false,
            now,
        };
        let lease = store.lease_follow_ups(request).await.unwrap().remove(0);
        hang_first_commit(&server, "feedback", hang);

        let cutter = std::thread::spawn(move || {
            eventually(|| server.sql(CUT_CONNECTION) == "t");
            server
        });
        let score = Feedback::of_monitor(run.clone(), step, "good", Ok(1.0), now);
        let result = FollowUpResult {
            shadow: None,
            feedback: vec![score.clone()],
        };
        let outcome = store.finish_follow_up(&lease, result).await.unwrap();

        let _server = cutter.join().unwrap();
        assert_eq!(outcome, Finishing::Stored);
        assert_eq!(store.feedback(&run).await.unwrap(), [score]);
        assert_eq!(store.count_own_follow_ups().await.unwrap(), 0);
    }
}

#[test]
fn feedback_whose_answer_is_lost_is_stored_once() {
    for hang in [BEFORE_IT_IS_STORED, AFTER_IT_IS_STORED] {
        let server = Postgres::start();
        let project = stored_at(serving::project(), &server.url());
        project.cli("run flow --set text=hi").exits(0);
        hang_first_commit(&server, "feedback", hang);

        std::thread::scope(|scope| {
            let given = scope.spawn(|| project.json("feedback last a good=1"));
            eventually(|| server.sql(CUT_CONNECTION) == "t");
            assert_eq!(given.join().unwrap()["stored"], 1);
        });

        assert_eq!(server.sql("SELECT count(*) FROM stipule.feedback"), "1");
    }
}

#[tokio::test]
async fn rivals_that_store_and_finish_shadows_do_not_deadlock() {
    let server = Postgres::start();
    stipule_conformance::follow_ups::rivals_shadow_each_key_once(open(&server), open(&server))
        .await;

    assert_no_deadlock(&server);
}

/// Starts a rollout, and kills a run's process while its shadow waits for the model.
fn cut_a_shadow_short(project: &Project, text: &str) {
    publish_two_versions(project, "Be new.");
    project
        .cli("rollout start echo@1.0.1 --skip-eval --stages shadow,50")
        .exits(0);
    project.edit("workflows/flow.yaml", "skill: echo", "skill: echo@^1");
    project.model.answer(echo_except("Be new.", no_reply()));

    let driver = project.start_until(&format!("run flow --set text={text}"), "Be new.");
    eventually(|| project.json("runs show last")["status"] == "succeeded");
    drop(driver);
    project.model.answer(echo);
}

#[test]
fn a_copy_has_the_corrections_and_the_pending_shadows() {
    let server = Postgres::start();
    let project = serving::project();
    cut_a_shadow_short(&project, "hi");
    project.cli("feedback last a good=1").exits(0);
    let correct = "feedback last a good=0 --expect text=hello --note curt";
    project.cli(correct).exits(0);
    let on_sqlite = project.json("decisions");

    let project = stored_at(project, &server.url());
    project.cli("store copy").exits(0);

    assert_eq!(project.json("decisions"), on_sqlite);
    assert_eq!(on_sqlite[0]["feedback"][1]["note"], "curt");
    project.cli("run flow --set text=next").exits(0);
    assert_eq!(
        project.json("rollout status echo")["samples"]["candidate"],
        2
    );
    assert_eq!(server.sql("SELECT count(*) FROM stipule.follow_ups"), "0");
}

#[test]
fn a_pruned_runs_correction_note_and_pending_shadow_are_gone_from_the_tables_files() {
    let server = Postgres::start();
    let project = stored_at(serving::project(), &server.url());
    cut_a_shadow_short(&project, "dana@example.com");
    let correct = "feedback last a good=0 --expect text=erin@example.com --note finn@example.com";
    project.cli(correct).exits(0);
    assert_eq!(server.sql("SELECT count(*) FROM stipule.follow_ups"), "1");
    server.sql("ANALYZE");
    let secrets = ["dana@example.com", "erin@example.com", "finn@example.com"];
    for secret in secrets {
        assert!(server.tables_contain(secret), "{secret}");
    }

    assert_eq!(project.json("runs prune --older-than 0s")["runs"], 1);

    for secret in secrets {
        assert!(!server.tables_contain(secret), "{secret}");
    }
}
