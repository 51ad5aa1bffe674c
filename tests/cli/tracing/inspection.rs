//! The commands that look into a run or a project without a collector: `runs trace` and `doctor`.

use indoc::{formatdoc, indoc};
use serde_json::json;
use wiremock::ResponseTemplate;

use crate::support::{
    CONSTANT, Project, array, assert_contains, echo, echo_except, no_reply, pluck, string,
};

#[test]
fn the_waterfall_shows_what_was_running_when_a_driver_died() {
    let project = Project::with_workflow(indoc! {"
        steps:
          each:
            skill: echo
            for_each: ${{ range(12) }}
            concurrency: 1
            with:
              text: n${{ item }}.
    "});
    project.model.answer(echo_except("n3.", no_reply()));

    let driver = project.start_until("run flow", "n3.");
    drop(driver);
    project
        .cli("runs trace")
        .exits(0)
        .prints("each[3]")
        .prints("interrupted");

    project.model.answer(echo);
    project.cli("runs resume last").exits(0);
    project
        .cli("runs trace")
        .exits(0)
        .prints("and 4 more (--all)")
        .prints("1200 tokens in");

    let trace = project.json("runs trace");
    let mut turns = array(&trace["spans"]).to_vec();
    turns.retain(|span| span["step"] == "each[3]" && span["kind"] == "turn");
    assert_eq!(pluck(&turns, "/status"), ["interrupted", "succeeded"]);
}

#[test]
fn doctor_says_what_is_wrong_and_how_to_fix_it() {
    let project = Project::with_workflow(CONSTANT);
    let model_list = json!({"data": [{"id": "stub"}]});
    project
        .model
        .answer(move |_| ResponseTemplate::new(200).set_body_json(&model_list));
    project.cli("run flow").exits(0);
    project
        .cli("doctor")
        .exits(0)
        .prints("has `stub`")
        .prints("it is intact");

    let model_url = project.model.url();
    project.configure(&formatdoc! {"
          typo:
            provider: openai_compatible
            model: stab
            base_url: {model_url}
          keyless:
            provider: openai
            model: m
            api_key_env: ABSENT_KEY
        capabilities:
          tool:
            risk: read_only
            command: [./absent]
          web:
            risk: read_only
            http:
              url: ${{{{ secrets.ABSENT_URL }}}}
        mcp_servers:
          broken:
            command: [sh, -c, 'echo no module >&2']
    "});
    let garbage = "not a database, although it is long enough to have a header";
    project.write(".stipule/store.db", garbage);

    let report = project.cli("doctor --json").exits(1).json();

    let assert_fix = |name: &str, fix: &str| {
        let checks = array(&report["checks"]);
        let check = checks.iter().find(|check| check["name"] == name).unwrap();
        assert_eq!(check["ok"], false, "{check}");
        assert_contains(string(&check["fix"]), fix);
    };
    assert_fix(".stipule", "restore it from a backup");
    assert_fix("typo", "did you mean `stub`");
    assert_fix("keyless", "export ABSENT_KEY");
    assert_fix("tool", "install it");
    assert_fix("web", "export ABSENT_URL");
    assert_fix("broken", "under `mcp_servers`");
}
