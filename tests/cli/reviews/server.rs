//! Reviews over HTTP and in the web UI.

use indoc::indoc;
use serde_json::{Value, json};

use super::{proposed, waiting_project};
use crate::serving::{ApiServer, TOKEN, run_path};
use crate::support::{Project, array, run_to_end, string};

const TOKEN_SETTINGS: &str = indoc! {"
    server:
      tokens:
        - {principal: alice, token_env: ALICE, may: [approve]}
        - {principal: bob, token_env: BOB, may: [approve]}
"};

/// Serves a project to two people who may only approve. The token of each is their name.
fn serve(project: &Project) -> ApiServer {
    project.configure(TOKEN_SETTINGS);
    let mut command = project.command("serve --port 0");
    command
        .env("ALICE", "alice")
        .env("BOB", "bob")
        .env("STIPULE_TOKEN", TOKEN);
    ApiServer::start(&mut command)
}

fn file_path(run: &Value, name: &str) -> String {
    let digest = string(&run["input"][name]["$file"]);
    format!("{}/files/{digest}", run_path(run))
}

#[test]
fn the_inbox_shows_a_review_and_approve_takes_its_correction() {
    let project = waiting_project();
    let server = serve(&project);
    let approve = format!("{}/approve?wait=true", run_path(&project.json("runs show")));

    let inbox = server.get_as("alice", "/api/inbox").expect_status(200);
    assert_eq!(inbox[0]["show"]["document"]["name"], "invoice.txt");
    assert_eq!(inbox[0]["edit"]["value"], proposed());
    assert_eq!(inbox[0]["edit"]["schema"]["required"][0], "vendor");

    let post = |value: Value| server.post_as("alice", &approve, json!({"value": value}));
    post(json!({"vendor": "A", "total": "12"})).refuses(422, "/total");
    post(json!({"vendor": "A", "total": 1, "totl": 2})).refuses(422, "`totl`");
    post(json!({"vendor": "A", "total": 1, "scan": "invoice.txt"})).refuses(422, "holds");
    post(Value::Null).refuses(422, "does not match");
    let corrected = json!({"vendor": "Acme", "total": 12});
    post(corrected.clone()).expect_status(200);

    let output = &project.json("runs show")["steps"]["review"]["output"];
    assert_eq!(
        *output,
        json!({"by": "alice", "note": null, "value": corrected})
    );
}

#[test]
fn a_rejection_takes_no_value() {
    let project = waiting_project();
    let server = serve(&project);
    let run = run_path(&project.json("runs show"));

    let response = server.post(&format!("{run}/reject"), json!({"value": proposed()}));

    response.refuses(422, "value");
    assert_eq!(server.list("/api/inbox").len(), 1);
}

#[test]
fn an_approver_opens_only_what_is_shown_to_them_and_only_while_it_waits() {
    let project = waiting_project();
    project.edit(
        "workflows/flow.yaml",
        "    show:",
        "    approvers: [alice]\n    show:",
    );
    let server = serve(&project);
    let run = project.json("runs show");
    let path = run_path(&run);
    let shown = file_path(&run, "document");

    assert_eq!(
        server.get_as("alice", &shown).expect_status(200),
        "total 12"
    );
    server.get_as("bob", &shown).expect_status(403);
    for hidden in [
        file_path(&run, "contract"),
        format!("{path}/files"),
        format!("{path}/why"),
        path.clone(),
    ] {
        server.get_as("alice", &hidden).expect_status(403);
    }

    server
        .post_as("alice", &format!("{path}/approve?wait=true"), json!({}))
        .expect_status(200);
    server.get_as("alice", &shown).expect_status(403);
}

#[test]
fn events_and_timers_are_not_in_the_inbox() {
    let project = waiting_project();
    let steps = "reply: {wait: {event: replied, key: k}, timeout: 1h}, pause: {sleep: 2h}";
    project.write_workflow("idle", &format!("steps: {{{steps}}}"));
    project.write_workflow(
        "mixed",
        &format!("steps: {{{steps}, ok: {{approval: Go}}}}"),
    );
    let idle = project.cli("run idle --json").exits(3).json();
    let mixed = project.cli("run mixed --json").exits(3).json();
    let server = serve(&project);

    assert_eq!(server.list("/api/inbox").len(), 2);
    let of_run = format!("/api/inbox?run={}", string(&mixed["id"]));
    let items = server.get_as("alice", &of_run).expect_status(200);
    assert_eq!(array(&items).len(), 1);
    assert_eq!(items[0]["step"], "ok");

    let approve = format!("{}/approve", run_path(&idle));
    server
        .post(&approve, json!({}))
        .refuses(409, "waits for approval");
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_person_follows_a_link_and_corrects_a_value_in_chromium() {
    let project = waiting_project();
    project.write_workflow(
        "idle",
        indoc! {"
            concurrency: {key: all}
            steps:
              reply: {wait: {event: replied, key: T-1}, timeout: 1h}
              pause: {sleep: 2h}
        "},
    );
    let review = project.json("runs show");
    let waiting = project.cli("run idle --json").exits(3).json();
    let queued = project.cli("run idle --json").exits(3).json();
    let server = serve(&project);

    let mut browser = project.program("python3");
    browser
        .arg(concat!(
            env!("CARGO_MANIFEST_DIR"),
            "/tests/browser_reviews.py"
        ))
        .args([&server.url, TOKEN])
        .args([&review, &waiting, &queued].map(|run| string(&run["id"])));
    run_to_end(&mut browser, "").exits(0);

    let mut expected = proposed();
    expected["total"] = json!(12);
    assert_eq!(
        server.get(&run_path(&review)).expect_status(200)["output"],
        expected
    );
}
