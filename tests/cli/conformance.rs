//! One suite for every capability adapter. Its one argument asks it to behave, or to misbehave in
//! some way.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{Outcome, Project, Server, finish, never};

const SECRET: &str = "s3cret-token";
const TOO_MUCH: usize = 17 << 20;

const COMMAND: &str = r#"
case "$(cat)" in
  *answer*) echo '{"text": "fine"}' ;;
  *leak*) echo "{\"text\": \"$TOKEN\"}" ;;
  *refuse*) echo "no, $TOKEN" >&2; exit 1 ;;
  *misshape*) echo '{"text": 7}' ;;
  *garble*) echo '<html>' ;;
  *flood*) yes | tr -d '\n' ;;
  *vanish*) kill -9 $$ ;;
  *hang*) sleep 3600 ;;
esac
"#;

/// Speaks the protocol that starts with `initialize`, and lists its tool on a second page.
const MCP_SERVER: &str = r#"
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  reply() { echo "{\"jsonrpc\": \"2.0\", \"id\": $id, \"result\": $1}"; }
  text() { reply "{\"content\": [{\"type\": \"text\", \"text\": \"$1\"}], \"isError\": $2}"; }
  case "$line" in
    *notifications/*) ;;
    *'"initialize"'*) reply '{"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}}' ;;
    *tools/list*cursor*) reply '{"tools": [{"name": "act", "inputSchema": {"type": "object"}}]}' ;;
    *tools/list*) reply '{"tools": [], "nextCursor": "2"}' ;;
    *answer*) text fine false ;;
    *leak*) text "$TOKEN" false ;;
    *refuse*) text "no, $TOKEN" true ;;
    *misshape*) reply '{"content": [], "structuredContent": {"text": 7}}' ;;
    *garble*) echo '<html>' ;;
    *flood*) yes | tr -d '\n' ;;
    *vanish*) exit ;;
    *hang*) sleep 3600 ;;
    *) echo "{\"jsonrpc\": \"2.0\", \"id\": $id, \"error\": {\"code\": -32601, \"message\": \"unknown\"}}" ;;
  esac
done
"#;

fn web_service(request: &Value) -> ResponseTemplate {
    let gives = |text: Value| ResponseTemplate::new(200).set_body_json(json!({"text": text}));
    match request["path"].as_str().unwrap() {
        "answer" => gives("fine".into()),
        "leak" => gives(SECRET.into()),
        "refuse" => ResponseTemplate::new(422).set_body_string(format!("no, {SECRET}")),
        "misshape" => gives(7.into()),
        "garble" => ResponseTemplate::new(200).set_body_raw("<html>", "application/json"),
        "flood" => gives("y".repeat(TOO_MUCH).into()),
        "vanish" => ResponseTemplate::new(502),
        _ => never(),
    }
}

pub(crate) fn mcp_service(request: &Value) -> ResponseTemplate {
    let answer = |key: &str, value: Value| {
        ResponseTemplate::new(200)
            .set_body_json(json!({"jsonrpc": "2.0", "id": request["id"], key: value}))
    };
    let text = |text: &str, failed: bool| json!({"content": [{"type": "text", "text": text}], "isError": failed});
    let (params, about) = (&request["params"], json!({"name": "s", "version": "1"}));
    let result = match (
        request["method"].as_str().unwrap_or_default(),
        params["arguments"]["path"].as_str(),
    ) {
        ("initialize", _) => {
            json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": about})
        }
        ("notifications/initialized", _) => return ResponseTemplate::new(202),
        ("", _) => return ResponseTemplate::new(405),
        ("tools/list", _) if params["cursor"].is_null() => json!({"tools": [], "nextCursor": "2"}),
        ("tools/list", _) => json!({"tools": [{"name": "act", "inputSchema": {"type": "object"}}]}),
        (_, Some("answer")) => text("fine", false),
        (_, Some("leak")) => text(SECRET, false),
        (_, Some("refuse")) => text(&format!("no, {SECRET}"), true),
        (_, Some("misshape")) => json!({"content": [], "structuredContent": {"text": 7}}),
        (_, Some(_)) => return web_service(&params["arguments"]),
        _ => return answer("error", json!({"code": -32601, "message": "unknown"})),
    };
    answer("result", result)
}

/// A project whose workflow makes one call to a capability with this binding.
fn bound(risk: &str, binding: &str, more: &str) -> Project {
    let project = Project::with(
        "steps:\n  act: {call: thing, with: {path: '${{ input.mode }}'}}\n\
         output: ${{ steps.act.output }}",
    );
    let schema = crate::support::TEXT_SCHEMA;
    project.configure(&format!(
        "policy: [{{allow: thing}}]\ncapabilities:\n  \
         thing: {{risk: {risk}, timeout: 3s, output_schema: {schema}, {binding}}}\n{more}"
    ));
    project
}

fn ask(project: &Project, mode: &str) -> Outcome {
    let outcome = finish(
        project
            .command(&format!("run flow --json --set mode={mode}"))
            .env("TOKEN", SECRET),
        "",
    );
    let everything = [&outcome.out, &outcome.err, &project.cli("why --json").out]
        .map(String::as_str)
        .concat();
    assert!(!everything.contains(SECRET), "{mode}: {everything}");
    outcome
}

fn reads_conform(project: &Project) {
    assert_eq!(
        ask(project, "answer").exits(0).json()["output"],
        json!({"text": "fine"})
    );
    assert_eq!(
        ask(project, "leak").exits(0).json()["output"],
        json!({"text": "[redacted]"})
    );
    for mode in ["refuse", "flood"] {
        let error = &ask(project, mode).exits(1).json()["steps"]["act"]["error"];
        assert!(error.to_string().contains("thing"), "{mode}: {error}");
    }
}

/// The binding says that the failure which `refuse` asks for has no effect.
fn conforms(binding: &str, more: &str) {
    let [reader, writer] = ["read_only", "write"].map(|risk| bound(risk, binding, more));
    for project in [&reader, &writer] {
        project.write("command.sh", COMMAND);
        project.write("server.sh", MCP_SERVER);
    }
    reads_conform(&reader);
    ask(&writer, "refuse").exits(1).tells("no, [redacted]");
    for mode in ["misshape", "garble", "flood", "vanish", "hang"] {
        let outcome = ask(&writer, mode);
        assert!(
            outcome.code == 3 && outcome.out.contains("in_doubt"),
            "{mode}: {}{}",
            outcome.out,
            outcome.err
        );
    }
}

#[test]
fn command_conforms() {
    conforms(
        "command: [sh, command.sh], env: {TOKEN: '${{ secrets.TOKEN }}'}, not_applied: {exit_codes: [1]}",
        "",
    );
}

#[test]
fn http_conforms() {
    let service = Server::start(web_service);
    let headers = "{Authorization: '${{ secrets.TOKEN }}'}";
    conforms(
        &format!(
            "http: {{method: POST, url: '{}', headers: {headers}}}",
            service.url()
        ),
        "",
    );
}

#[test]
fn a_secret_in_a_url_arrives_whole_and_does_not_come_back() {
    let service = Server::echoing_addresses();
    let url = format!(
        "{}/at/${{{{ secrets.TOKEN }}}}?key=${{{{ secrets.TOKEN }}}}",
        service.url()
    );
    let project = bound("read_only", &format!("http: {{url: '{url}'}}"), "");
    for secret in ["ZQX/a b", "ZQX@s{w", "ZQX'b/c", "ZQXa#b", "ZQX+a&b=c?"] {
        let outcome = finish(
            project
                .command("run flow --set mode=x")
                .env("TOKEN", secret),
            "",
        )
        .exits(0);
        assert_eq!(
            outcome.json(),
            json!({"text": "/at/[redacted]?key=[redacted]"}),
            "{secret}"
        );
    }
}

#[test]
fn mcp_over_stdio_conforms() {
    let servers =
        "mcp_servers: {s: {command: [sh, server.sh], env: {TOKEN: '${{ secrets.TOKEN }}'}}}";
    conforms(
        "mcp: {server: s, tool: act}, not_applied: {tool_errors: true}",
        servers,
    );
}

#[test]
fn mcp_over_http_conforms() {
    let (service, headers) = (
        Server::start(mcp_service),
        "{Authorization: '${{ secrets.TOKEN }}'}",
    );
    let servers = format!(
        "mcp_servers: {{s: {{url: '{}', headers: {headers}}}}}",
        service.url()
    );
    conforms(
        "mcp: {server: s, tool: act}, not_applied: {tool_errors: true}",
        &servers,
    );
}

#[test]
fn files_conform_and_stay_under_their_root() {
    let holds_the_secret =
        "  other: {risk: read_only, command: [env], env: {TOKEN: '${{ secrets.TOKEN }}'}}";
    let project = bound(
        "read_only",
        "files: {root: data, action: read}",
        holds_the_secret,
    );
    project.write("data/answer", "fine");
    project.write("data/leak", SECRET);
    project.write("data/flood", "y".repeat(TOO_MUCH));
    project.write("outside", "private");
    std::os::unix::fs::symlink("../outside", project.root().join("data/link")).unwrap();
    reads_conform(&project);
    for path in [
        "../outside",
        "link",
        project.root().join("outside").to_str().unwrap(),
    ] {
        assert!(!ask(&project, path).exits(1).out.contains("private"));
    }
}

#[test]
#[ignore = "needs mcp-server-git on the PATH"]
fn the_reference_git_server_answers() {
    let project = Project::with(
        "steps:\n  status: {call: git.status, with: {repo_path: .}}\noutput: ${{ steps.status.output }}",
    );
    project.configure(
        "policy: [{allow: git.*}]\nmcp_servers: {git: {command: [mcp-server-git]}}\n\
         capabilities: {git.status: {risk: read_only, mcp: {server: git, tool: git_status}}}",
    );
    assert!(
        std::process::Command::new("git")
            .args(["init", "-q"])
            .arg(project.root())
            .status()
            .unwrap()
            .success()
    );
    project.cli("run flow").exits(0).tells("stipule.yaml");
}
