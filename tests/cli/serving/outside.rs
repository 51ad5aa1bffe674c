//! The server under other people's clients: a browser, the MCP SDKs, and a fuzzer of OpenAPI.

use super::{Served, TOKEN, project};
use crate::support::{Project, echo_except, finish, says};

fn python(project: &Project, script: &str, server: &Served) {
    let mut python = project.program("python3");
    python.arg(format!("{}/tests/{script}", env!("CARGO_MANIFEST_DIR")));
    finish(
        python.args([&server.url, TOKEN, env!("CARGO_BIN_EXE_stipule")]),
        "",
    )
    .exits(0);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_person_starts_watches_and_approves_a_run_in_chromium() {
    let project = project();
    project.model.answer(|request| {
        crate::support::echo(request).set_delay(std::time::Duration::from_secs(2))
    });
    python(&project, "browser.py", &Served::new(&project, ""));
    assert_eq!(
        project.json("decisions --where feedback")[0]["feedback"][0]["value"],
        1.0
    );
}

/// Its model gives no valid answer to the text `wrong`.
fn shop_for_clients() -> Project {
    let project = super::mcp::shop();
    project.model.answer(echo_except("wrong", says("no")));
    project
}

#[test]
#[ignore = "needs the Python MCP SDK"]
fn the_official_python_client_times_out_calls_again_and_pays_once() {
    let project = shop_for_clients();
    python(&project, "mcp_client.py", &Served::new(&project, ""));
}

#[test]
#[ignore = "needs Node, and `npm ci` in tests/mcp_clients"]
fn the_official_typescript_client_times_out_calls_again_and_pays_once() {
    let project = shop_for_clients();
    let server = Served::new(&project, "");

    let mut node = project.program("node");
    node.arg(format!(
        "{}/tests/mcp_clients/client.mjs",
        env!("CARGO_MANIFEST_DIR")
    ));
    finish(
        node.args([&server.url, TOKEN, env!("CARGO_BIN_EXE_stipule")]),
        "",
    )
    .exits(0);
}

#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_no_server_error_and_no_undescribed_answer() {
    let project = project();
    project.cli("skills publish echo").exits(0);
    let server = Served::new(&project, "");
    // A waiting run's events would never end.
    let run = server.run("gated", "hi");
    server
        .post(&format!("{run}/approve?wait=true"), serde_json::json!({}))
        .is(200);
    let id = run.rsplit('/').next().unwrap();
    project.write(
        "schemathesis.toml",
        format!("[[operations]]\ninclude-path-regex = '/(why|trace|plan)$'\nparameters = {{ id = '{id}' }}"),
    );
    let checks = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth";
    let mut fuzzer = project.program("schemathesis");
    fuzzer.args([
        "run",
        &format!("{}/openapi.json", server.url),
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
    ]);
    fuzzer.args([
        "--checks",
        checks,
        "--seed",
        "1",
        "--max-examples",
        "25",
        "--phases",
        "coverage,fuzzing",
    ]);
    finish(&mut fuzzer, "").exits(0);
}
