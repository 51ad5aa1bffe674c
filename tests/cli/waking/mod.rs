//! Tests of what wakes a run: an event, a deadline, or its turn in a queue.
//!
//! The scenarios that must hold on every store take a project, and the tests of a cluster run them
//! too.

pub(crate) mod events;
pub(crate) mod queues;
pub(crate) mod races;
mod timers;

use indoc::indoc;
use serde_json::Value;

use crate::support::{Outcome, Project, string};

/// A workflow that waits for the event `replied` with the input's text as its key.
pub(crate) const AWAIT_REPLY: &str = indoc! {"
    steps:
      reply:
        wait:
          event: replied
          key: ${{ input.text }}
          schema: {type: object, required: [answer], properties: {answer: {type: string}}}
        timeout: 1h
    output: ${{ steps.reply.output.answer }}
"};

/// Creates a project with the skill `echo`, whose workflows the test writes.
fn project() -> Project {
    Project::with_workflow(AWAIT_REPLY)
}

/// Runs `flow` on a text, asserts that the run stops with `status`, and returns the run's id.
#[track_caller]
pub(crate) fn run_until(project: &Project, text: &str, status: &str) -> String {
    let command = format!("run flow --set text={text} --json");
    let run = project.cli(&command).exits(3).json();
    assert_eq!(run["status"], status, "{run}");
    string(&run["id"]).to_owned()
}

/// Returns a run as `runs show` prints it.
#[track_caller]
pub(crate) fn show(project: &Project, run: &str) -> Value {
    project.json(&format!("runs show {run}"))
}

/// Sends the event `replied` with an answer that has no spaces.
pub(crate) fn reply(project: &Project, key: &str, answer: &str, options: &str) -> Outcome {
    let data = format!(r#"{{"answer":"{answer}"}}"#);
    project.cli(&format!(
        "events send replied --key {key} --data {data} {options}"
    ))
}
