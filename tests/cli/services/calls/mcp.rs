//! What MCP servers return, and how they fail.

use indoc::indoc;
use serde_json::{Value, json};
use stipule_contracts::Digest;
use wiremock::ResponseTemplate;

use super::{
    FAILED, IN_DOUBT, Service, assert_fails, busy, mcp_capability, output, project_with_mcp_server,
    raw, redirect, run, run_with,
};
use crate::conformance::mcp_service;
use crate::support::{Project, array, assert_contains, assert_lacks};

/// A server that logs to its standard output, as many do. It answers a call with `result.json`.
const STDIO_SERVER: &str = r#"
greeting='{"protocolVersion": "2025-06-18", "capabilities": {},'
greeting="$greeting"' "serverInfo": {"name": "s", "version": "1"}}'
tools='{"tools": [{"name": "act", "description": "\ud83d", "inputSchema": {"type": "object"}}]}'

reply() { printf '{"jsonrpc": "2.0", "id": %s, "%s": %s}\n' "$id" "$1" "$2"; }

echo 'Listening...'
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case "$line" in
    *notifications/*) ;;
    *'"initialize"'*) reply result "$greeting" ;;
    *tools/list*) reply result "$tools" ;;
    *tools/call*) reply result "$(cat result.json)" ;;
    *) reply error '{"code": -32601, "message": "unknown"}' ;;
  esac
done
"#;

/// Creates a project whose tool returns exactly `result`. Its capability has these additional keys.
fn over_stdio(result: &str, capability_keys: &str) -> Project {
    let capability = mcp_capability("read_only", "act") + capability_keys;
    let project = project_with_mcp_server(&capability, "command: [sh, server.sh]");
    project.write("server.sh", STDIO_SERVER);
    project.write("result.json", result);
    project
}

fn over_http(server: &Service, risk: &str) -> Project {
    let server_keys = format!("url: '{}'", server.url());
    project_with_mcp_server(&mcp_capability(risk, "act"), &server_keys)
}

/// Returns the output of a call whose tool returns `result`.
#[track_caller]
fn output_of(result: &Value, capability_keys: &str) -> Value {
    output(&over_stdio(&result.to_string(), capability_keys))
}

/// The two ways in which a server can send a message over HTTP.
#[derive(Clone, Copy)]
enum Framing {
    Json,
    EventStream,
}

/// Starts a server whose tool returns exactly `result`.
fn server_returning(result: &'static str, framing: Framing) -> Service {
    Service::start(move |request, _| {
        let message: Value = request.body_json().unwrap_or_default();
        if message["method"] != "tools/call" {
            return mcp_service(&message);
        }

        let id = &message["id"];
        let response = format!(r#"{{"jsonrpc": "2.0", "id": {id}, "result": {result}}}"#);
        match framing {
            Framing::Json => raw(response, "application/json"),
            Framing::EventStream => raw(format!("data: {response}\n\n"), "text/event-stream"),
        }
    })
}

fn text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Returns a result with one block for each text.
fn texts(texts: &[&str]) -> Value {
    let blocks: Vec<_> = texts.iter().copied().map(text_block).collect();
    json!({"content": blocks})
}

/// Returns a result with both a text and structured content.
fn structured(text: &str, content: Value) -> Value {
    json!({"content": [text_block(text)], "structuredContent": content})
}

#[test]
fn every_kind_of_block_is_kept() {
    let mut attachments = json!([
        {
            "type": "resource",
            "resource": {"uri": "repo://a.md", "mimeType": "text/plain", "text": "THE BODY"},
        },
        {"type": "resource", "resource": {"uri": "repo://b.bin", "blob": "AAEC"}},
        {"type": "resource_link", "uri": "repo://c.md", "name": "c"},
        {"type": "image", "data": "AAEC", "mimeType": "image/png"},
        {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"},
    ]);
    let mut blocks = vec![text_block("fetched")];
    blocks.extend_from_slice(array(&attachments));
    let plain = json!({"content": blocks});
    let with_structure = json!({"content": blocks, "structuredContent": {"a": 1}});

    let file = |name: &str| {
        let digest = Digest::of_bytes(&[0, 1, 2]);
        json!({"$file": digest, "name": name, "media_type": "application/octet-stream", "bytes": 3})
    };
    attachments[1] =
        json!({"type": "resource", "resource": {"uri": "repo://b.bin"}, "file": file("b.bin")});
    attachments[3] = json!({"type": "image", "mimeType": "image/png", "file": file("image")});
    attachments[4] = json!({"type": "audio", "mimeType": "audio/wav", "file": file("audio")});

    assert_eq!(
        output_of(&plain, ""),
        json!({"text": "fetched", "attachments": attachments})
    );
    assert_eq!(
        output_of(&plain, "output: text"),
        indoc! {"
            fetched
            THE BODY
            [resource: repo://b.bin]
            [resource_link: repo://c.md]
            [image: image/png]
            [audio: audio/wav]"}
    );
    assert_eq!(
        output_of(&with_structure, ""),
        json!({"a": 1, "text": "fetched", "attachments": attachments})
    );
}

#[test]
fn a_list_stays_a_list_whatever_its_length() {
    let list_of = |item_schema: &str, blocks: &[&str]| {
        let schema = format!("output_schema: {{type: array, items: {item_schema}}}");
        output_of(&texts(blocks), &schema)
    };

    assert_eq!(list_of("{}", &[]), json!([]));
    assert_eq!(list_of("{}", &[r#"{"a": 1}"#]), json!([{"a": 1}]));
    assert_eq!(
        list_of("{}", &[r#"{"a": 1}"#, r#"{"a": 2}"#]),
        json!([{"a": 1}, {"a": 2}])
    );
    assert_eq!(list_of("{}", &["[1, 2]"]), json!([1, 2]));
    assert_eq!(list_of("{}", &["[1, 2]", "[3]"]), json!([1, 2, 3]));

    let strings = "{type: string}";
    assert_eq!(list_of(strings, &["1.10"]), json!(["1.10"]));
    assert_eq!(list_of(strings, &["a\nb", "c"]), json!(["a\nb", "c"]));

    let integers = "{type: integer}";
    assert_eq!(list_of(integers, &["7"]), json!([7]));
    assert_eq!(list_of(integers, &["[7]"]), json!([7]));
    assert_eq!(list_of(integers, &["[1, 2]", "[3]"]), json!([1, 2, 3]));

    let arrays = "{type: array}";
    assert_eq!(list_of(arrays, &["[7]"]), json!([[7]]));
    assert_eq!(list_of(arrays, &["[1, 2]", "[3]"]), json!([[1, 2], [3]]));

    // Without a schema, only blocks of JSON make a list.
    assert_eq!(output_of(&texts(&["{}", "{}"]), ""), json!([{}, {}]));
    assert_eq!(
        output_of(&texts(&["One.", "Two."]), ""),
        json!({"text": "One.\nTwo."})
    );
}

#[test]
fn odd_json_is_repaired_or_refused_on_every_transport() {
    let odd =
        r#"{"content": [], "structuredContent": {"text": "a\ud83d", "id": 89470000000123456789}}"#;
    let repaired = json!({"text": "a\u{fffd}", "id": "89470000000123456789"});
    let invalid = r#"{"content": [], "structuredContent": {"ratio": NaN}}"#;

    assert_eq!(output(&over_stdio(odd, "")), repaired);

    let failed = run(&over_stdio(invalid, ""))
        .exits(FAILED)
        .prints("JSON has no `NaN`");
    assert_lacks(&failed.json().to_string(), "runs an MCP server");

    for framing in [Framing::Json, Framing::EventStream] {
        let server = server_returning(odd, framing);
        assert_eq!(output(&over_http(&server, "read_only")), repaired);

        let server = server_returning(invalid, framing);
        assert_fails(&over_http(&server, "read_only"), "JSON has no `NaN`");
    }
}

/// Asserts that the step's error names its cause and a remedy, and none of the SDK's internals.
#[track_caller]
fn assert_explained(project: &Project, cause: &str, remedy: &str) {
    let error = run(project).exits(FAILED).json()["steps"]["a"]["error"].to_string();

    assert_contains(&error, cause);
    assert_contains(&error, remedy);
    for jargon in ["::", "rmcp", "Transport", "Some("] {
        assert_lacks(&error, jargon);
    }
}

#[test]
fn an_error_names_the_status_and_the_remedy() {
    let assert_response_explained = |response: ResponseTemplate, status: &str, remedy: &str| {
        let server = Service::always(response);
        assert_explained(&over_http(&server, "write"), status, remedy);
    };
    let unauthorized = ResponseTemplate::new(401).insert_header("www-authenticate", "Bearer");

    assert_response_explained(unauthorized, "401", "in `auth` or in `headers`");
    assert_response_explained(ResponseTemplate::new(403), "403", "permission");
    assert_response_explained(ResponseTemplate::new(404), "404", "`/mcp`");
    assert_response_explained(redirect(307, "/mcp/"), "307", "final address");
    assert_response_explained(busy(429, "3600"), "429", "asks to wait 3600 s");
    assert_response_explained(ResponseTemplate::new(502), "502", "its logs");
    assert_response_explained(raw("<html>", "text/html"), "200", "an MCP endpoint");

    let crashing = over_stdio("", "");
    crashing.write("server.sh", "echo 'No module named mcp' >&2; exit 1");
    assert_explained(&crashing, "closed the connection", "No module named mcp");
}

/// Runs a write against a server that refuses its first request and every call with `status`.
/// Returns how often the call was sent.
#[track_caller]
fn calls_sent_to_busy_server(status: u16, expected_exit: i32) -> usize {
    let server = Service::start(move |request, index| {
        let message: Value = request.body_json().unwrap_or_default();
        if index == 0 || message["method"] == "tools/call" {
            return busy(status, "0");
        }
        mcp_service(&message)
    });
    let project = over_http(&server, "write");

    run_with(&project, r#"{"path": "answer"}"#).exits(expected_exit);

    let mut calls = server.received();
    calls.retain(|request| String::from_utf8_lossy(&request.body).contains("tools/call"));
    calls.len()
}

#[test]
fn retry_after_is_honoured_where_sending_again_is_safe() {
    // The first of a call's five waits is spent on connecting.
    assert_eq!(calls_sent_to_busy_server(429, FAILED), 5);
    assert_eq!(calls_sent_to_busy_server(503, IN_DOUBT), 1);
}

#[test]
fn a_write_to_a_server_that_never_starts_is_not_applied() {
    let capability = mcp_capability("write", "act") + "timeout: 5s";
    let project = project_with_mcp_server(&capability, "command: [sleep, '3600']");

    assert_fails(&project, "was not ready");
}

#[test]
fn text_and_structured_content_are_both_kept_unless_one_repeats_the_other() {
    let merged = |text: &str, content: Value| output_of(&structured(text, content), "");

    assert_eq!(
        merged("The document", json!({})),
        json!({"text": "The document"})
    );
    assert_eq!(
        merged("The document", json!({"n": 1})),
        json!({"n": 1, "text": "The document"})
    );
    assert_eq!(
        merged("More", json!({"text": "a"})),
        json!({"text": "a", "attachments": [text_block("More")]})
    );

    assert_eq!(
        merged(r#"{"b": 2.0, "a": 1}"#, json!({"a": 1, "b": 2})),
        json!({"a": 1, "b": 2})
    );
    assert_eq!(
        merged("Hello", json!({"result": "Hello"})),
        json!({"result": "Hello"})
    );
    assert_eq!(
        merged("Hello", json!({"body": "Hello", "n": 1})),
        json!({"body": "Hello", "n": 1})
    );
}

#[test]
fn text_beside_structured_content_is_left_out_if_the_schema_has_no_room_for_it() {
    let result = structured("Done", json!({}));
    let closed = "output_schema: {type: object, additionalProperties: false}";
    assert_eq!(output_of(&result, closed), json!({}));

    let result = structured("Found", json!({"n": 1}));
    let integers = "output_schema: {type: object, additionalProperties: {type: integer}}";
    assert_eq!(output_of(&result, integers), json!({"n": 1}));

    let result = structured("Found", json!({"result": [1]}));
    assert_eq!(
        output_of(&result, "output_schema: {type: array}"),
        json!([1])
    );
}

#[test]
fn text_output_includes_structured_content_unless_it_repeats_the_text() {
    let different = structured("Found", json!({"rows": [1, 2]}));
    let repeated = structured("Hello", json!({"result": "Hello"}));

    assert_eq!(
        output_of(&different, "output: text"),
        "Found\n{\"rows\":[1,2]}"
    );
    assert_eq!(output_of(&repeated, "output: text"), "Hello");
}

#[test]
fn an_output_schema_keeps_attachments_unless_it_forbids_them() {
    let resource = json!({"type": "resource", "resource": {"uri": "r://x", "text": "BODY"}});
    let result = json!({"content": [text_block(r#"{"a": "1"}"#), resource]});
    let output_for = |schema: Value| output_of(&result, &format!("output_schema: {schema}"));

    let open = json!({"type": "object", "properties": {"a": {"type": "string"}}});
    let referenced = json!({"$ref": "#/$defs/x", "$defs": {"x": open}});
    let mut closed = open.clone();
    closed["additionalProperties"] = json!(false);

    let with_attachments = json!({"a": "1", "attachments": [resource]});
    assert_eq!(output_for(open), with_attachments);
    assert_eq!(output_for(referenced), with_attachments);
    assert_eq!(output_for(json!({"type": "object"})), with_attachments);
    assert_eq!(
        output_for(json!({"type": "array"})),
        json!([{"a": "1"}, resource])
    );
    assert_eq!(
        output_for(json!({"type": "string"})),
        "{\"a\": \"1\"}\nBODY"
    );
    assert_eq!(output_for(closed), json!({"a": "1"}));
}
