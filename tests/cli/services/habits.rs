//! What people write out of habit, because other tools accept it.

mod numbers;
mod schemas;
mod text;

use indoc::formatdoc;

use super::indent;
use crate::support::{Project, array};

/// Creates a project whose workflow has this input schema, and returns its input.
fn mirror(schema: &str) -> Project {
    let schema = indent(schema, 2);
    Project::with_workflow(&formatdoc! {"
        input_schema:
        {schema}
        steps:
          a:
            value: ${{{{ input }}}}
        output: ${{{{ steps.a.output }}}}
    "})
}

/// Asserts that `check` fails, and that the message or the help of a diagnostic contains `text`.
#[track_caller]
fn assert_refused(project: &Project, text: &str) {
    let report = project.cli("check --json").json();
    assert_eq!(report["ok"], false, "expected `{text}` in {report:#}");

    let is_reported = array(&report["diagnostics"]).iter().any(|diagnostic| {
        let message = diagnostic["message"].as_str().unwrap_or_default();
        let help = diagnostic["help"].as_str().unwrap_or_default();
        message.contains(text) || help.contains(text)
    });
    assert!(is_reported, "expected `{text}` in {report:#}");
}
