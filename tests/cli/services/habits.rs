//! What people write because other tools take it.

mod numbers;
mod schemas;
mod text;

use serde_json::json;

use crate::support::Project;

/// Returns a project whose workflow gives back its input, as this schema admits it.
fn mirror(schema: &str) -> Project {
    Project::with(&format!(
        "input_schema: {schema}\nsteps: {{a: {{value: '${{{{ input }}}}'}}}}\noutput: ${{{{ steps.a.output }}}}"
    ))
}

/// Asserts that `check` fails and says these words.
#[track_caller]
fn assert_refused(project: &Project, words: &str) {
    let report = project.cli("check --json").json();
    assert_eq!(
        report["ok"],
        json!(false),
        "expected `{words}` in {report:#}"
    );

    let findings = report["diagnostics"].as_array().unwrap();
    let says = |key: &str| {
        findings.iter().any(|finding| {
            finding[key]
                .as_str()
                .is_some_and(|text| text.contains(words))
        })
    };
    assert!(
        says("message") || says("help"),
        "expected `{words}` in {report:#}"
    );
}
