//! Files through the HTTP API and MCP.

use indoc::indoc;
use reqwest::Method;
use serde_json::{Value, json};

use crate::files_support::{file_value, inline, note, png, project};
use crate::serving::{ApiServer, Response, TOKEN, run_path, send};
use crate::support::{Project, array, assert_contains, string};

const TOKEN_SETTINGS: &str = indoc! {"
    server:
      tokens:
        - {principal: shop, token_env: SHOP, may: [run]}
        - {principal: bob, token_env: BOB, may: [run]}
        - {principal: alice, token_env: ALICE, may: [read]}
"};

/// Serves a project to three principals, each of whose token is their name.
fn serve_with_tokens(project: &mut Project) -> ApiServer {
    project.configure(TOKEN_SETTINGS);
    for variable in ["SHOP", "BOB", "ALICE"] {
        project
            .environment
            .push((variable, variable.to_lowercase()));
    }
    ApiServer::new(project, "")
}

fn upload(server: &ApiServer, token: &str, name: &str, bytes: impl Into<Vec<u8>>) -> Response {
    let request = server.request(Method::POST, &format!("/api/files?name={name}"));
    send(request.bearer_auth(token).body(bytes.into()))
}

fn start(server: &ApiServer, token: &str, workflow: &str, document: Value) -> Response {
    let body = json!({"workflow": workflow, "input": {"document": document}});
    server.post_as(token, "/api/runs?wait=true", body)
}

fn download_path(run: &Value, file: &Value) -> String {
    format!("{}/files/{}", run_path(run), string(&file["$file"]))
}

fn ask_mcp(server: &ApiServer, method: &str, params: Value) -> Value {
    let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
    let request = server
        .post_request(TOKEN, "/mcp", message)
        .header("accept", "application/json, text/event-stream");
    send(request).expect_status(200)["result"].clone()
}

#[test]
fn an_upload_serves_only_the_principal_who_made_it() {
    let mut project = project();
    let server = serve_with_tokens(&mut project);

    let file = upload(&server, "shop", "note.txt", "total 41").expect_status(200);
    assert_eq!(file, note());

    for workflow in ["flow", "loose"] {
        start(&server, "bob", workflow, note()).refuses(422, "you have not uploaded it");
    }
    let run = start(&server, "shop", "flow", file).expect_status(200);
    assert_eq!(run["output"], note());
    assert_eq!(project.model.count("total 41"), 1);
    upload(&server, "alice", "a.txt", "a").expect_status(403);
}

#[test]
fn a_caller_cannot_change_the_type_or_the_size_of_an_upload() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let mut file = upload(&server, TOKEN, "a.png", [0, 255, 0, 254]).expect_status(200);
    file["media_type"] = "image/png".into();
    file["bytes"] = 1.into();

    start(&server, TOKEN, "flow", file.clone()).refuses(422, "is application/octet-stream");
    let run = start(&server, TOKEN, "loose", file).expect_status(200);
    assert_eq!(run["output"]["document"]["bytes"], 4);
}

#[test]
fn the_server_reads_no_path_and_takes_no_digest() {
    let project = project();
    project.json("run flow --set document=note.txt");
    let server = ApiServer::new(&project, "");
    let absolute = project.root().join("note.txt");

    for document in [json!("note.txt"), json!({"$file": absolute})] {
        start(&server, TOKEN, "flow", document).refuses(422, "never read");
    }
    start(&server, TOKEN, "loose", json!([{"$file": "note.txt"}])).refuses(422, "`document[0]`");
    start(&server, TOKEN, "loose", note()).refuses(422, "you have not uploaded it");
    assert_eq!(server.list("/api/runs").len(), 1);
}

#[test]
fn a_large_file_passes_where_other_data_of_its_size_does_not() {
    let project = project();
    let server = ApiServer::new(&project, "--max-upload 4000000");
    let padding = "x".repeat(3_000_000);
    let image = png(&padding);
    let expected = file_value("a.png", "image/png", &image);

    let run = start(&server, TOKEN, "loose", inline("a.png", &image)).expect_status(200);
    assert_eq!(run["output"]["document"], expected);
    let uploaded = upload(&server, TOKEN, "a.png", image).expect_status(200);
    assert_eq!(uploaded, expected);

    start(&server, TOKEN, "loose", json!(padding)).refuses(413, "larger than 2097152 bytes");
    upload(&server, TOKEN, "a.txt", padding.repeat(2)).refuses(413, "larger than 4000000 bytes");
}

#[test]
fn an_empty_upload_and_a_form_are_refused() {
    let project = project();
    let server = ApiServer::new(&project, "");

    upload(&server, TOKEN, "a.txt", "").refuses(422, "cannot use `a.txt`: it is empty");
    let form = server
        .request(Method::POST, "/api/files")
        .bearer_auth(TOKEN)
        .header("content-type", "multipart/form-data; boundary=b")
        .body("--b--");
    send(form).refuses(415, "not a multipart form");
}

#[test]
fn an_idempotency_key_finds_its_run_in_whichever_form_the_file_comes() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let start_with_key = |document: Value| {
        let body = json!({"workflow": "flow", "input": {"document": document}});
        let request = server.post_request(TOKEN, "/api/runs?wait=true", body);
        send(request.header("idempotency-key", "k"))
    };
    let first = start_with_key(inline("note.txt", "total 41")).expect_status(200);

    let uploaded = upload(&server, TOKEN, "note.txt", "total 41").expect_status(200);
    for document in [inline("note.txt", "total 41"), uploaded] {
        let again = start_with_key(document).expect_status(200);
        assert_eq!(again["id"], first["id"]);
    }
    start_with_key(inline("note.txt", "total 42")).refuses(422, "different input");
}

#[test]
fn a_download_is_an_attachment_and_needs_a_run_that_holds_the_file() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let page = "<html><script>alert(1)</script></html>";
    let run = start(&server, TOKEN, "loose", inline("ä\".html", page)).expect_status(200);
    let other = start(&server, TOKEN, "loose", json!(1)).expect_status(200);
    let file = &run["output"]["document"];

    let response = server.get(&download_path(&run, file));

    assert_eq!(response.text, page);
    assert_eq!(response.headers["x-content-type-options"], "nosniff");
    assert_eq!(
        response.headers["content-disposition"],
        "attachment; filename=\"%C3%A4%22.html\"; filename*=UTF-8''%C3%A4%22.html"
    );
    let listed = server.list(&format!("{}/files", run_path(&run)));
    assert_eq!(json!(listed), json!([file]));
    server
        .get(&download_path(&other, file))
        .refuses(404, "has no file");
}

#[test]
fn without_the_right_to_read_a_caller_gets_only_the_files_of_its_own_output() {
    let mut project = project();
    let server = serve_with_tokens(&mut project);
    let done = start(&server, "shop", "flow", inline("note.txt", "total 41")).expect_status(200);
    let waiting = start(&server, "shop", "gated", inline("a.txt", "total 41")).expect_status(200);
    let status =
        |token: &str, run: &Value| server.get_as(token, &download_path(run, &note())).status;

    assert_eq!(status("shop", &done), 200);
    assert_eq!(status("shop", &waiting), 403);
    assert_eq!(status("bob", &done), 403);
    assert_eq!(status("alice", &waiting), 200);
}

#[test]
fn a_tool_asks_for_a_data_url_and_reads_no_path() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let call = |document: Value| {
        let params = json!({"name": "flow", "arguments": {"document": document}});
        ask_mcp(&server, "tools/call", params)
    };

    let listed = ask_mcp(&server, "tools/list", json!({}));
    let mut tools = array(&listed["tools"]).iter();
    let tool = tools.find(|tool| tool["name"] == "flow").unwrap();
    let document = &tool["inputSchema"]["properties"]["document"];
    assert_eq!(document["required"], json!(["$file"]));
    let description = string(&document["properties"]["$file"]["description"]);
    assert_contains(description, "data:TYPE;base64,DATA");
    assert_contains(description, "image/*, text/plain");

    let result = call(inline("note.txt", "total 41"));
    assert_eq!(result["structuredContent"], note());
    let refusal = call(json!({"$file": "note.txt"}));
    assert_contains(string(&refusal["content"][0]["text"]), "never read");
}
