//! Listing runs.

use std::time::Duration;

use stipule_contracts::SkillId;
use stipule_engine::store::{ANY_SKILL, NewRun, Query, RunScope};
use stipule_engine::{Status, Store, Timestamp};

use crate::fixtures::{admit, entry, ids, new_run, new_shadow, pins, run_id};

/// Asserts what the default query finds after an edit.
async fn assert_finds(store: &impl Store, edit: impl FnOnce(&mut Query), expected: &[&str]) {
    let mut query = Query::default();
    edit(&mut query);
    assert_eq!(ids(store, query.clone()).await, expected, "{query:?}");
}

/// Each condition of a query narrows the list, which starts with the newest run.
pub async fn runs_come_in_pages_newest_first<S: Store>(store: S, _: S) {
    for (id, status) in [
        ("ab", Status::Waiting),
        ("ac", Status::Failed),
        ("b", Status::Running),
    ] {
        let run = NewRun {
            workflow: format!("of {id}"),
            ..new_run(id)
        };
        admit(&store, run, entry("first", status)).await;
    }
    admit(&store, new_shadow("s", "ab"), entry("", Status::Succeeded)).await;

    let first_page = Query {
        limit: 2,
        ..Query::default()
    };
    assert_eq!(ids(&store, first_page.clone()).await, ["b", "ac"]);
    let last_shown = store.runs(first_page).await.unwrap()[1].number;
    assert_finds(&store, |query| query.before = Some(last_shown), &["ab"]).await;

    let prefix = Some("a".to_owned());
    assert_finds(&store, |query| query.id_prefix = prefix, &["ac", "ab"]).await;

    let newest_of_all = Query {
        scope: RunScope::All,
        limit: 1,
        ..Query::default()
    };
    assert_eq!(ids(&store, newest_of_all).await, ["s"]);
    let shadows = RunScope::ShadowsOf(run_id("ab"));
    assert_finds(&store, |query| query.scope = shadows, &["s"]).await;

    for (status, id) in [
        (Status::Waiting, "ab"),
        (Status::Failed, "ac"),
        (Status::Running, "b"),
    ] {
        assert_finds(&store, |query| query.status = Some(status), &[id]).await;
    }

    let workflow = Some("of ac".to_owned());
    assert_finds(&store, |query| query.workflow = workflow, &["ac"]).await;
    let odd_workflow = Some("'\0".to_owned());
    assert_finds(&store, |query| query.workflow = odd_workflow, &[]).await;

    let soon = Some(Timestamp::now().after(Duration::from_secs(60)));
    assert_finds(&store, |query| query.active_since = soon, &["b"]).await;
}

/// The indexes come from what a run is admitted with, and never from the text of its entries.
pub async fn runs_are_found_by_skill_and_by_parent<S: Store>(first: S, second: S) {
    let echo = SkillId::plain("echo");
    let judge = SkillId::plain("judge");
    let with_echo = pins(&["shared"], std::slice::from_ref(&echo));
    let with_both = pins(&["shared"], &[echo.clone(), judge.clone()]);
    for (id, parent, pins) in [
        ("a", None, &with_echo),
        ("b", Some(run_id("a")), &with_both),
        ("c", Some(run_id("b")), &with_echo),
        ("d", None, &pins(&["shared"], &[])),
    ] {
        let run = NewRun {
            parent,
            pins: pins.clone(),
            ..new_run(id)
        };
        let misleading = entry(r#"["echo", "judge", {"parent":"a"}]"#, Status::Succeeded);
        admit(&first, run, misleading).await;
    }

    let unknown = SkillId::plain("ech");
    assert_finds(&second, |query| query.skill = Some(echo), &["c", "b", "a"]).await;
    assert_finds(&second, |query| query.skill = Some(judge), &["b"]).await;
    assert_finds(&second, |query| query.skill = Some(unknown), &[]).await;
    assert_finds(&second, |query| query.parent = Some(run_id("a")), &["b"]).await;
    assert_finds(&second, |query| query.parent = Some(run_id("c")), &[]).await;

    let loads_any_skill = NewRun {
        pins: pins(&["shared"], &[SkillId::plain(ANY_SKILL)]),
        ..new_run("e")
    };
    admit(&first, loads_any_skill, entry("[]", Status::Succeeded)).await;
    let judge = SkillId::plain("judge");
    assert_finds(&second, |query| query.skill = Some(judge), &["e", "b"]).await;
}
