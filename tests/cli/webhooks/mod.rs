//! Tests of webhooks that start runs, and of the notices that runs and rollouts send.

pub(crate) mod notices;
mod receiving;
mod sdks;
mod settings;
pub(crate) mod signing;

use indoc::formatdoc;
use serde_json::Value;

use crate::support::{Project, string};

/// A made-up secret that every scheme can use. Projects have it in `HOOK` and in `OUT`.
pub(crate) const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3";
/// The secret that replaces [`SECRET`] in the tests of rotation.
const NEW_SECRET: &str = "whsec_bWFkZS11cCBrZXkgbnVtYmVyIHR3byEh";

/// Returns the settings of one trigger for each scheme, which has the scheme's name. Each starts
/// `flow` with the request's `body` and `headers`.
pub(crate) fn trigger_settings() -> String {
    let mut settings = "triggers:\n".to_owned();
    for scheme in ["standard", "github", "stripe", "slack", "token"] {
        let trigger = formatdoc! {"
            {scheme}:
                webhook: {{verify: {scheme}, secret: '${{{{ secrets.HOOK }}}}'}}
                when: not trigger.body.ignore
                workflow: flow
                with:
                  body: ${{{{ trigger.body }}}}
                  headers: ${{{{ trigger.headers }}}}
        "};
        settings += &format!("  {trigger}");
    }
    settings
}

/// Creates a project with this workflow, and with [`SECRET`] in its environment.
pub(crate) fn project_with_secrets(workflow: &str) -> Project {
    let mut project = Project::with_workflow(workflow);
    project.environment.push(("HOOK", SECRET.to_owned()));
    project.environment.push(("OUT", SECRET.to_owned()));
    project
}

/// Returns the input of each run, oldest first.
fn inputs(project: &Project) -> Vec<Value> {
    let mut inputs = Vec::new();
    for run in project.list("runs list").iter().rev() {
        let shown = project.json(&format!("runs show {}", string(&run["id"])));
        inputs.push(shown["input"].clone());
    }
    inputs
}

/// Asserts that no file of the SQLite store contains this text.
#[track_caller]
fn assert_not_stored(project: &Project, text: &str) {
    let script = format!("grep -rqaF -e '{text}' .stipule");
    project.shell(&script).exits(1);
}
