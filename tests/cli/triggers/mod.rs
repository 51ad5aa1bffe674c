//! Tests of triggers, and the helpers that they share.

mod check;
mod commands;
pub(crate) mod crashes;
pub(crate) mod deliveries;
mod folders;
mod schedules;

use reqwest::Method;
use reqwest::blocking::RequestBuilder;
use serde_json::Value;

use crate::serving::{ApiServer, send};
use crate::support::{Project, string};

const SECRET: &str = "a-made-up-token-for-the-hook";
/// The source of a trigger that [`deliver`] can post to.
const WEBHOOK: &str = "webhook: {verify: token, secret: '${{ secrets.HOOK }}'}";

/// A workflow that takes a text, and calls no model.
pub(crate) const TAKE_TEXT: &str = "\
input_schema: {type: object, required: [text], properties: {text: {type: string}}}
steps:
  a: {value: '${{ input.text }}'}
output: ${{ steps.a.output }}
";

/// Creates a project with this workflow as `flow`, and with the secret of [`WEBHOOK`].
pub(crate) fn project(workflow: &str) -> Project {
    let mut project = Project::with_workflow(workflow);
    project.environment.push(("HOOK", SECRET.to_owned()));
    project
}

/// Ends `stipule.yaml` with these triggers, in place of any earlier ones. `WEBHOOK` in them stands
/// for [`WEBHOOK`].
fn set_triggers(project: &Project, triggers: &str) {
    let config = project.read("stipule.yaml");
    let mut config = config.split("\ntriggers:").next().unwrap().to_owned();
    config += "\ntriggers:\n";
    for line in triggers.lines() {
        config += &format!("  {}\n", line.replace("WEBHOOK", WEBHOOK));
    }

    // A server must not see half of the file.
    project.write("new-config", config);
    let root = project.root();
    std::fs::rename(root.join("new-config"), root.join("stipule.yaml")).unwrap();
}

fn delivery(server: &ApiServer, name: &str, id: &str, body: &Value) -> RequestBuilder {
    server
        .request(Method::POST, &format!("/hooks/{name}"))
        .bearer_auth(SECRET)
        .header("idempotency-key", id)
        .header("content-type", "application/json")
        .body(body.to_string())
}

/// Posts to a webhook, asserts that it is accepted, and returns the receipt.
#[track_caller]
fn deliver(server: &ApiServer, name: &str, id: &str, body: Value) -> Value {
    let response = send(delivery(server, name, id, &body));
    assert!(response.status < 300, "{}", response.text);
    serde_json::from_str(&response.text).unwrap()
}

/// Returns a trigger's firings, oldest first.
fn firings(project: &Project, name: &str) -> Vec<Value> {
    let mut firings = project.list(&format!("triggers history {name} --limit 1000"));
    firings.reverse();
    firings
}

/// Returns a trigger's firings that are in this state, oldest first.
fn firings_in(project: &Project, name: &str, state: &str) -> Vec<Value> {
    let mut firings = firings(project, name);
    firings.retain(|firing| firing["state"] == state);
    firings
}

fn run_of(project: &Project, firing: &Value) -> Value {
    project.json(&format!("runs show {}", string(&firing["run"])))
}
