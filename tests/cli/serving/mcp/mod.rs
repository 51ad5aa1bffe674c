//! Workflows as MCP tools. The tests with the official clients are in `third_party.rs`.

mod clients;
mod retries;
mod waits;

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};

use self::clients::{StdioClient, ask_over_http, http_request};
use super::{ApiServer, TOKEN, project, stream_events};
use crate::support::{Project, TEXT_SCHEMA, array, assert_lacks, pluck, says, string};

const SHOP_SETTINGS: &str = indoc! {"
    capabilities:
      pay:
        risk: write
        command: [sh, -c, 'echo paid >> ledger; echo {}']
      confirm:
        risk: read_only
        command:
          - sh
          - -c
          - touch confirming; while [ -e hold ]; do sleep 0.05; done; echo {}
    policy:
      - allow: pay
      - allow: confirm
    server:
      tokens:
        - {principal: shop, token_env: SHOP, may: [run]}
"};

const CHOICE: &str = indoc! {"
    input_schema:
      oneOf:
        - type: object
          required: [order]
          properties:
            order: {type: integer}
        - type: object
          required: [email]
          properties:
            email: {type: string}
    steps:
      a: {value: 1}
    output: ${{ input }}
"};

/// Creates the usual project of the server's tests, with the token `shop` and two more workflows.
///
/// - `refund` adds a line to the file `ledger`, and then lasts while the file `hold` exists.
/// - `choice` takes one of two kinds of object as its input.
pub(super) fn shop() -> Project {
    let refund = formatdoc! {"
        input_schema: {TEXT_SCHEMA}
        output_schema: {TEXT_SCHEMA}
        steps:
          pay:
            call: pay
          confirm:
            call: confirm
            needs: [pay]
        output: ${{{{ input }}}}
    "};

    let mut project = project();
    project.environment.push(("SHOP", "shop".to_owned()));
    project.configure(SHOP_SETTINGS);
    project.write("ledger", "");
    project.write_workflow("refund", &refund);
    project.write_workflow("choice", CHOICE);
    project
}

/// Keeps refunds running after they have paid.
fn hold_refunds(project: &Project) {
    project.write("hold", "");
}

fn release_refunds(project: &Project) {
    project.remove("hold");
}

fn list_tools(server: &ApiServer) -> Vec<Value> {
    let request = json!({"id": 1, "method": "tools/list", "params": {}});
    let result = ask_over_http(server, TOKEN, request);
    array(&result["tools"]).to_vec()
}

fn call_request(id: u64, tool: &str, arguments: Value) -> Value {
    json!({
        "id": id,
        "method": "tools/call",
        "params": {"name": tool, "arguments": arguments},
    })
}

fn call_tool(server: &ApiServer, tool: &str, arguments: Value) -> Value {
    ask_over_http(server, TOKEN, call_request(1, tool, arguments))
}

/// Calls the built-in tool that looks up a run.
fn get_run(server: &ApiServer, token: &str, id: &Value) -> Value {
    let request = call_request(1, "stipule_get_run", json!({"id": id}));
    ask_over_http(server, token, request)
}

#[test]
fn the_tools_are_the_workflows_and_none_of_them_approves() {
    let project = project();
    let counts_a_list = indoc! {"
        input_schema: {type: array}
        steps:
          n:
            value: ${{ input | length }}
        output: ${{ steps.n.output }}
    "};
    project.write_workflow("a list", counts_a_list);
    let server = ApiServer::new(&project, "");

    let tools = list_tools(&server);
    assert_eq!(
        pluck(&tools, "/name"),
        ["a_list", "flow", "gated", "stipule_get_run"]
    );
    let flow = &tools[1];
    assert_eq!(flow["inputSchema"]["required"], json!(["text"]));
    assert_eq!(flow["outputSchema"]["required"], json!(["text"]));

    let echoed = call_tool(&server, "flow", json!({"text": "hi"}));
    assert_eq!(echoed["structuredContent"], json!({"text": "hi"}));

    let counted = call_tool(&server, "a_list", json!({"input": [1, 2]}));
    assert_eq!(counted["content"][0]["text"], "2");

    let waiting = call_tool(&server, "gated", json!({"text": "hi"}));
    assert_eq!(waiting["structuredContent"]["status"], "waiting");

    let refused = call_tool(&server, "flow", json!({"text": 1}));
    assert_eq!(refused["isError"], true);
}

#[test]
fn a_failed_run_is_a_tool_error_that_names_the_run_and_the_step() {
    let project = project();
    project.model.answer(|_| says("no"));
    let server = ApiServer::new(&project, "");

    let failed = call_tool(&server, "flow", json!({"text": "hi"}));

    assert_eq!(failed["isError"], true);
    assert_eq!(failed.get("structuredContent"), None);

    let run = project.json("runs show");
    let expected = format!(
        "Run {} failed at step `a` (invalid_output): ",
        string(&run["id"])
    );
    let message = string(&failed["content"][0]["text"]);
    assert!(message.starts_with(&expected), "{message}");
}

#[test]
fn an_input_that_is_an_object_is_the_arguments_however_its_schema_says_so() {
    let returns_its_input = |input_schema: &str| {
        formatdoc! {"
            input_schema: {input_schema}
            steps:
              a: {{value: 1}}
            output: ${{{{ input }}}}
        "}
    };
    let project = project();
    project.write("schemas/Text.yaml", TEXT_SCHEMA);
    project.write_workflow("flow", &returns_its_input("{$ref: ../schemas/Text.yaml}"));
    project.write_workflow(
        "gated",
        &returns_its_input("{required: [text], properties: {text: {}}}"),
    );
    let server = ApiServer::new(&project, "");

    for tool in &list_tools(&server)[..2] {
        assert_eq!(tool["inputSchema"]["type"], "object");
        assert_eq!(tool["inputSchema"]["required"], json!(["text"]));

        let result = call_tool(&server, string(&tool["name"]), json!({"text": "hi"}));
        assert_eq!(result["structuredContent"], json!({"text": "hi"}));
    }
}

#[test]
fn a_union_is_listed_flat_and_still_validated() {
    let project = shop();
    let server = ApiServer::new(&project, "");

    let schema = &list_tools(&server)[0]["inputSchema"];
    assert_eq!(schema.get("oneOf"), None);
    assert_eq!(
        schema["properties"],
        json!({"order": {"type": "integer"}, "email": {"type": "string"}})
    );

    let one = call_tool(&server, "choice", json!({"order": 7}));
    assert_eq!(one["structuredContent"], json!({"order": 7}));

    let both = call_tool(
        &server,
        "choice",
        json!({"order": 7, "email": "a@example.com"}),
    );
    assert_eq!(both["isError"], true);

    let neither = call_tool(&server, "choice", json!({}));
    assert_eq!(neither["isError"], true);
}

#[test]
fn stipule_get_run_shows_each_caller_only_what_it_may_see() {
    let project = shop();
    let workflow = indoc! {"
        steps:
          a: {value: 1}
        output: mine
    "};
    project.write_workflow("stipule_get_run", workflow);
    let server = ApiServer::new(&project, "");

    // A workflow with the name of the built-in tool is offered under another name.
    let mut tools = list_tools(&server);
    let built_in = tools.pop().unwrap();
    let renamed = tools.pop().unwrap();
    assert_eq!(built_in["annotations"]["readOnlyHint"], true);
    let without_arguments =
        json!({"id": 1, "method": "tools/call", "params": {"name": renamed["name"]}});
    let result = ask_over_http(&server, TOKEN, without_arguments);
    assert_eq!(result["content"][0]["text"], "mine");

    // The operator may read that run, while the shop sees only its status.
    let operators_run = project.json("runs show")["id"].take();
    let seen_by_operator = get_run(&server, TOKEN, &operators_run);
    assert_eq!(
        seen_by_operator["structuredContent"]["steps"]["a"]["output"],
        1
    );

    let seen_by_shop = get_run(&server, "shop", &operators_run);
    assert_eq!(seen_by_shop["structuredContent"]["status"], "succeeded");
    assert_lacks(&seen_by_shop.to_string(), "mine");
    assert_lacks(&seen_by_shop.to_string(), "steps");

    // The shop sees the output of its own run.
    ask_over_http(
        &server,
        "shop",
        call_request(1, "flow", json!({"text": "hi"})),
    );
    let shops_run = project.json("runs show")["id"].take();
    let seen_by_shop = get_run(&server, "shop", &shops_run);
    assert_eq!(
        seen_by_shop["structuredContent"]["output"],
        json!({"text": "hi"})
    );

    // Only a whole ID names a run.
    let prefix = &string(&shops_run)[..19];
    for id in [
        json!("last"),
        json!(prefix),
        json!(""),
        json!("%"),
        json!(7),
    ] {
        assert_eq!(get_run(&server, TOKEN, &id)["isError"], true, "{id}");
    }
}

/// Asserts that a held refund reports progress twice. Then releases it, and asserts its result.
#[track_caller]
fn assert_progress_then_result(project: &Project, mut messages: impl Iterator<Item = Value>) {
    for count in [1.0, 2.0] {
        let progress = messages.next().unwrap();
        assert_eq!(progress["method"], "notifications/progress");
        assert_eq!(progress["params"]["progressToken"], "p");
        assert_eq!(progress["params"]["progress"], count);
    }

    release_refunds(project);
    let response = messages.find(|message| message["id"] == 1).unwrap();
    assert_eq!(
        response["result"]["structuredContent"],
        json!({"text": "hi"})
    );
}

#[test]
fn progress_is_reported_until_the_result_over_both_transports() {
    let project = shop();
    let mut request = call_request(1, "refund", json!({"text": "hi"}));
    request["params"]["_meta"] = json!({"progressToken": "p"});

    hold_refunds(&project);
    let mut client = StdioClient::start(&project);
    client.send(request.clone());
    assert_progress_then_result(&project, std::iter::repeat_with(|| client.receive()));

    hold_refunds(&project);
    let server = ApiServer::new(&project, "");
    let events = stream_events(http_request(&server, TOKEN, request));
    assert_progress_then_result(&project, events);
}
