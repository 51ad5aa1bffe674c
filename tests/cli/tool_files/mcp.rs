//! Files in the arguments and results of MCP tools.

use serde_json::{Value, json};

use super::{
    CALL_API, PNG_BASE64, SEND_SCAN, assert_no_copies_left, configure, output, png, project_with,
    run,
};
use crate::support::{Project, assert_lacks, string};

/// A server whose tool has `schema.json` and returns `result.json`. It keeps the last call, and a
/// copy of any file that the call has as a path.
const SERVER: &str = r#"
greeting='{"protocolVersion": "2025-06-18", "capabilities": {},'
greeting="$greeting"' "serverInfo": {"name": "s", "version": "1"}}'
tools='{"tools": [{"name": "act", "inputSchema": '"$(cat schema.json)"'}]}'
reply() { printf '{"jsonrpc": "2.0", "id": %s, "%s": %s}\n' "$id" "$1" "$2"; }

while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case "$line" in
    *notifications/*) ;;
    *'"initialize"'*) reply result "$greeting" ;;
    *tools/list*) reply result "$tools" ;;
    *tools/call*)
      printf %s "$line" > call.json
      cp "$TMPDIR"/*/*/scan.png seen.png 2> /dev/null
      reply result "$(cat result.json)" ;;
    *) reply error '{"code": -32601, "message": "unknown"}' ;;
  esac
done
"#;

fn returning(workflow: &str, result: &Value, keys: &str) -> Project {
    let project = project_with(workflow, "");
    let keys = format!("risk: read_only\nmcp: {{server: s, tool: act}}\n{keys}");
    configure(
        &project,
        &keys,
        "mcp_servers: {s: {command: [sh, server.sh]}}",
    );
    project.write("server.sh", SERVER);
    project.write("schema.json", r#"{"type": "object"}"#);
    project.write("result.json", result.to_string());
    project
}

fn image() -> Value {
    json!({"type": "image", "data": PNG_BASE64, "mimeType": "image/png"})
}

#[test]
fn a_result_is_one_file_or_a_list_of_files_if_its_schema_says_so() {
    let text = json!({"type": "text", "text": "No page is open."});
    let blob =
        json!({"type": "resource", "resource": {"uri": "a://b/c%20d.png", "blob": PNG_BASE64}});
    let one = json!({"content": [text, image()]});
    let two = json!({"content": [image(), blob]});
    let list = "output_schema: {type: array, items: {type: file}}";

    assert_eq!(
        output(&returning(CALL_API, &one, "output_schema: {type: file}")),
        png("image.png")
    );
    assert_eq!(
        output(&returning(CALL_API, &two, list)),
        json!([png("image.png"), png("c d.png")])
    );
    run(&returning(CALL_API, &two, "output: file"))
        .exits(1)
        .prints("returned 2 files");
    run(&returning(
        CALL_API,
        &json!({"content": [text]}),
        "output: file",
    ))
    .exits(1)
    .prints("returned no file: No page is open.");

    let broken = json!({"content": [{"type": "image", "data": "?", "mimeType": "image/png"}]});
    run(&returning(CALL_API, &broken, ""))
        .exits(1)
        .prints("not valid base64");
}

#[test]
fn bytes_that_the_structured_content_repeats_stay_out_of_the_result() {
    let result = json!({"content": [image()], "structuredContent": {"content": [image()]}});
    let output = output(&returning(CALL_API, &result, ""));

    assert_eq!(output["attachments"][0]["file"], png("image.png"));
    assert_lacks(&output.to_string(), PNG_BASE64);
}

#[test]
fn a_file_goes_in_the_form_that_the_tool_asks_for() {
    let send = |name: &str, schema: Value| {
        let workflow = SEND_SCAN.replace("scan: $", &format!("{name}: $"));
        let project = returning(&workflow, &json!({"content": []}), "");
        let schema = json!({"type": "object", "properties": {name: schema}});
        project.write("schema.json", schema.to_string());
        run(&project).exits(0);
        assert_no_copies_left(&project);

        let mut call: Value = serde_json::from_str(&project.read("call.json")).unwrap();
        (
            call["params"]["arguments"][name].take(),
            project.exists("seen.png"),
        )
    };
    let data_url = format!("data:image/png;base64,{PNG_BASE64}");
    let text = json!({"type": "string"});
    let optional_uri = json!({"anyOf": [{"type": "string", "format": "uri"}, {"type": "null"}]});

    assert_eq!(send("image", text.clone()).0, PNG_BASE64);
    assert_eq!(send("image", optional_uri).0, data_url);
    assert_eq!(send("imageUrl", text.clone()).0, data_url);
    assert_eq!(
        send("scan", json!({"required": ["$file"]})).0,
        json!({"$file": data_url, "name": "scan.png"})
    );

    let (path, was_there) = send("file_path", text);
    assert!(string(&path).ends_with("/scan.png") && was_there, "{path}");
}
