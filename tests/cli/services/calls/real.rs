//! Servers on the official MCP SDKs, and an OAuth server on Authlib.

use std::net::{TcpListener, TcpStream};
use std::process::Stdio;

use serde_json::{Value, json};

use super::auth::oauth;
use super::{FAILED, assert_not_stored, output, project_with, run, run_with};
use crate::support::{Project, Running, eventually};

const PYTHON_SERVER: [&str; 2] = [
    "python3",
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_servers/server.py"),
];
const NODE_SERVER: [&str; 2] = [
    "node",
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mcp_servers/server.js"),
];
const OAUTH_SERVER: [&str; 2] = [
    "python3",
    concat!(env!("CARGO_MANIFEST_DIR"), "/tests/oauth_server.py"),
];

/// Calls each tool, and the two that give lists with 0, 1 and 2 items.
const TOUR: &str = "
steps:
  typed: {call: typed, for_each: [0, 1, 2], with: {count: '${{ item }}'}}
  untyped: {call: untyped, for_each: [0, 1, 2], with: {count: '${{ item }}'}}
  mixed: {call: mixed}
  odd: {call: odd}
  broken: {call: api, on_error: continue}
";

struct Listening {
    url: String,
    _process: Running,
    _folder: Project,
}

fn listen([program, script]: [&str; 2], arguments: &[&str]) -> Listening {
    let folder = project_with("", "");
    let address = TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap();

    let mut command = folder.program(program);
    command
        .args([script, &address.port().to_string()])
        .args(arguments)
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let process = Running(command.spawn().unwrap());
    eventually(|| TcpStream::connect(address).is_ok());

    Listening {
        url: format!("http://{address}"),
        _process: process,
        _folder: folder,
    }
}

/// Returns the output of the tool `odd`, which differs between the languages.
fn tour(server: &str) -> Value {
    let mut more = String::new();
    for (tool, keys) in [
        ("typed", "output_schema: {type: array}"),
        ("untyped", "output_schema: {type: array}"),
        ("mixed", ""),
        ("odd", ""),
    ] {
        more +=
            &format!("  {tool}: {{risk: read_only, mcp: {{server: s, tool: {tool}}}, {keys}}}\n");
    }
    more += &format!("mcp_servers: {{s: {{{server}}}}}");
    let project = project_with("risk: read_only, mcp: {server: s, tool: broken}", &more);
    project.write("workflows/flow.yaml", TOUR);

    let mut steps = run(&project).exits(0).json()["steps"].take();
    let lists = json!([[], [{"id": 0}], [{"id": 0}, {"id": 1}]]);
    assert_eq!(steps["typed"]["output"], lists);
    assert_eq!(steps["untyped"]["output"], lists);

    let mixed = &steps["mixed"]["output"];
    assert_eq!(mixed["text"], "fetched");
    assert_eq!(mixed["attachments"][0]["resource"]["text"], "THE BODY");
    assert_eq!(mixed["attachments"][1]["uri"], "repo://more.md");
    assert_eq!(mixed["attachments"][2]["mimeType"], "image/png");

    assert!(
        steps["broken"]["error"]
            .to_string()
            .contains("the ledger is locked"),
        "{steps}"
    );
    steps["odd"]["output"].take()
}

fn tour_both_transports(server: [&str; 2], odd: Value) {
    assert_eq!(tour(&format!("command: {server:?}")), odd);

    let listening = listen(server, &[]);
    assert_eq!(tour(&format!("url: '{}/mcp'", listening.url)), odd);

    let servers = format!("mcp_servers: {{s: {{url: '{}/wrong'}}}}", listening.url);
    run(&project_with(
        "risk: write, mcp: {server: s, tool: odd}",
        &servers,
    ))
    .exits(FAILED)
    .tells("404")
    .tells("`/mcp`");
}

#[test]
#[ignore = "needs Python with mcp"]
fn a_server_on_the_python_sdk_works() {
    tour_both_transports(PYTHON_SERVER, json!({"id": "89470000000123456789"}));
}

#[test]
#[ignore = "needs Node.js, and `npm ci` in tests/mcp_servers"]
fn a_server_on_the_typescript_sdk_works() {
    tour_both_transports(NODE_SERVER, json!({"text": "cut \u{fffd}"}));
}

#[test]
#[ignore = "needs Python with Authlib and Flask"]
fn authlib_gives_tokens_for_either_kind_of_client() {
    for method in ["client_secret_basic", "client_secret_post"] {
        let server = listen(OAUTH_SERVER, &[method]);
        let bound = |scope: &str| {
            let auth = oauth(&format!("{}/token", server.url), scope);
            project_with(
                &format!(
                    "risk: read_only, http: {{url: '{}/orders', {auth}, paginate: {{}}}}",
                    server.url
                ),
                "",
            )
        };

        // The server revokes the first token after the second page.
        let mut project = bound("scope: orders");
        assert_eq!(
            output(&project),
            json!([1, 2, 3, "[redacted]", {"tokens": 2}])
        );
        assert_not_stored(&project, "made-up");

        run(&bound("scope: payroll"))
            .exits(FAILED)
            .tells("invalid_scope");
        run(&bound("scope: profile"))
            .exits(FAILED)
            .tells("403")
            .tells("insufficient_scope");

        project
            .environment
            .push(("SECRET", "another secret".to_owned()));
        run(&project)
            .exits(FAILED)
            .tells("invalid_client")
            .tells("check `client_id` and `client_secret`");
    }
}

#[test]
#[ignore = "needs Python with mcp, Authlib and Flask"]
fn a_protected_server_on_the_python_sdk_takes_authlibs_tokens() {
    let issuer = listen(OAUTH_SERVER, &["client_secret_basic"]);
    let server = listen(PYTHON_SERVER, &[&issuer.url]);
    let with_auth = |auth: &str| {
        let servers = format!("mcp_servers: {{s: {{url: '{}/mcp', {auth}}}}}", server.url);
        run_with(
            &project_with("risk: write, mcp: {server: s, tool: typed}", &servers),
            r#"{"count": 1}"#,
        )
    };

    let granted = with_auth(&oauth(&format!("{}/token", issuer.url), "scope: orders")).exits(0);
    assert_eq!(granted.json()["output"], json!({"result": [{"id": 0}]}));
    with_auth("").exits(FAILED).tells("401").tells("`auth`");
}
