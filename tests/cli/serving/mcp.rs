//! Workflows as MCP tools. `outside.rs` tries the official client.

use serde_json::{Value, json};

use super::{Served, TOKEN, project, send};
use crate::support::says;

fn ask(server: &Served, method: &str, params: Value) -> Value {
    let request = server.posting(TOKEN, "/mcp", json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}));
    send(request.header("accept", "application/json, text/event-stream")).is(200)["result"].take()
}

#[test]
fn the_tools_are_the_workflows_and_none_of_them_approves() {
    let project = project();
    project.write(
        "workflows/a list.yaml",
        "input_schema: {type: array}\nsteps: {n: {value: '${{ input | length }}'}}\noutput: ${{ steps.n.output }}",
    );
    let server = Served::new(&project, "");
    let tools = ask(&server, "tools/list", json!({}))["tools"].take();
    assert_eq!(
        tools.as_array().unwrap().iter().map(|tool| &tool["name"]).collect::<Vec<_>>(),
        ["a_list", "flow", "gated"]
    );
    assert_eq!([&tools[1]["inputSchema"]["required"], &tools[1]["outputSchema"]["required"]], [&json!(["text"]); 2]);
    let call = |name: &str, arguments| ask(&server, "tools/call", json!({"name": name, "arguments": arguments}));
    assert_eq!(call("flow", json!({"text": "hi"}))["structuredContent"], json!({"text": "hi"}));
    assert_eq!(call("a_list", json!({"input": [1, 2]}))["content"][0]["text"], "2");
    assert_eq!(call("gated", json!({"text": "hi"}))["structuredContent"]["status"], "waiting");
    assert_eq!(call("flow", json!({"text": 1}))["isError"], true);
    project.model.answer(|_| says("no"));
    let failed = call("flow", json!({"text": "hi"}));
    assert_eq!(
        (&failed["isError"], &failed["structuredContent"]["error"]["kind"]),
        (&json!(true), &json!("invalid_output"))
    );
}

#[test]
fn an_object_is_the_arguments_however_its_schema_says_so() {
    let project = project();
    project.write("schemas/Text.yaml", crate::support::TEXT_SCHEMA);
    for (name, schema) in
        [("flow", "{$ref: ../schemas/Text.yaml}"), ("gated", "{required: [text], properties: {text: {}}}")]
    {
        project.write(
            &format!("workflows/{name}.yaml"),
            format!("input_schema: {schema}\nsteps: {{a: {{value: 1}}}}\noutput: ${{{{ input }}}}"),
        );
    }
    let server = Served::new(&project, "");
    for tool in ask(&server, "tools/list", json!({}))["tools"].as_array().unwrap() {
        assert_eq!(
            (&tool["inputSchema"]["type"], &tool["inputSchema"]["required"]),
            (&json!("object"), &json!(["text"]))
        );
        let called = ask(&server, "tools/call", json!({"name": tool["name"], "arguments": {"text": "hi"}}));
        assert_eq!(called["structuredContent"], json!({"text": "hi"}));
    }
}
