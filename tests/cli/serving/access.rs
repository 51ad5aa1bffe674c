//! Who gets in, and what they may do.

use reqwest::Method;
use serde_json::json;

use super::{Served, TOKEN, address, project, send, start};
use crate::support::{Project, eventually, finish};

const TOKENS: &str = "server:
  tokens:
    - {principal: shop, token_env: SHOP, may: [run]}
    - {principal: alice, token_env: ALICE, may: [read, approve]}
    - {principal: bob, token_env: BOB, may: [run, read, approve]}";

fn with_tokens(project: &Project) -> Served {
    project.configure(TOKENS);
    let tokens = [
        ("SHOP", "shop"),
        ("ALICE", "alice"),
        ("BOB", "bob"),
        ("STIPULE_TOKEN", TOKEN),
    ];
    Served::start(project.command("serve --port 0").envs(tokens))
}

#[test]
fn every_path_but_one_needs_a_token() {
    let project = project();
    let server = Served::new(&project, "");
    let document = server.get("/openapi.json").is(200);
    let described = document["paths"]
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .filter(|path| *path != "/healthz");
    for path in described.chain([
        "/openapi.json",
        "/mcp",
        "/nowhere",
        &format!("/api/runs?token={TOKEN}"),
    ]) {
        for method in [Method::GET, Method::POST] {
            send(server.bare(method.clone(), path)).refuses(401, "token");
            send(server.bare(method, path).bearer_auth("")).refuses(401, "token");
        }
    }
    assert_eq!(
        ["/healthz", "/"].map(|path| send(server.bare(Method::GET, path)).status),
        [200, 401]
    );
}

#[test]
fn without_a_token_one_is_made_and_printed_in_a_link() {
    let project = project();
    let mut server = Served::start(project.command("serve --port 0").env("STIPULE_TOKEN", ""));
    let line = server.lines.next().unwrap().unwrap();
    let (_, token) = line.split_once("/?token=").unwrap();
    assert_eq!(
        send(server.bare(Method::GET, &format!("/?token={token}"))).status,
        200
    );
    assert_eq!(
        send(server.bare(Method::GET, "/api/me").bearer_auth(token)).is(200)["principal"],
        crate::support::user()
    );
}

#[test]
fn other_hosts_and_origins_are_refused() {
    let project = project();
    let server = Served::new(&project, "--allow-host flows.example");
    let with = |name: &str, value: &str| {
        send(
            server
                .bare(Method::GET, "/api/runs")
                .bearer_auth(TOKEN)
                .header(name, value),
        )
    };
    for host in [
        "evil.example",
        "localhost.evil.example",
        "127.0.0.1.evil.example:80",
        "192.0.2.1",
    ] {
        with("host", host).refuses(403, "does not answer for");
    }
    for origin in ["https://evil.example", "null", "http://127.0.0.1:1"] {
        with("origin", origin).refuses(403, "may not call");
    }
    for (name, value) in [
        ("host", "LocalHost:1"),
        ("host", "[::1]"),
        ("host", "flows.example"),
        ("origin", &server.url),
    ] {
        with(name, value).is(200);
    }
}

#[test]
fn the_token_sets_the_principal_and_its_rights() {
    let project = project();
    let server = with_tokens(&project);
    let begin = |token| {
        send(
            server
                .posting(token, "/api/runs?wait=true", start("gated", "hi"))
                .header("idempotency-key", "k"),
        )
    };
    let (run, other) = (begin("shop").is(200), begin("bob").is(200));
    let principal = |run| server.get(&address(run)).is(200)["principal"].clone();
    assert_eq!([principal(&run), principal(&other)], ["shop", "bob"]);
    begin("alice").refuses(403, "lacks the right `run`");
    send(server.bare(Method::GET, &address(&run)).bearer_auth("shop"))
        .refuses(403, "lacks the right `read`");
    let ask = |token, run, what| {
        send(server.posting(token, &format!("{}/{what}", address(run)), json!({})))
    };
    ask("shop", &other, "cancel").refuses(403, "lacks the right `read`");
    ask("shop", &run, "approve").refuses(403, "lacks the right `approve`");
    ask("bob", &run, "approve").refuses(403, "`bob` may not answer this");
    assert_eq!(
        ask("alice", &run, "approve?wait=true").is(200)["steps"]["ok"]["output"]["by"],
        "alice"
    );
    for path in ["/api/feedback", "/api/rollouts/echo/promote", "/mcp"] {
        send(server.posting("alice", path, json!({}))).refuses(403, "lacks the right");
    }
}

#[test]
fn a_token_is_revoked_even_while_the_project_has_mistakes() {
    let project = project();
    let server = with_tokens(&project);
    let run = server.run("gated", "hi");
    let events = server
        .bare(Method::GET, &format!("{run}/events"))
        .bearer_auth("bob")
        .send()
        .unwrap();
    project.write("workflows/flow.yaml", "steps: [");
    project.configure(TOKENS.rsplit_once('\n').unwrap().0);
    eventually(|| send(server.bare(Method::GET, "/api/me").bearer_auth("bob")).status == 401);
    send(server.posting("alice", &format!("{run}/approve"), json!({}))).is(200);
    assert!(!events.text().unwrap().contains(r#""answered""#));
}

#[test]
fn tokens_that_are_amiss_keep_it_from_starting() {
    let project = project();
    project.configure(TOKENS);
    let start = |options: &str, bob| {
        finish(
            project.command(&format!("serve --port 0 {options}")).envs([
                ("SHOP", "s"),
                ("ALICE", "a"),
                ("BOB", bob),
            ]),
            "",
        )
        .exits(2)
    };
    start("", " ").tells("the token of `bob`, in `BOB`, is not set");
    start("", "a").tells("is also the token of `alice`");
    start("--host 0.0.0.0 --working-copy", "b").tells("fewer than 16 characters");
    project.configure("server: {tokens: [{principal: a, token_env: sk-12345, may: [reed]}]}");
    assert!(
        !project
            .cli("check")
            .exits(2)
            .tells("did you mean `read`")
            .err
            .contains("sk-12345\n")
    );
}

#[test]
fn off_loopback_only_published_skills_are_served() {
    let project = project();
    project
        .cli("serve --port 0 --host 0.0.0.0")
        .exits(2)
        .tells("uses the unpublished `echo`");
    Served::new(&project, "--host 0.0.0.0 --working-copy").run("flow", "hi");
    project.cli("skills publish echo").exits(0);
    Served::new(&project, "--host 0.0.0.0").run("flow", "hi");
}

#[test]
fn one_who_may_only_approve_finds_their_own_and_sees_nothing_else() {
    let project = project();
    project.configure("server: {tokens: [{principal: alice, token_env: ALICE, may: [approve]}]}");
    project.write(
        "workflows/other.yaml",
        "steps: {ok: {approval: 'Go?', approvers: [carol]}}",
    );
    let run = address(
        &project
            .cli("run gated --set text=confidential --json")
            .exits(3)
            .json(),
    );
    project
        .pipe(&"{}\n".repeat(101), "run other --batch -")
        .exits(3);
    let server = Served::start(project.command("serve --port 0").env("ALICE", "alice"));
    assert_eq!(
        send(server.bare(Method::GET, "/api/inbox").bearer_auth("alice"))
            .is(200)
            .as_array()
            .unwrap()
            .len(),
        1
    );
    let answer =
        send(server.posting("alice", &format!("{run}/approve?wait=true"), json!({}))).is(200);
    assert!(answer["status"] == "succeeded" && !answer.to_string().contains("confidential"));
}
