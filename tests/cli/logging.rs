//! Tests of the diagnostic logging that `RUST_LOG` turns on.

use indoc::{formatdoc, indoc};

use crate::support::{
    Outcome, Project, RETURN_HI, ScriptedServer, assert_contains, assert_lacks, string,
};

fn run_with_log(project: &Project, directives: &str) -> Outcome {
    let variables = [("RUST_LOG", directives)];
    project.cli_with_env("run flow --json", &variables).exits(0)
}

#[test]
fn logging_is_off_by_default() {
    let project = Project::with_workflow(RETURN_HI);

    project.cli("run flow").exits(0).omits("DEBUG");
}

#[test]
fn the_log_goes_to_standard_error_and_names_the_run() {
    let project = Project::with_workflow(RETURN_HI);

    let outcome = run_with_log(&project, "debug");

    let run = outcome.json();
    assert_contains(&outcome.stderr, "DEBUG stipule_service");
    assert_contains(&outcome.stderr, &format!("run={}", string(&run["id"])));
}

#[test]
fn a_target_selects_one_crate() {
    let project = Project::with_workflow(RETURN_HI);

    let outcome = run_with_log(&project, "stipule_support=debug");

    assert_contains(&outcome.stderr, "HTTP request answered");
    assert_lacks(&outcome.stderr, "stipule_service");
}

#[test]
fn a_filter_that_cannot_be_read_is_reported_and_stops_nothing() {
    let project = Project::with_workflow(RETURN_HI);

    run_with_log(&project, "stipule=loud").prints("`RUST_LOG` is ignored");
}

#[test]
fn the_log_holds_no_secrets_no_data_and_nothing_from_libraries() {
    let service = ScriptedServer::echoing_urls();
    let project = Project::with_workflow(indoc! {"
        steps:
          find:
            call: lookup
            with: {name: private-name}
          say:
            skill: echo
            with:
              text: ${{ steps.find.output.text }}
    "});
    project.configure(&formatdoc! {"
        capabilities:
          lookup:
            risk: read_only
            http:
              url: {url}/people/${{{{ args.name }}}}?key=${{{{ secrets.LOOKUP_KEY }}}}
        policy:
          - allow: lookup
    ", url = service.url()});

    let variables = [("RUST_LOG", "trace"), ("LOOKUP_KEY", "private-key-0123")];
    let outcome = project.cli_with_env("run flow --json", &variables).exits(0);

    assert_contains(service.received()[0].url.as_str(), "private-key-0123");
    assert_eq!(project.model.count("private-name"), 1);
    assert_contains(&outcome.stderr, "HTTP request answered");
    for unwanted in ["private-", "Echo the text", "hyper", "reqwest"] {
        assert_lacks(&outcome.stderr, unwanted);
    }
}
