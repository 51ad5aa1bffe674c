//! The server under third-party clients: a browser, the MCP SDKs, and a fuzzer for OpenAPI.

use std::path::Path;
use std::time::Duration;

use indoc::formatdoc;

use super::{ApiServer, TOKEN, mcp, project};
use crate::support::{BINARY, Project, echo, echo_except, run_to_end, says};

/// Serves a project, runs a script in `tests/` against it, and asserts that the script succeeds.
#[track_caller]
fn assert_script_passes(project: &Project, interpreter: &str, script: &str) {
    let server = ApiServer::new(project, "");
    let script = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("tests")
        .join(script);

    let mut command = project.program(interpreter);
    command.arg(script).args([&server.url, TOKEN, BINARY]);
    run_to_end(&mut command, "").exits(0);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_person_starts_watches_and_approves_a_run_in_chromium() {
    let project = project();
    // The delay lets the script see the step while it is running.
    project
        .model
        .answer(|request| echo(request).set_delay(Duration::from_secs(2)));

    assert_script_passes(&project, "python3", "browser.py");

    let scored = project.list("decisions --where feedback");
    assert_eq!(scored[0]["feedback"][0]["value"], 1.0);
}

#[test]
#[ignore = "needs Chromium and Playwright"]
fn a_person_uploads_and_downloads_a_file_in_chromium() {
    let project = crate::files_support::project();

    assert_script_passes(&project, "python3", "browser_files.py");

    assert_eq!(
        project.json("runs show")["input"]["document"]["name"],
        "note.txt"
    );
}

/// Creates the project that the MCP clients expect. Its model fails on the text `wrong`.
fn shop_for_clients() -> Project {
    let project = mcp::shop();
    project.model.answer(echo_except("wrong", says("no")));
    project
}

#[test]
#[ignore = "needs the Python MCP SDK"]
fn the_official_python_client_times_out_calls_again_and_pays_once() {
    assert_script_passes(&shop_for_clients(), "python3", "mcp_client.py");
}

#[test]
#[ignore = "needs Node, and `npm ci` in tests/mcp_clients"]
fn the_official_typescript_client_times_out_calls_again_and_pays_once() {
    assert_script_passes(&shop_for_clients(), "node", "mcp_clients/client.mjs");
}

#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_no_server_error_and_no_undocumented_response() {
    let project = project();
    project.cli("skills publish echo").exits(0);
    let server = ApiServer::new(&project, "");

    // The run has to end, or else its stream of events never would.
    let run = server.run("gated", "hi");
    server.approve(&run);
    let id = run.strip_prefix("/api/runs/").unwrap();
    let config = formatdoc! {"
        [[operations]]
        include-path-regex = '/(why|trace|plan)$'
        parameters = {{ id = '{id}' }}
    "};
    project.write("schemathesis.toml", config);

    let checks = [
        "not_a_server_error",
        "status_code_conformance",
        "content_type_conformance",
        "response_schema_conformance",
        "ignored_auth",
    ];
    let mut fuzzer = project.program("schemathesis");
    fuzzer
        .args(["run", &format!("{}/openapi.json", server.url)])
        .args(["--header", &format!("Authorization: Bearer {TOKEN}")])
        .args(["--checks", &checks.join(",")])
        .args(["--seed", "1"])
        .args(["--max-examples", "25"])
        .args(["--phases", "coverage,fuzzing"]);

    run_to_end(&mut fuzzer, "").exits(0);
}
