//! `POST /hooks/NAME`: what it accepts, what it refuses, and what it takes for a redelivery.

use std::io::Cursor;

use reqwest::Method;
use reqwest::blocking::Body;
use serde_json::{Value, json};
use url::form_urlencoded;

use super::signing::Hook;
use super::{
    NEW_SECRET, SECRET, assert_not_stored, inputs, project_with_secrets, trigger_settings,
};
use crate::serving::{ApiServer, TOKEN, send};
use crate::support::{
    BINARY, CONSTANT, ECHO_HI, Project, assert_contains, assert_lacks, echo, eventually, no_reply,
    pluck, race,
};

const SCHEMES: [&str; 5] = ["standard", "github", "stripe", "slack", "token"];
const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";

fn project() -> Project {
    let project = project_with_secrets(CONSTANT);
    project.configure(&trigger_settings());
    project
}

/// Returns a delivery that has this id wherever a scheme looks for one.
fn delivery(scheme: &'static str, id: &str) -> Hook {
    let body = format!("{{\"id\":  \"{id}\", \"event_id\": \"{id}\", \"text\": \"größe\"}}\r\n");
    Hook::new(scheme, id, body)
}

fn form(fields: &[(&str, &str)]) -> String {
    let mut serializer = form_urlencoded::Serializer::new(String::new());
    serializer.extend_pairs(fields).finish()
}

fn bodies(project: &Project) -> Vec<Value> {
    pluck(&inputs(project), "/body")
}

fn run_count(project: &Project) -> usize {
    project.list("runs list").len()
}

#[test]
fn each_delivery_starts_one_run_however_often_it_comes() {
    let project = project();
    let server = ApiServer::new(&project, "");

    for (index, scheme) in SCHEMES.into_iter().enumerate() {
        let first = delivery(scheme, "evt_1");
        race(4, || first.send(&server).expect_status(200));
        let mut retry = first.clone();
        retry.time += 60;
        retry.send(&server).expect_status(200);

        delivery(scheme, "evt_2").send(&server).expect_status(200);

        assert_eq!(run_count(&project), 2 * (index + 1), "{scheme}");
    }
    assert_eq!(bodies(&project)[0]["text"], "größe");

    drop(server);
    let server = ApiServer::new(&project, "");
    let receipt = delivery("github", "evt_1").send(&server).expect_status(200);
    assert_eq!(receipt["repeat"], true);
    assert_eq!(receipt["state"], "started");
    assert_eq!(run_count(&project), 10);
}

#[test]
fn a_github_delivery_is_known_by_its_id_or_else_by_its_body() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let is_repeat = |id: &str, body: &str| {
        let response = Hook::new("github", id, body).send(&server);
        response.expect_status(200)["repeat"] == true
    };

    assert!(!is_repeat("d-1", r#"{"n": 1}"#));
    assert!(is_repeat("d-1", r#"{"n": 1}"#));
    assert!(!is_repeat("d-2", r#"{"n": 1}"#));

    assert!(!is_repeat("", r#"{"n": 2}"#));
    assert!(is_repeat("", r#"{"n": 2}"#));
    assert!(!is_repeat("", r#"{"n": 3}"#));
    assert_eq!(pluck(&bodies(&project), "/n"), [1, 1, 2, 3]);
}

#[test]
fn equal_bodies_are_two_deliveries_when_their_ids_or_times_differ() {
    let project = project();
    let server = ApiServer::new(&project, "");

    for id in ["a", "b", &"x".repeat(4000), &"x".repeat(4001)] {
        let hook = Hook::new("standard", id, "{}");
        hook.send(&server).expect_status(200);
    }
    assert_eq!(run_count(&project), 4);

    // A command has no id, so only a copy of the very same request is a repeat.
    let mut command = Hook::new("slack", "", "command=%2Fdeploy");
    for step in [0, 0, 1] {
        command.time += step;
        send(command.request(&server).header("content-type", FORM)).expect_status(200);
    }
    assert_eq!(run_count(&project), 6);

    for _ in 0..2 {
        let without_id = Hook::new("token", "", r#"{"id": 1}"#);
        without_id.send(&server).expect_status(200);
    }
    assert_eq!(run_count(&project), 8);
}

#[test]
fn a_request_that_is_not_authentic_is_refused_with_the_reason() {
    let project = project();
    let server = ApiServer::new(&project, "");

    for scheme in SCHEMES {
        let mut forged = delivery(scheme, "evt_1");
        forged.secret = NEW_SECRET;
        let reason = match scheme {
            "token" => "the token is wrong",
            _ => "the signature does not match",
        };
        forged.send(&server).refuses(401, reason);

        let path = format!("/hooks/{scheme}");
        send(server.request(Method::POST, &path).body("{}")).refuses(401, "the request has no `");
        assert_eq!(server.post_as(TOKEN, &path, json!({})).status, 401);
    }

    for scheme in ["standard", "stripe", "slack"] {
        let mut hook = delivery(scheme, "evt_1");
        let changed = hook.request(&server).body(r#"{"id": "evt_1"}"#);
        send(changed).refuses(401, "the signature does not match");

        hook.time -= 600;
        hook.send(&server).refuses(401, "seconds old");
        hook.time += 1200;
        hook.send(&server).refuses(401, "in the future");
    }

    let request = server.request(Method::POST, "/hooks/stripe");
    send(request.header("stripe-signature", "t=1,v0=00")).refuses(401, "t=UNIX_SECONDS,v1=HEX");
    assert_eq!(run_count(&project), 0);

    // None of that has used the id up.
    let receipt = delivery("standard", "evt_1").send(&server);
    assert_eq!(receipt.expect_status(200)["repeat"], false);
}

#[test]
fn a_body_that_cannot_be_read_or_is_too_large_is_refused() {
    let project = project();
    let server = ApiServer::new(&project, "--max-body 4000");
    let post = |content_type: &str, body: &[u8]| {
        let request = Hook::new("github", "d", body).request(&server);
        send(request.header("content-type", content_type))
    };

    post("application/json", b"{\"a\": ").refuses(400, "line 1, column");
    post("application/json", b"\"\xff\"").refuses(400, "not UTF-8");
    post("application/json", &[b'['; 3000]).expect_status(400);
    post(FORM, b"hello").refuses(400, "neither JSON nor a form");
    post(FORM, b"name=Gr%F6%DFe").refuses(400, "not UTF-8");
    post(FORM, b"payload=%7B").refuses(400, "the form's `payload`");
    post("application/json", &[b' '; 4001]).refuses(413, "larger than 4000 bytes");

    let without_length = Body::new(Cursor::new(vec![b' '; 5000]));
    let request = delivery("token", "d").request(&server);
    send(request.body(without_length)).refuses(413, "larger than 4000 bytes");
    assert_eq!(run_count(&project), 0);
}

#[test]
fn only_a_post_to_the_name_of_a_webhook_is_taken() {
    let project = project();
    let schedule = "  nightly: {schedule: {cron: '0 2 29 2 *', timezone: UTC}, workflow: flow}\n";
    project.configure(&(trigger_settings() + schedule));
    let server = ApiServer::new(&project, "");

    for name in ["gitlab", "nightly", "%FF"] {
        let mut hook = delivery("github", "d");
        hook.name = name;
        let response = hook.send(&server);
        assert_lacks(&response.text, "github");
        response.refuses(404, "no webhook with this name");
    }
    send(server.request(Method::GET, "/hooks/github")).expect_status(405);
}

#[test]
fn a_webhook_without_its_secret_admits_nobody() {
    for secret in ["", " \n", "whsec_"] {
        let mut project = project();
        project.environment.push(("HOOK", secret.to_owned()));
        let server = ApiServer::new(&project, "");
        let mut hook = delivery("standard", "d");
        hook.secret = "whsec_";

        hook.send(&server).refuses(503, "no usable secret");

        assert_eq!(run_count(&project), 0);
        project.cli("doctor").exits(1).prints("`HOOK`");
    }
}

#[test]
fn either_key_is_accepted_until_the_old_one_is_unset() {
    let mut project = project();
    let both = "['${{ secrets.NEW }}', '${{ secrets.HOOK }}']";
    project.edit("stipule.yaml", "'${{ secrets.HOOK }}'", both);
    project.environment.push(("NEW", NEW_SECRET.to_owned()));

    for (old_key, status_of_old_key) in [(SECRET, 200), ("", 401)] {
        project.environment.push(("HOOK", old_key.to_owned()));
        let server = ApiServer::new(&project, "");
        for scheme in SCHEMES {
            let mut hook = delivery(scheme, "evt_1");
            hook.send(&server).expect_status(status_of_old_key);
            hook.secret = NEW_SECRET;
            hook.send(&server).expect_status(200);
        }
    }
    assert_eq!(run_count(&project), SCHEMES.len());
}

#[test]
fn forms_are_read_and_their_payloads_are_unwrapped() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let payload = form(&[("payload", r#"{"text": "a+b & größe", "token": "t"}"#)]);
    let fields = form(&[
        ("text", "a+b & c"),
        ("tag", "x"),
        ("tag", "y"),
        ("n", "007"),
    ]);

    for (scheme, body) in [
        ("github", payload.as_str()),
        ("slack", &payload),
        ("slack", &fields),
        (
            "token",
            r#"{"sent": "with curl -d", "id": 123456789012345678901234567890}"#,
        ),
        ("token", ""),
    ] {
        let request = Hook::new(scheme, "", body).request(&server);
        send(request.header("content-type", FORM)).expect_status(200);
    }

    let expected = [
        json!({"text": "a+b & größe", "token": "t"}),
        json!({"text": "a+b & größe"}),
        json!({"text": "a+b & c", "tag": ["x", "y"], "n": "007"}),
        json!({"sent": "with curl -d", "id": "123456789012345678901234567890"}),
        json!({}),
    ];
    assert_eq!(bodies(&project), expected);
}

#[test]
fn a_test_of_the_address_is_answered_and_starts_nothing() {
    let project = project();
    let server = ApiServer::new(&project, "");

    let body = r#"{"type": "url_verification", "challenge": "c-1"}"#;
    let mut challenge = Hook::new("slack", "", body);
    let answer = challenge.send(&server).expect_status(200);
    assert_eq!(answer, json!({"challenge": "c-1"}));
    challenge.secret = NEW_SECRET;
    challenge.send(&server).expect_status(401);

    let ping = Hook::new("github", "d", r#"{"zen": "Hello.", "hook_id": 1}"#);
    for event in ["ping", "issues"] {
        send(ping.request(&server).header("x-github-event", event)).expect_status(200);
    }
    assert_eq!(run_count(&project), 0);
}

#[test]
fn a_token_comes_as_a_password_or_in_a_header_of_its_own() {
    let project = project();
    let server = ApiServer::new(&project, "");
    let request = server.request(Method::POST, "/hooks/token");
    send(request.basic_auth("anybody", Some(SECRET))).expect_status(200);
    drop(server);

    project.edit(
        "stipule.yaml",
        "verify: token",
        "verify: token, header: X-Pin",
    );
    let server = ApiServer::new(&project, "");
    let request = server.request(Method::POST, "/hooks/token");
    send(request.header("x-pin", SECRET)).expect_status(200);
    let response = delivery("token", "d").send(&server);
    response.refuses(401, "no `x-pin` header");

    assert_eq!(inputs(&project)[1]["headers"].get("x-pin"), None);
}

#[test]
fn a_public_host_reaches_the_webhooks_and_nothing_else() {
    let project = project();
    let server = ApiServer::new(&project, "");

    let hook = delivery("github", "d").request(&server);
    send(hook.header("host", "tunnel.example.com")).expect_status(200);

    let api = server.get_request(TOKEN, "/api/runs");
    send(api.header("host", "tunnel.example.com")).expect_status(403);
    server.get_as(SECRET, "/api/runs").expect_status(401);
}

#[test]
fn credentials_reach_neither_the_run_nor_the_store_nor_the_log() {
    let project = project();
    project.write("serve.sh", "exec \"$@\" 2> server.log");
    let mut command = project.program("sh");
    command
        .args(["serve.sh", BINARY, "serve", "--port", "0"])
        .env("RUST_LOG", "trace");
    let server = ApiServer::start(&mut command);

    let mut credentials = vec![SECRET.to_owned(), "made-up-credential".to_owned()];
    for scheme in SCHEMES {
        let request = Hook::new(scheme, "d", json!({"copy": SECRET}).to_string())
            .request(&server)
            .header("cookie", "session=made-up-credential")
            .header("x-api-key", "made-up-credential")
            .header("cf-access-jwt-assertion", "made-up-credential")
            .header("x-forwarded-uri", format!("/hooks/a?t={SECRET}"))
            .header("X-Event-Name", "opened");

        let built = request.try_clone().unwrap().build().unwrap();
        for (name, value) in built.headers() {
            if name.as_str().contains("signature") {
                credentials.push(value.to_str().unwrap().to_owned());
            }
        }
        send(request).expect_status(200);
    }

    let inputs = inputs(&project);
    assert_eq!(pluck(&inputs, "/headers/x-event-name"), ["opened"; 5]);
    let log = project.read("server.log");
    assert_contains(&log, "/hooks/{name}");
    for credential in credentials {
        assert_lacks(&json!(inputs).to_string(), &credential);
        assert_lacks(&log, &credential);
        assert_not_stored(&project, &credential);
    }
}

#[test]
fn a_delivery_that_starts_no_run_is_stored_and_accepted() {
    let project = project();
    project.write_workflow(
        "flow",
        &format!("input_schema: {{type: object}}\n{CONSTANT}"),
    );
    project.edit(
        "stipule.yaml",
        "{{ trigger.body }}",
        "{{ trigger.body.n + 1 }}",
    );
    let server = ApiServer::new(&project, "");

    for (body, state) in [
        (r#"{"ignore": true}"#, "filtered"),
        (r#"{"n": []}"#, "failed"),
    ] {
        let hook = Hook::new("standard", state, body);
        assert_eq!(hook.send(&server).expect_status(200)["state"], state);
        assert_eq!(hook.send(&server).expect_status(200)["repeat"], true);
    }
    assert_eq!(run_count(&project), 0);
}

#[test]
fn what_a_full_server_has_accepted_survives_a_kill() {
    let project = project();
    project.write_workflow("flow", ECHO_HI);
    project.model.answer(|_| no_reply());
    let server = ApiServer::new(&project, "--max-runs 1");

    for id in ["evt_1", "evt_2", "evt_3"] {
        delivery("stripe", id).send(&server).expect_status(200);
    }
    drop(server);
    project.model.answer(echo);
    let _server = ApiServer::new(&project, "--max-runs 1");

    eventually(|| pluck(&project.list("runs list"), "/status") == ["succeeded"; 3]);
}
