//! Workflows as MCP tools. `outside.rs` tries the official clients.

mod clients;
mod repeats;

use serde_json::{Value, json};

use self::clients::{Stdio, posting};
use super::{Served, TOKEN, project, send};
use crate::support::{Project, TEXT_SCHEMA, eventually, says};

const REFUND: &str = "steps:
  pay: {call: pay}
  confirm: {call: confirm, needs: [pay]}
output: ${{ input }}";

/// Adds `refund`, which adds a line to the file `ledger` and then lasts while there is a file
/// `hold`, and `choice`, whose input is one of two objects.
pub(super) fn shop() -> Project {
    let mut project = project();
    project.environment.push(("SHOP", "shop".to_owned()));
    project.configure(
        "capabilities:
  pay: {risk: write, command: [sh, -c, 'echo paid >> ledger; echo {}']}
  confirm: {risk: read_only, command: [sh, -c, 'touch confirming; while [ -e hold ]; do sleep 0.05; done; echo {}']}
policy: [{allow: pay}, {allow: confirm}]
server: {tokens: [{principal: shop, token_env: SHOP, may: [run]}]}",
    );
    project.write("ledger", "");
    project.write(
        "workflows/refund.yaml",
        format!("input_schema: {TEXT_SCHEMA}\noutput_schema: {TEXT_SCHEMA}\n{REFUND}"),
    );
    project.write(
        "workflows/choice.yaml",
        "input_schema:
  oneOf:
    - {type: object, required: [order], properties: {order: {type: integer}}}
    - {type: object, required: [email], properties: {email: {type: string}}}
steps: {a: {value: 1}}
output: ${{ input }}",
    );
    project
}

fn ask(server: &Served, method: &str, params: Value) -> Value {
    ask_as(server, TOKEN, method, params)
}

fn ask_as(server: &Served, token: &str, method: &str, params: Value) -> Value {
    send(posting(
        server,
        token,
        json!({"id": 1, "method": method, "params": params}),
    ))
    .is(200)["result"]
        .take()
}

fn hold(project: &Project) {
    project.write("hold", "");
}

fn release(project: &Project) {
    std::fs::remove_file(project.root().join("hold")).unwrap();
}

/// Returns once a refund has paid, and is being held.
fn await_payment(project: &Project) {
    eventually(|| std::fs::remove_file(project.root().join("confirming")).is_ok());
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
        tools
            .as_array()
            .unwrap()
            .iter()
            .map(|tool| &tool["name"])
            .collect::<Vec<_>>(),
        ["a_list", "flow", "gated", "stipule_get_run"]
    );
    assert_eq!(
        [
            &tools[1]["inputSchema"]["required"],
            &tools[1]["outputSchema"]["required"]
        ],
        [&json!(["text"]); 2]
    );
    let call = |name: &str, arguments| {
        ask(
            &server,
            "tools/call",
            json!({"name": name, "arguments": arguments}),
        )
    };
    assert_eq!(
        call("flow", json!({"text": "hi"}))["structuredContent"],
        json!({"text": "hi"})
    );
    assert_eq!(
        call("a_list", json!({"input": [1, 2]}))["content"][0]["text"],
        "2"
    );
    assert_eq!(
        call("gated", json!({"text": "hi"}))["structuredContent"]["status"],
        "waiting"
    );
    assert_eq!(call("flow", json!({"text": 1}))["isError"], true);
    project.model.answer(|_| says("no"));
    let failed = call("flow", json!({"text": "hi"}));
    assert_eq!(failed["isError"], true);
    assert_eq!(failed.get("structuredContent"), None);
    let id = project.json("runs show")["id"].take();
    let expected = format!(
        "Run {} failed at step `a` (invalid_output): ",
        id.as_str().unwrap()
    );
    assert!(
        failed["content"][0]["text"]
            .as_str()
            .unwrap()
            .starts_with(&expected),
        "{failed}"
    );
}

#[test]
fn an_object_is_the_arguments_however_its_schema_says_so() {
    let project = project();
    project.write("schemas/Text.yaml", crate::support::TEXT_SCHEMA);
    for (name, schema) in [
        ("flow", "{$ref: ../schemas/Text.yaml}"),
        ("gated", "{required: [text], properties: {text: {}}}"),
    ] {
        project.write(
            &format!("workflows/{name}.yaml"),
            format!("input_schema: {schema}\nsteps: {{a: {{value: 1}}}}\noutput: ${{{{ input }}}}"),
        );
    }
    let server = Served::new(&project, "");
    for tool in ask(&server, "tools/list", json!({}))["tools"]
        .as_array()
        .unwrap()
        .iter()
        .take(2)
    {
        assert_eq!(
            (
                &tool["inputSchema"]["type"],
                &tool["inputSchema"]["required"]
            ),
            (&json!("object"), &json!(["text"]))
        );
        let called = ask(
            &server,
            "tools/call",
            json!({"name": tool["name"], "arguments": {"text": "hi"}}),
        );
        assert_eq!(called["structuredContent"], json!({"text": "hi"}));
    }
}

#[test]
fn a_union_is_listed_flat_and_still_validated() {
    let project = shop();
    let server = Served::new(&project, "");

    let listed = ask(&server, "tools/list", json!({}))["tools"][0]["inputSchema"].take();
    assert_eq!(listed.get("oneOf"), None);
    assert_eq!(
        listed["properties"],
        json!({"order": {"type": "integer"}, "email": {"type": "string"}})
    );

    let call = |arguments| {
        ask(
            &server,
            "tools/call",
            json!({"name": "choice", "arguments": arguments}),
        )
    };
    assert_eq!(
        call(json!({"order": 7}))["structuredContent"],
        json!({"order": 7})
    );
    assert_eq!(
        call(json!({"order": 7, "email": "a@example.com"}))["isError"],
        true
    );
    assert_eq!(call(json!({}))["isError"], true);
}

#[test]
fn the_lookup_shows_each_caller_only_what_it_may_see() {
    let project = shop();
    project.write(
        "workflows/stipule_get_run.yaml",
        "steps: {a: {value: 1}}\noutput: mine",
    );
    let server = Served::new(&project, "");
    let look = |token, id: &Value| {
        ask_as(
            &server,
            token,
            "tools/call",
            json!({"name": "stipule_get_run", "arguments": {"id": id}}),
        )
    };

    let tools = ask(&server, "tools/list", json!({}))["tools"].take();
    let [.., workflow, lookup] = &tools.as_array().unwrap()[..] else {
        panic!("{tools}")
    };
    assert_eq!(lookup["annotations"]["readOnlyHint"], true);
    assert_eq!(
        ask(&server, "tools/call", json!({"name": workflow["name"]}))["content"][0]["text"],
        "mine"
    );

    let others = project.json("runs show")["id"].take();
    assert_eq!(
        look(TOKEN, &others)["structuredContent"]["steps"]["a"]["output"],
        1
    );
    let seen = look("shop", &others);
    assert_eq!(seen["structuredContent"]["status"], "succeeded");
    assert!(
        !seen.to_string().contains("mine") && !seen.to_string().contains("steps"),
        "{seen}"
    );

    ask_as(
        &server,
        "shop",
        "tools/call",
        json!({"name": "flow", "arguments": {"text": "hi"}}),
    );
    let own = project.json("runs show")["id"].take();
    assert_eq!(
        look("shop", &own)["structuredContent"]["output"],
        json!({"text": "hi"})
    );

    for unclear in [
        json!("last"),
        json!(own.as_str().unwrap()[..19]),
        json!(""),
        json!("%"),
        json!(7),
    ] {
        assert_eq!(look(TOKEN, &unclear)["isError"], true, "{unclear}");
    }
}

#[test]
fn progress_comes_until_the_answer_over_both_transports() {
    let project = shop();
    let params =
        json!({"name": "refund", "arguments": {"text": "hi"}, "_meta": {"progressToken": "p"}});
    let call = json!({"id": 1, "method": "tools/call", "params": params});
    let expect_progress_and_answer = |next: &mut dyn FnMut() -> Value| {
        for count in [1.0, 2.0] {
            let progress = next();
            assert_eq!(progress["method"], "notifications/progress");
            assert_eq!(progress["params"]["progressToken"], "p");
            assert_eq!(progress["params"]["progress"].as_f64(), Some(count));
        }
        release(&project);
        let answer = std::iter::repeat_with(next)
            .find(|message| message["id"] == 1)
            .unwrap();
        assert_eq!(answer["result"]["structuredContent"], json!({"text": "hi"}));
    };

    hold(&project);
    let mut client = Stdio::start(&project);
    client.send(call.clone());
    expect_progress_and_answer(&mut || client.receive());

    hold(&project);
    let server = Served::new(&project, "");
    let mut events = clients::events(posting(&server, TOKEN, call));
    expect_progress_and_answer(&mut || events.next().unwrap());
}
