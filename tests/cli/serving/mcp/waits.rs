//! Calls whose runs sleep, wait for an event or are queued, with no server to wake them.

use indoc::indoc;
use serde_json::json;

use super::call_request;
use super::clients::StdioClient;
use crate::support::{Project, array, assert_contains, string};

#[test]
fn a_call_sits_out_a_short_sleep() {
    let project = Project::with_workflow("{steps: {pause: {sleep: 1s}}, output: {done: true}}");
    let result = StdioClient::start(&project).ask(call_request(1, "flow", json!({})));
    assert_eq!(result["structuredContent"], json!({"done": true}));
}

#[test]
fn a_repeated_call_starts_its_queued_run_once_the_turn_has_come() {
    let project = Project::with_workflow(indoc! {"
        concurrency: {limit: 1}
        output_schema: {type: object}
        steps:
          reply:
            wait: {event: replied, key: '${{ input.text }}'}
            timeout: 1h
        output: {text: '${{ input.text }}'}
    "});
    let mut client = StdioClient::start(&project);
    let tools = client.ask(json!({"id": 1, "method": "tools/list", "params": {}}));
    let schema = &array(&tools["tools"])[0]["outputSchema"];
    assert_contains(&schema.to_string(), r#"["waiting","queued"]"#);

    let mut call = |id, text: &str| {
        let result = client.ask(call_request(id, "flow", json!({"text": text})));
        result["structuredContent"].clone()
    };
    let first = call(2, "a");
    assert_eq!(first["waiting"][0]["kind"], "event");
    assert_contains(string(&first["message"]), "waits for an event");
    let second = call(3, "b");
    assert_eq!(second["status"], "queued");
    assert_eq!(call(4, "b"), second);

    project.cli("events send replied --key b").exits(0);
    project.cli("events send replied --key a").exits(0);
    assert_eq!(call(5, "b"), json!({"text": "b"}));
    assert_eq!(project.list("runs list").len(), 2);
}
