//! `auth`: Basic authentication, and OAuth's client credentials.

use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{
    FAILED, Service, assert_not_stored, bound_to, header, ok, output, project_with, run, run_with,
};
use crate::conformance::mcp_service;
use crate::support::{Project, never};

const MANY_CALLS: &str =
    "steps:\n  a: {call: api, for_each: [1, 2, 3, 4, 5, 6], concurrency: 6}\n  b: {call: other}";

pub(super) fn oauth(token_url: &str, more: &str) -> String {
    format!(
        "auth: {{oauth2: {{token_url: '{token_url}', client_id: ap, client_secret: '${{{{ secrets.SECRET }}}}', {more}}}}}"
    )
}

fn grant(number: usize, expires_in: Value) -> ResponseTemplate {
    ok(
        json!({"access_token": format!("made-up-token-{number}"), "token_type": "bearer", "expires_in": expires_in}),
    )
}

fn issuer() -> Service {
    Service::start(|_, count| grant(count, json!(3600)))
}

fn refusal(status: u16, error: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": error}))
}

/// Two bindings with one client, which are called seven times at once.
fn busy_project(service: &Service, issuer: &Service) -> Project {
    let capability = format!(
        "risk: write, http: {{url: '{}', {}}}",
        service.url(),
        oauth(&issuer.url(), "scope: [a, b]")
    );
    let project = project_with(&capability, &format!("  other: {{{capability}}}"));
    project.write("workflows/flow.yaml", MANY_CALLS);
    project
}

#[test]
fn basic_authentication_is_sent_and_never_stored() {
    let service = Service::start(|request, _| ok(json!(header(request, "authorization"))));
    let project = bound_to(
        &service,
        "read_only",
        "auth: {basic: {user: 007, password: '${{ secrets.SECRET }}'}}",
    );

    assert_eq!(output(&project), "[redacted]");
    assert_eq!(
        header(&service.received()[0], "authorization"),
        "Basic MDA3Om1hZGUtdXAgc2VjcmV0KzEvJTQxOng="
    );
}

#[test]
fn one_token_serves_all_calls_and_is_never_stored() {
    let issuer = issuer();
    let service = Service::start(|request, _| ok(json!(header(request, "authorization"))));
    let project = busy_project(&service, &issuer);
    run(&project).exits(0).tells("Bearer [redacted]");

    let [request] = &issuer.received()[..] else {
        panic!("more than one token was fetched")
    };
    assert_eq!(request.body, b"grant_type=client_credentials&scope=a+b");
    assert_eq!(
        header(request, "authorization"),
        "Basic YXA6bWFkZS11cCUyMHNlY3JldCUyQjElMkYlMjU0MSUzQXg="
    );
    assert_eq!(service.received().len(), 7);
    assert_not_stored(&project, "made-up-token");
}

#[test]
fn a_refused_token_is_renewed_once_for_all_calls() {
    let issuer = issuer();
    let service = Service::start(|request, _| match header(request, "authorization") {
        "Bearer made-up-token-1" => ok(json!(1)),
        _ => ResponseTemplate::new(401),
    });
    run(&busy_project(&service, &issuer)).exits(0);
    assert_eq!(issuer.received().len(), 2);

    let service = Service::start(|request, _| {
        refusal(
            401,
            &format!("{} expired", header(request, "authorization")),
        )
    });
    let project = bound_to(&service, "write", &oauth(&issuer.url(), ""));
    run(&project)
        .exits(FAILED)
        .tells("Bearer [redacted] expired")
        .tells("refused a new token too");
    assert_eq!(service.received().len(), 2);
}

#[test]
fn an_expired_token_is_not_used_and_the_servers_way_is_remembered() {
    let issuer = Service::start(|request, count| {
        let has_secret = String::from_utf8_lossy(&request.body)
            .contains("client_id=ap&client_secret=made-up+secret%2B1");
        if has_secret && header(request, "authorization").is_empty() {
            grant(count, json!("0"))
        } else {
            refusal(400, "invalid_request")
        }
    });
    let service = Service::always(ok(json!(1)));
    let project = bound_to(&service, "read_only", &oauth(&issuer.url(), ""));
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {call: api}, b: {call: api, needs: [a]}}",
    );

    run(&project).exits(0);
    assert_eq!(issuer.received().len(), 3);
    assert_eq!(
        header(&service.received()[1], "authorization"),
        "Bearer made-up-token-2"
    );
}

#[test]
fn a_write_without_a_token_is_not_applied() {
    let service = Service::always(ok(json!(1)));
    for (answer, complaint) in [
        (
            refusal(401, "invalid_client"),
            "check `client_id` and `client_secret`",
        ),
        (refusal(400, "invalid_scope"), "check `scope`"),
        (refusal(200, "bad_credentials"), "bad_credentials"),
        (ResponseTemplate::new(503), "503"),
        (
            ResponseTemplate::new(307).insert_header("location", service.url()),
            "does not follow a redirect",
        ),
        (
            ok(json!({"token": "made-up-token"})),
            "has an `access_token`",
        ),
        (
            ok(json!({"access_token": "made-up-token", "token_type": "DPoP"})),
            "only `Bearer`",
        ),
        (never(), "no OAuth token"),
    ] {
        let issuer = Service::always(answer);
        let http = format!("url: '{}', {}", service.url(), oauth(&issuer.url(), ""));
        let project = project_with(&format!("risk: write, timeout: 5s, http: {{{http}}}"), "");

        run(&project).exits(FAILED).tells(complaint);
        assert_not_stored(&project, "made-up");
    }
    assert!(service.received().is_empty());
}

#[test]
fn an_mcp_server_gets_a_new_token_when_it_connects_and_when_it_calls() {
    let issuer = issuer();
    let server = Service::start(|request, _| {
        let message: Value = request.body_json().unwrap_or_default();
        let oldest_valid = if message["method"] == "tools/call" {
            "Bearer made-up-token-2"
        } else {
            "Bearer made-up-token-1"
        };
        if header(request, "authorization") < oldest_valid {
            ResponseTemplate::new(401)
        } else {
            mcp_service(&message)
        }
    });
    let servers = format!(
        "mcp_servers: {{s: {{url: '{}', {}}}}}",
        server.url(),
        oauth(&issuer.url(), "")
    );
    let project = project_with("risk: write, mcp: {server: s, tool: act}", &servers);

    run_with(&project, r#"{"path": "answer"}"#)
        .exits(0)
        .tells("fine");
    assert_eq!(issuer.received().len(), 3);
}
