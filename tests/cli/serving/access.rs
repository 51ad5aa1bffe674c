//! Who may use the server, and what each token allows.

use indoc::indoc;
use reqwest::Method;
use serde_json::json;

use super::{ApiServer, TOKEN, project, run_body, run_path, send};
use crate::support::{Project, array, assert_lacks, eventually, user};

const TOKEN_SETTINGS: &str = indoc! {"
    server:
      tokens:
        - {principal: shop, token_env: SHOP, may: [run]}
        - {principal: alice, token_env: ALICE, may: [read, approve]}
        - {principal: bob, token_env: BOB, may: [run, read, approve]}
"};

/// Serves a project to three principals, each of whose token is their name.
fn serve_with_tokens(project: &Project) -> ApiServer {
    project.configure(TOKEN_SETTINGS);
    let mut command = project.command("serve --port 0");
    command
        .env("SHOP", "shop")
        .env("ALICE", "alice")
        .env("BOB", "bob")
        .env("STIPULE_TOKEN", TOKEN);
    ApiServer::start(&mut command)
}

#[test]
fn every_path_but_the_health_check_needs_a_token() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let openapi = server.get("/openapi.json").expect_status(200);
    let token_in_query = format!("/api/runs?token={TOKEN}");

    let documented = openapi["paths"].as_object().unwrap();
    let mut paths: Vec<&str> = documented.keys().map(String::as_str).collect();
    paths.retain(|path| *path != "/healthz");
    paths.extend(["/openapi.json", "/mcp", "/nowhere", &token_in_query]);

    for path in paths {
        for method in [Method::GET, Method::POST] {
            send(server.request(method.clone(), path)).refuses(401, "token");
            send(server.request(method, path).bearer_auth("")).refuses(401, "token");
        }
    }
    send(server.request(Method::GET, "/")).expect_status(401);
    send(server.request(Method::GET, "/healthz")).expect_status(200);
}

#[test]
fn without_a_token_one_is_made_and_printed_in_a_link() {
    let project = project();
    let mut server = ApiServer::start(project.command("serve --port 0").env("STIPULE_TOKEN", ""));

    let link = server.stdout.next().unwrap().unwrap();
    let (_, token) = link.split_once("/?token=").unwrap();

    send(server.request(Method::GET, &format!("/?token={token}"))).expect_status(200);
    let me = server.get_as(token, "/api/me").expect_status(200);
    assert_eq!(me["principal"], user());
}

#[test]
fn other_hosts_and_origins_are_refused() {
    let project = project();
    let server = ApiServer::new(&project, "--allow-host flows.example");
    let get_with_header =
        |name: &str, value: &str| send(server.get_request(TOKEN, "/api/runs").header(name, value));

    for host in [
        "evil.example",
        "localhost.evil.example",
        "127.0.0.1.evil.example:80",
        "192.0.2.1",
    ] {
        get_with_header("host", host).refuses(403, "does not accept requests for");
    }
    for origin in ["https://evil.example", "null", "http://127.0.0.1:1"] {
        get_with_header("origin", origin).refuses(403, "may not call");
    }

    for host in ["LocalHost:1", "[::1]", "flows.example"] {
        get_with_header("host", host).expect_status(200);
    }
    get_with_header("origin", &server.url).expect_status(200);
}

#[test]
fn the_token_sets_the_principal_and_its_rights() {
    let project = project();
    let server = serve_with_tokens(&project);
    let start_as = |token: &str| {
        let request = server.post_request(token, "/api/runs?wait=true", run_body("gated", "hi"));
        send(request.header("idempotency-key", "k"))
    };
    let act_as = |token: &str, run: &str, action: &str| {
        server.post_as(token, &format!("{run}/{action}"), json!({}))
    };

    // The same idempotency key gives each principal a run of their own.
    let shops_run = run_path(&start_as("shop").expect_status(200));
    let bobs_run = run_path(&start_as("bob").expect_status(200));
    assert_eq!(
        server.get(&shops_run).expect_status(200)["principal"],
        "shop"
    );
    assert_eq!(server.get(&bobs_run).expect_status(200)["principal"], "bob");

    start_as("alice").refuses(403, "lacks the right `run`");
    server
        .get_as("shop", &shops_run)
        .refuses(403, "lacks the right `read`");
    act_as("shop", &bobs_run, "cancel").refuses(403, "lacks the right `read`");
    act_as("shop", &shops_run, "approve").refuses(403, "lacks the right `approve`");
    act_as("bob", &shops_run, "approve").refuses(403, "`bob` may not answer this");

    let approved = act_as("alice", &shops_run, "approve?wait=true").expect_status(200);
    assert_eq!(approved["steps"]["ok"]["output"]["by"], "alice");

    for path in ["/api/feedback", "/api/rollouts/echo/promote", "/mcp"] {
        server
            .post_as("alice", path, json!({}))
            .refuses(403, "lacks the right");
    }
}

#[test]
fn a_token_is_revoked_even_while_the_project_has_mistakes() {
    let project = project();
    let server = serve_with_tokens(&project);
    let run = server.run("gated", "hi");
    let bobs_events = server
        .get_request("bob", &format!("{run}/events"))
        .send()
        .unwrap();

    project.write_workflow("flow", "steps: [");
    let bobs_entry = "- {principal: bob, token_env: BOB, may: [run, read, approve]}";
    project.edit("stipule.yaml", bobs_entry, "");
    eventually(|| server.get_as("bob", "/api/me").status == 401);

    // The stream that Bob has open gets no later event.
    server
        .post_as("alice", &format!("{run}/approve"), json!({}))
        .expect_status(200);
    assert_lacks(&bobs_events.text().unwrap(), r#""answered""#);
}

#[test]
fn the_server_does_not_start_with_a_missing_shared_or_weak_token() {
    let project = project();
    project.configure(TOKEN_SETTINGS);
    let serve = |options: &str, bobs_token: &str| {
        let tokens = [("SHOP", "s"), ("ALICE", "a"), ("BOB", bobs_token)];
        project.cli_with_env(&format!("serve --port 0 {options}"), &tokens)
    };

    serve("", " ")
        .exits(2)
        .prints("the token of `bob`, in `BOB`, is not set");
    serve("", "a")
        .exits(2)
        .prints("is also the token of `alice`");
    serve("--host 0.0.0.0 --working-copy", "b")
        .exits(2)
        .prints("fewer than 16 characters");
}

#[test]
fn check_finds_a_misspelled_right_and_does_not_repeat_a_pasted_token() {
    let project = project();
    project.configure(indoc! {"
        server:
          tokens:
            - {principal: a, token_env: sk-12345, may: [reed]}
    "});

    project
        .cli("check")
        .exits(2)
        .prints("did you mean `read`")
        .omits("sk-12345\n");
}

#[test]
fn off_loopback_only_published_skills_are_served() {
    let project = project();

    project
        .cli("serve --port 0 --host 0.0.0.0")
        .exits(2)
        .prints("uses the unpublished `echo`");
    ApiServer::new(&project, "--host 0.0.0.0 --working-copy").run("flow", "hi");

    project.cli("skills publish echo").exits(0);
    ApiServer::new(&project, "--host 0.0.0.0").run("flow", "hi");
}

#[test]
fn a_user_who_may_only_approve_finds_their_own_approvals_and_sees_nothing_else() {
    let project = project();
    project.configure(indoc! {"
        server:
          tokens:
            - {principal: alice, token_env: ALICE, may: [approve]}
    "});
    let for_carol = indoc! {"
        steps:
          ok:
            approval: Go?
            approvers: [carol]
    "};
    project.write_workflow("other", for_carol);

    // More than a page of newer approvals are for someone else.
    let run = project
        .cli("run gated --set text=confidential --json")
        .exits(3)
        .json();
    project
        .pipe(&"{}\n".repeat(101), "run other --batch -")
        .exits(3);
    let server = ApiServer::start(project.command("serve --port 0").env("ALICE", "alice"));

    let inbox = server.get_as("alice", "/api/inbox").expect_status(200);
    assert_eq!(array(&inbox).len(), 1);

    let approve = format!("{}/approve?wait=true", run_path(&run));
    let approved = server
        .post_as("alice", &approve, json!({}))
        .expect_status(200);
    assert_eq!(approved["status"], "succeeded");
    assert_lacks(&approved.to_string(), "confidential");
}
