//! Calls to servers on the official MCP SDKs, and to an OAuth server on Authlib.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use indoc::indoc;
use serde_json::{Value, json};

use super::auth::oauth;
use super::{
    FAILED, SECRET, assert_fails, http_capability, mcp_capability, mcp_server_settings, output,
    project_with, project_with_mcp_server, project_with_settings, run, run_with,
};
use crate::services::{assert_not_stored, indent};
use crate::support::{Project, Running, assert_contains, eventually};

/// A script that takes its port as its first argument.
#[derive(Clone, Copy)]
struct Script {
    interpreter: &'static str,
    path: &'static str,
}

const PYTHON_SERVER: Script = Script {
    interpreter: "python3",
    path: concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_servers/server.py"),
};
const NODE_SERVER: Script = Script {
    interpreter: "node",
    path: concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_servers/server.js"),
};
const OAUTH_SERVER: Script = Script {
    interpreter: "python3",
    path: concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oauth_server.py"),
};

/// The capabilities beside `api`, which is bound to the tool `broken`.
const TOOLS: &str = indoc! {"
    typed:
      risk: read_only
      mcp: {server: s, tool: typed}
      output_schema: {type: array}
    untyped:
      risk: read_only
      mcp: {server: s, tool: untyped}
      output_schema: {type: array}
    mixed:
      risk: read_only
      mcp: {server: s, tool: mixed}
    odd:
      risk: read_only
      mcp: {server: s, tool: odd}
"};

/// Calls each tool. The two that return lists are asked for 0, 1 and 2 items.
const CALL_EVERY_TOOL: &str = indoc! {"
    steps:
      typed:
        call: typed
        for_each: [0, 1, 2]
        with:
          count: ${{ item }}
      untyped:
        call: untyped
        for_each: [0, 1, 2]
        with:
          count: ${{ item }}
      mixed:
        call: mixed
      odd:
        call: odd
      broken:
        call: api
        on_error: continue
"};

/// A script that serves HTTP until this is dropped.
struct HttpServer {
    url: String,
    _process: Running,
    _folder: Project,
}

impl HttpServer {
    fn start(script: Script, arguments: &[&str]) -> Self {
        let folder = Project::empty();
        let free_address = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();

        let child = folder
            .program(script.interpreter)
            .arg(script.path)
            .arg(free_address.port().to_string())
            .args(arguments)
            .env("SECRET", SECRET)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let process = Running(child);
        eventually(|| TcpStream::connect(free_address).is_ok());

        Self {
            url: format!("http://{free_address}"),
            _process: process,
            _folder: folder,
        }
    }
}

/// Calls every tool of a server. The output of the tool `odd` differs between the languages.
#[track_caller]
fn assert_every_tool_works(server_keys: &str, odd_output: &Value) {
    let settings = format!("{}\n{}", indent(TOOLS, 2), mcp_server_settings(server_keys));
    let project = project_with_settings(&mcp_capability("read_only", "broken"), &settings);
    project.write_workflow("flow", CALL_EVERY_TOOL);

    let steps = run(&project).exits(0).json()["steps"].take();

    let lists = json!([[], [{"id": 0}], [{"id": 0}, {"id": 1}]]);
    assert_eq!(steps["typed"]["output"], lists);
    assert_eq!(steps["untyped"]["output"], lists);

    let mixed = &steps["mixed"]["output"];
    assert_eq!(mixed["text"], "fetched");
    assert_eq!(mixed["attachments"][0]["resource"]["text"], "THE BODY");
    assert_eq!(mixed["attachments"][1]["uri"], "repo://more.md");
    assert_eq!(mixed["attachments"][2]["mimeType"], "image/png");

    assert_eq!(steps["odd"]["output"], *odd_output);
    assert_contains(
        &steps["broken"]["error"].to_string(),
        "the ledger is locked",
    );
}

fn assert_works_on_both_transports(script: Script, odd_output: &Value) {
    let over_stdio = format!("command: [{}, {:?}]", script.interpreter, script.path);
    assert_every_tool_works(&over_stdio, odd_output);

    let server = HttpServer::start(script, &[]);
    let over_http = format!("url: '{}/mcp'", server.url);
    assert_every_tool_works(&over_http, odd_output);

    let wrong_path = format!("url: '{}/wrong'", server.url);
    let project = project_with_mcp_server(&mcp_capability("write", "odd"), &wrong_path);
    run(&project).exits(FAILED).prints("404").prints("`/mcp`");
}

#[test]
#[ignore = "needs Python with mcp"]
fn a_server_on_the_python_sdk_works() {
    assert_works_on_both_transports(PYTHON_SERVER, &json!({"id": "89470000000123456789"}));
}

#[test]
#[ignore = "needs Node.js, and `npm ci` in tests/mcp_servers"]
fn a_server_on_the_typescript_sdk_works() {
    assert_works_on_both_transports(NODE_SERVER, &json!({"text": "cut \u{fffd}"}));
}

/// Creates a project that reads all pages of the OAuth server's orders, with a token for `scope`.
fn reading_orders(server: &HttpServer, scope: &str) -> Project {
    let auth = oauth(&format!("{}/token", server.url), &format!("scope: {scope}"));
    let url = format!("{}/orders", server.url);
    project_with(&http_capability(
        "read_only",
        &url,
        &(auth + "paginate: {}"),
    ))
}

#[test]
#[ignore = "needs Python with Authlib and Flask"]
fn authlib_gives_tokens_for_either_kind_of_client() {
    for method in ["client_secret_basic", "client_secret_post"] {
        let server = HttpServer::start(OAUTH_SERVER, &[method]);

        // The server revokes the first token after the second page.
        let mut project = reading_orders(&server, "orders");
        assert_eq!(
            output(&project),
            json!([1, 2, 3, "[redacted]", {"tokens": 2}])
        );
        assert_not_stored(&project, "made-up");

        let unknown_scope = reading_orders(&server, "payroll");
        assert_fails(&unknown_scope, "invalid_scope");

        let wrong_scope = reading_orders(&server, "profile");
        run(&wrong_scope)
            .exits(FAILED)
            .prints("403")
            .prints("insufficient_scope");

        project
            .environment
            .push(("SECRET", "another secret".to_owned()));
        run(&project)
            .exits(FAILED)
            .prints("invalid_client")
            .prints("check `client_id` and `client_secret`");
    }
}

#[test]
#[ignore = "needs Python with mcp, Authlib and Flask"]
fn a_protected_server_on_the_python_sdk_takes_authlibs_tokens() {
    let issuer = HttpServer::start(OAUTH_SERVER, &["client_secret_basic"]);
    let server = HttpServer::start(PYTHON_SERVER, &[&issuer.url]);
    let call_with_auth = |auth: &str| {
        let server_keys = format!("url: '{}/mcp'\n{auth}", server.url);
        let project = project_with_mcp_server(&mcp_capability("write", "typed"), &server_keys);
        run_with(&project, r#"{"count": 1}"#)
    };

    let auth = oauth(&format!("{}/token", issuer.url), "scope: orders");
    let run = call_with_auth(&auth).exits(0).json();
    assert_eq!(run["output"], json!({"result": [{"id": 0}]}));

    call_with_auth("")
        .exits(FAILED)
        .prints("401")
        .prints("`auth`");
}
