//! One suite that every capability adapter passes.
//!
//! Each adapter is bound to a tool with one argument, `path`, which says how the tool behaves:
//!
//! | `path` | The tool |
//! |---|---|
//! | `answer` | returns a valid result |
//! | `leak` | returns its secret |
//! | `refuse` | fails without acting, and quotes its secret |
//! | `misshape` | returns a result that does not fit the schema |
//! | `garble` | returns something that is not JSON |
//! | `flood` | returns more than the limit |
//! | `vanish` | dies |
//! | `hang` | never returns |

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use crate::support::{
    Outcome, Project, ScriptedServer, TEXT_SCHEMA, assert_contains, no_reply, string,
};

const SECRET: &str = "s3cret-token";
/// The expression through which settings refer to [`SECRET`].
const SECRET_REFERENCE: &str = "${{ secrets.TOKEN }}";
/// A size in bytes that is above the limit for a result.
const OVERSIZED: usize = 17 << 20;

/// The tool as a command.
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

/// The tool as an MCP server over stdio.
///
/// It speaks the protocol that starts with `initialize`, and lists its tool on a second page.
const MCP_SERVER: &str = r#"
send() { echo "{\"jsonrpc\": \"2.0\", \"id\": $id, \"$1\": $2}"; }
reply() { send result "$1"; }
text() { reply "{\"content\": [{\"type\": \"text\", \"text\": \"$1\"}], \"isError\": $2}"; }
about='"capabilities": {"tools": {}}, "serverInfo": {"name": "s", "version": "1"}'

while read -r line; do
  id=$(printf %s "$line" | sed -n 's/.*"id":\([0-9]*\).*/\1/p')
  case "$line" in
    *notifications/*) ;;
    *'"initialize"'*) reply "{\"protocolVersion\": \"2025-06-18\", $about}" ;;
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
    *) send error '{"code": -32601, "message": "unknown"}' ;;
  esac
done
"#;

/// The binding of the tool of the MCP server `s`.
const MCP_BINDING: &str = "mcp: {server: s, tool: act}, not_applied: {tool_errors: true}";

/// The tool as a web service.
fn web_service(arguments: &Value) -> ResponseTemplate {
    let returns = |text: Value| ResponseTemplate::new(200).set_body_json(json!({"text": text}));
    match string(&arguments["path"]) {
        "answer" => returns("fine".into()),
        "leak" => returns(SECRET.into()),
        "refuse" => ResponseTemplate::new(422).set_body_string(format!("no, {SECRET}")),
        "misshape" => returns(7.into()),
        "garble" => ResponseTemplate::new(200).set_body_raw("<html>", "application/json"),
        "flood" => returns("y".repeat(OVERSIZED).into()),
        "vanish" => ResponseTemplate::new(502),
        _ => no_reply(),
    }
}

/// The tool, named `act`, as an MCP server over HTTP.
pub(crate) fn mcp_service(request: &Value) -> ResponseTemplate {
    let Some(method) = request["method"].as_str() else {
        return ResponseTemplate::new(405);
    };
    let is_first_page = request["params"]["cursor"].is_null();

    let result = match method {
        "initialize" => json!({
            "protocolVersion": "2025-06-18",
            "capabilities": {},
            "serverInfo": {"name": "s", "version": "1"},
        }),
        "notifications/initialized" => return ResponseTemplate::new(202),
        "tools/list" if is_first_page => json!({"tools": [], "nextCursor": "2"}),
        "tools/list" => json!({"tools": [{"name": "act", "inputSchema": {"type": "object"}}]}),
        _ => return call_mcp_tool(request),
    };
    rpc_response(request, "result", result)
}

fn call_mcp_tool(request: &Value) -> ResponseTemplate {
    let arguments = &request["params"]["arguments"];
    let Some(behaviour) = arguments["path"].as_str() else {
        let error = json!({"code": -32601, "message": "unknown"});
        return rpc_response(request, "error", error);
    };

    let content = |text: &str| json!([{"type": "text", "text": text}]);
    let result = match behaviour {
        "answer" => json!({"content": content("fine"), "isError": false}),
        "leak" => json!({"content": content(SECRET), "isError": false}),
        "refuse" => json!({"content": content(&format!("no, {SECRET}")), "isError": true}),
        "misshape" => json!({"content": [], "structuredContent": {"text": 7}}),
        _ => return web_service(arguments),
    };
    rpc_response(request, "result", result)
}

fn rpc_response(request: &Value, key: &str, value: Value) -> ResponseTemplate {
    let response = json!({"jsonrpc": "2.0", "id": request["id"], key: value});
    ResponseTemplate::new(200).set_body_json(response)
}

/// Creates a project whose workflow makes one call to a capability with this binding.
fn project_with_binding(risk: &str, binding: &str, extra_settings: &str) -> Project {
    let project = Project::with_workflow(indoc! {"
        steps:
          act:
            call: thing
            with:
              path: ${{ input.behaviour }}
        output: ${{ steps.act.output }}
    "});
    project.configure(&formatdoc! {"
        policy:
          - allow: thing
        capabilities:
          thing: {{risk: {risk}, timeout: 3s, output_schema: {TEXT_SCHEMA}, {binding}}}
        {extra_settings}
    "});
    project.write("command.sh", COMMAND);
    project.write("server.sh", MCP_SERVER);
    project
}

/// Calls the tool, and asserts that the secret is neither printed nor recorded.
#[track_caller]
fn call_tool(project: &Project, behaviour: &str) -> Outcome {
    let command = format!("run flow --json --set behaviour={behaviour}");
    let outcome = project.cli_with_env(&command, &[("TOKEN", SECRET)]);

    project.cli("why --json").omits(SECRET);
    outcome.omits(SECRET)
}

fn assert_reads_conform(project: &Project) {
    let answered = call_tool(project, "answer").exits(0).json();
    assert_eq!(answered["output"], json!({"text": "fine"}));

    let leaked = call_tool(project, "leak").exits(0).json();
    assert_eq!(leaked["output"], json!({"text": "[redacted]"}));

    for behaviour in ["refuse", "flood"] {
        let run = call_tool(project, behaviour).exits(1).json();
        assert_contains(&run["steps"]["act"]["error"].to_string(), "thing");
    }
}

fn assert_writes_conform(project: &Project) {
    call_tool(project, "refuse")
        .exits(1)
        .prints("no, [redacted]");

    for behaviour in ["misshape", "garble", "flood", "vanish", "hang"] {
        let outcome = call_tool(project, behaviour).exits(3);
        assert_contains(&outcome.stdout, "in_doubt");
    }
}

/// Runs the whole suite. The binding must declare that the failure of `refuse` has no effect.
fn assert_conforms(binding: &str, extra_settings: &str) {
    assert_reads_conform(&project_with_binding("read_only", binding, extra_settings));
    assert_writes_conform(&project_with_binding("write", binding, extra_settings));
}

#[test]
fn command_conforms() {
    let binding = "command: [sh, command.sh], \
                   env: {TOKEN: '${{ secrets.TOKEN }}'}, \
                   not_applied: {exit_codes: [1]}";

    assert_conforms(binding, "");
}

#[test]
fn http_conforms() {
    let service = ScriptedServer::start(web_service);
    let url = service.url();
    let headers = "{Authorization: '${{ secrets.TOKEN }}'}";
    let binding = format!("http: {{method: POST, url: '{url}', headers: {headers}}}");

    assert_conforms(&binding, "");
}

#[test]
fn a_secret_in_a_url_arrives_whole_and_does_not_come_back() {
    let service = ScriptedServer::echoing_urls();
    let origin = service.url();
    let binding = format!("http: {{url: '{origin}/at/{SECRET_REFERENCE}?key={SECRET_REFERENCE}'}}");
    let project = project_with_binding("read_only", &binding, "");

    for secret in ["ZQX/a b", "ZQX@s{w", "ZQX'b/c", "ZQXa#b", "ZQX+a&b=c?"] {
        let outcome = project.cli_with_env("run flow --set behaviour=x", &[("TOKEN", secret)]);

        let expected = json!({"text": "/at/[redacted]?key=[redacted]"});
        assert_eq!(outcome.exits(0).json(), expected, "{secret}");
    }
}

#[test]
fn mcp_over_stdio_conforms() {
    let servers = indoc! {"
        mcp_servers:
          s:
            command: [sh, server.sh]
            env:
              TOKEN: ${{ secrets.TOKEN }}
    "};

    assert_conforms(MCP_BINDING, servers);
}

#[test]
fn mcp_over_http_conforms() {
    let service = ScriptedServer::start(mcp_service);
    let url = service.url();
    let servers = formatdoc! {"
        mcp_servers:
          s:
            url: {url}
            headers:
              Authorization: {SECRET_REFERENCE}
    "};

    assert_conforms(MCP_BINDING, &servers);
}

#[test]
fn files_conform_and_stay_under_their_root() {
    // The files adapter has no secrets, so another capability makes the token one.
    let other_capability =
        "  other: {risk: read_only, command: [env], env: {TOKEN: '${{ secrets.TOKEN }}'}}";
    let binding = "files: {root: data, action: read}";
    let project = project_with_binding("read_only", binding, other_capability);
    project.write("data/answer", "fine");
    project.write("data/leak", SECRET);
    project.write("data/flood", "y".repeat(OVERSIZED));
    project.write("outside", "private");
    project.link("data/link", "../outside");

    assert_reads_conform(&project);

    let absolute = project.root().join("outside");
    for path in ["../outside", "link", absolute.to_str().unwrap()] {
        call_tool(&project, path).exits(1).omits("private");
    }
}

#[test]
#[ignore = "needs mcp-server-git on the PATH"]
fn the_reference_git_server_answers() {
    let project = Project::with_workflow(indoc! {"
        steps:
          status:
            call: git.status
            with: {repo_path: .}
        output: ${{ steps.status.output }}
    "});
    project.configure(indoc! {"
        policy:
          - allow: git.*
        mcp_servers:
          git:
            command: [mcp-server-git]
        capabilities:
          git.status:
            risk: read_only
            mcp: {server: git, tool: git_status}
    "});
    project.shell("git init -q").exits(0);

    project.cli("run flow").exits(0).prints("stipule.yaml");
}
