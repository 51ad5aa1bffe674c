//! What MCP servers return, and how they fail.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{FAILED, IN_DOUBT, Service, output, project_with, raw, run, run_with};
use crate::conformance::mcp_service;
use crate::support::Project;

/// It logs to its standard output, as many do, and answers a call with the bytes of `result.json`.
const STDIO_SERVER: &str = r#"
echo 'Listening...'
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  reply() { printf '{"jsonrpc": "2.0", "id": %s, "%s": %s}\n' "$id" "$1" "$2"; }
  case "$line" in
    *notifications/*) ;;
    *'"initialize"'*) reply result '{"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "s", "version": "1"}}' ;;
    *tools/list*) reply result '{"tools": [{"name": "act", "description": "\ud83d", "inputSchema": {"type": "object"}}]}' ;;
    *tools/call*) reply result "$(cat result.json)" ;;
    *) reply error '{"code": -32601, "message": "unknown"}' ;;
  esac
done
"#;

fn over_stdio(result: &str, keys: &str) -> Project {
    let capability = format!("risk: read_only, mcp: {{server: s, tool: act}}, {keys}");
    let project = project_with(&capability, "mcp_servers: {s: {command: [sh, server.sh]}}");
    project.write("server.sh", STDIO_SERVER);
    project.write("result.json", result);
    project
}

fn over_http(server: &Service, risk: &str) -> Project {
    let capability = format!("risk: {risk}, mcp: {{server: s, tool: act}}");
    project_with(
        &capability,
        &format!("mcp_servers: {{s: {{url: '{}'}}}}", server.url()),
    )
}

/// Starts a server that answers a call with these very characters, as JSON or as an event.
fn answering(result: &'static str, as_event: bool) -> Service {
    Service::start(move |request, _| {
        let message: Value = request.body_json().unwrap_or_default();
        if message["method"] != "tools/call" {
            return mcp_service(&message);
        }
        let answer = format!(
            r#"{{"jsonrpc": "2.0", "id": {}, "result": {result}}}"#,
            message["id"]
        );
        if as_event {
            raw(format!("data: {answer}\n\n"), "text/event-stream")
        } else {
            raw(answer, "application/json")
        }
    })
}

fn texts(texts: &[&str]) -> String {
    let blocks: Vec<_> = texts
        .iter()
        .map(|text| json!({"type": "text", "text": text}))
        .collect();
    json!({"content": blocks}).to_string()
}

#[test]
fn every_kind_of_block_is_kept() {
    let attachments = json!([
        {"type": "resource", "resource": {"uri": "repo://a.md", "mimeType": "text/plain", "text": "THE BODY"}},
        {"type": "resource", "resource": {"uri": "repo://b.bin", "blob": "AAEC"}},
        {"type": "resource_link", "uri": "repo://c.md", "name": "c"},
        {"type": "image", "data": "AAEC", "mimeType": "image/png"},
        {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"},
    ]);
    let mut blocks = vec![json!({"type": "text", "text": "fetched"})];
    blocks.extend(attachments.as_array().unwrap().clone());

    let plain = json!({"content": blocks}).to_string();
    assert_eq!(
        output(&over_stdio(&plain, "")),
        json!({"text": "fetched", "attachments": attachments})
    );
    assert_eq!(
        output(&over_stdio(&plain, "output: text")),
        "fetched\nTHE BODY\n[resource: repo://b.bin]\n[resource_link: repo://c.md]\n[image: image/png]\n[audio: audio/wav]"
    );

    let structured = json!({"content": blocks, "structuredContent": {"a": 1}}).to_string();
    assert_eq!(
        output(&over_stdio(&structured, "")),
        json!({"a": 1, "text": "fetched", "attachments": attachments})
    );
}

#[test]
fn a_list_stays_a_list_whatever_its_length() {
    for (blocks, items, list) in [
        (&[][..], "{}", json!([])),
        (&[r#"{"a": 1}"#], "{}", json!([{"a": 1}])),
        (
            &[r#"{"a": 1}"#, r#"{"a": 2}"#],
            "{}",
            json!([{"a": 1}, {"a": 2}]),
        ),
        (&["1.10"], "{type: string}", json!(["1.10"])),
        (&["a\nb", "c"], "{type: string}", json!(["a\nb", "c"])),
        (&["7"], "{type: integer}", json!([7])),
        (&["[7]"], "{type: integer}", json!([7])),
        (&["[7]"], "{type: array}", json!([[7]])),
        (&["[1, 2]"], "{}", json!([1, 2])),
        (&["[1, 2]", "[3]"], "{}", json!([1, 2, 3])),
        (&["[1, 2]", "[3]"], "{type: integer}", json!([1, 2, 3])),
        (&["[1, 2]", "[3]"], "{type: array}", json!([[1, 2], [3]])),
    ] {
        let keys = format!("output_schema: {{type: array, items: {items}}}");
        assert_eq!(output(&over_stdio(&texts(blocks), &keys)), list);
    }

    assert_eq!(
        output(&over_stdio(&texts(&["{}", "{}"]), "")),
        json!([{}, {}])
    );
    assert_eq!(
        output(&over_stdio(&texts(&["One.", "Two."]), "")),
        json!({"text": "One.\nTwo."})
    );
}

#[test]
fn odd_json_hangs_nothing_on_any_transport() {
    let odd =
        r#"{"content": [], "structuredContent": {"text": "a\ud83d", "id": 89470000000123456789}}"#;
    let repaired = json!({"text": "a\u{fffd}", "id": "89470000000123456789"});
    let broken = r#"{"content": [], "structuredContent": {"ratio": NaN}}"#;

    assert_eq!(output(&over_stdio(odd, "")), repaired);
    let failed = run(&over_stdio(broken, ""))
        .exits(FAILED)
        .tells("JSON has no `NaN`");
    assert!(!failed.json().to_string().contains("runs an MCP server"));

    for as_event in [false, true] {
        assert_eq!(
            output(&over_http(&answering(odd, as_event), "read_only")),
            repaired
        );
        run(&over_http(&answering(broken, as_event), "read_only"))
            .exits(FAILED)
            .tells("JSON has no `NaN`");
    }
}

#[track_caller]
fn fails_plainly(project: &Project, status: &str, remedy: &str) {
    let message = run(project).exits(FAILED).json()["steps"]["a"]["error"].to_string();
    assert!(
        message.contains(status) && message.contains(remedy),
        "{message}"
    );
    for jargon in ["::", "rmcp", "Transport", "Some("] {
        assert!(!message.contains(jargon), "{message}");
    }
}

#[test]
fn an_error_says_the_status_and_the_remedy() {
    for (answer, status, remedy) in [
        (
            ResponseTemplate::new(401).insert_header("www-authenticate", "Bearer"),
            "401",
            "in `auth` or in `headers`",
        ),
        (ResponseTemplate::new(403), "403", "permission"),
        (ResponseTemplate::new(404), "404", "`/mcp`"),
        (
            ResponseTemplate::new(307).insert_header("location", "/mcp/"),
            "307",
            "final address",
        ),
        (
            ResponseTemplate::new(429).insert_header("retry-after", "3600"),
            "429",
            "a wait of 3600 s",
        ),
        (ResponseTemplate::new(502), "502", "its logs"),
        (raw("<html>", "text/html"), "200", "an MCP endpoint"),
    ] {
        fails_plainly(
            &over_http(&Service::always(answer), "write"),
            status,
            remedy,
        );
    }

    let project = over_stdio("", "");
    project.write("server.sh", "echo 'No module named mcp' >&2; exit 1");
    fails_plainly(&project, "ended the connection", "No module named mcp");
}

#[test]
fn retry_after_is_honoured_where_sending_again_is_safe() {
    // The first of a call's five waits goes on connecting.
    for (status, code, sendings) in [(429, FAILED, 5), (503, IN_DOUBT, 1)] {
        let server = Service::start(move |request, count| {
            let message: Value = request.body_json().unwrap_or_default();
            if count == 0 || message["method"] == "tools/call" {
                return ResponseTemplate::new(status).insert_header("retry-after", "0");
            }
            mcp_service(&message)
        });
        run_with(&over_http(&server, "write"), r#"{"path": "answer"}"#).exits(code);

        let mut calls = server.received();
        calls.retain(|request| String::from_utf8_lossy(&request.body).contains("tools/call"));
        assert_eq!(calls.len(), sendings);
    }
}

#[test]
fn a_write_to_a_server_that_never_starts_is_not_applied() {
    let capability = "risk: write, timeout: 5s, mcp: {server: s, tool: act}";
    let project = project_with(capability, "mcp_servers: {s: {command: [sleep, '3600']}}");
    run(&project).exits(FAILED).tells("was not ready");
}

#[test]
fn text_and_structured_content_are_both_kept_unless_one_repeats_the_other() {
    for (text, structured, keys, expected) in [
        (
            "The document",
            json!({}),
            "",
            json!({"text": "The document"}),
        ),
        (
            "The document",
            json!({"n": 1}),
            "",
            json!({"n": 1, "text": "The document"}),
        ),
        (
            "Done",
            json!({}),
            "output_schema: {type: object, additionalProperties: false}",
            json!({}),
        ),
        (
            "More",
            json!({"text": "a"}),
            "",
            json!({"text": "a", "attachments": [{"type": "text", "text": "More"}]}),
        ),
        (
            r#"{"b": 2.0, "a": 1}"#,
            json!({"a": 1, "b": 2}),
            "",
            json!({"a": 1, "b": 2}),
        ),
        (
            "Hello",
            json!({"result": "Hello"}),
            "",
            json!({"result": "Hello"}),
        ),
        (
            "Hello",
            json!({"body": "Hello", "n": 1}),
            "",
            json!({"body": "Hello", "n": 1}),
        ),
        (
            "Found",
            json!({"n": 1}),
            "output_schema: {type: object, additionalProperties: {type: integer}}",
            json!({"n": 1}),
        ),
        (
            "Found",
            json!({"result": [1]}),
            "output_schema: {type: array}",
            json!([1]),
        ),
        (
            "Found",
            json!({"rows": [1, 2]}),
            "output: text",
            json!("Found\n{\"rows\":[1,2]}"),
        ),
        (
            "Hello",
            json!({"result": "Hello"}),
            "output: text",
            json!("Hello"),
        ),
    ] {
        let result =
            json!({"content": [{"type": "text", "text": text}], "structuredContent": structured});
        assert_eq!(
            output(&over_stdio(&result.to_string(), keys)),
            expected,
            "{result} {keys}"
        );
    }
}

#[test]
fn an_output_schema_keeps_attachments_unless_it_forbids_them() {
    let resource = json!({"type": "resource", "resource": {"uri": "r://x", "text": "BODY"}});
    let result =
        json!({"content": [{"type": "text", "text": r#"{"a": "1"}"#}, resource]}).to_string();
    let kept = json!({"a": "1", "attachments": [resource]});

    for (schema, expected) in [
        (
            "{type: object, properties: {a: {type: string}}}",
            kept.clone(),
        ),
        (
            "{$ref: '#/$defs/x', $defs: {x: {type: object, properties: {a: {type: string}}}}}",
            kept.clone(),
        ),
        ("{type: object}", kept),
        ("{type: array}", json!([{"a": "1"}, resource])),
        ("{type: string}", json!("{\"a\": \"1\"}\nBODY")),
        (
            "{type: object, properties: {a: {type: string}}, additionalProperties: false}",
            json!({"a": "1"}),
        ),
    ] {
        assert_eq!(
            output(&over_stdio(&result, &format!("output_schema: {schema}"))),
            expected,
            "{schema}"
        );
    }
}
