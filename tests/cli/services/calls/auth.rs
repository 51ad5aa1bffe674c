//! The key `auth`: Basic authentication, and OAuth's client credentials.

use indoc::{formatdoc, indoc};
use serde_json::{Value, json};
use wiremock::ResponseTemplate;

use super::{
    FAILED, Service, assert_fails, http_capability, mcp_capability, ok, output, project_with,
    project_with_mcp_server, project_with_settings, reading_from, redirect, run, run_with,
    writing_to,
};
use crate::conformance::mcp_service;
use crate::services::{assert_not_stored, header, indent};
use crate::support::{Project, no_reply};

/// Returns the key `auth` for the OAuth client `ap`, with one more key under `oauth2` or none.
pub(super) fn oauth(token_url: &str, key: &str) -> String {
    formatdoc! {"
        auth:
          oauth2:
            token_url: '{token_url}'
            client_id: ap
            client_secret: ${{{{ secrets.SECRET }}}}
            {key}
    "}
}

fn token_response(number: usize, expires_in: Value) -> ResponseTemplate {
    ok(json!({
        "access_token": format!("made-up-token-{number}"),
        "token_type": "bearer",
        "expires_in": expires_in,
    }))
}

fn refusal(status: u16, error: &str) -> ResponseTemplate {
    ResponseTemplate::new(status).set_body_json(json!({"error": error}))
}

/// Starts a token endpoint whose tokens are numbered from 0.
fn start_issuer() -> Service {
    Service::start(|_, index| token_response(index, json!(3600)))
}

/// Starts a service that returns the `authorization` header of each request.
fn echo_authorization() -> Service {
    Service::start(|request, _| ok(json!(header(request, "authorization"))))
}

/// Creates a project that makes seven calls at once, through two bindings with the same client.
fn seven_calls_at_once(service: &Service, issuer: &Service) -> Project {
    let auth = oauth(&issuer.url(), "scope: [a, b]");
    let capability = http_capability("write", &service.url(), &auth);
    let other_capability = format!("  other:\n{}", indent(&capability, 4));

    let project = project_with_settings(&capability, &other_capability);
    let workflow = indoc! {"
        steps:
          a:
            call: api
            for_each: [1, 2, 3, 4, 5, 6]
            concurrency: 6
          b:
            call: other
    "};
    project.write_workflow("flow", workflow);
    project
}

#[test]
fn basic_authentication_is_sent_and_never_stored() {
    let service = echo_authorization();
    let auth = indoc! {"
        auth:
          basic:
            user: 007
            password: ${{ secrets.SECRET }}
    "};

    let echoed = output(&reading_from(&service, auth));

    assert_eq!(echoed, "[redacted]");
    assert_eq!(
        header(&service.received()[0], "authorization"),
        "Basic MDA3Om1hZGUtdXAgc2VjcmV0KzEvJTQxOng="
    );
}

#[test]
fn one_token_serves_all_calls_and_is_never_stored() {
    let issuer = start_issuer();
    let service = echo_authorization();
    let project = seven_calls_at_once(&service, &issuer);

    run(&project).exits(0).prints("Bearer [redacted]");

    let token_requests = issuer.received();
    assert_eq!(token_requests.len(), 1);
    assert_eq!(
        token_requests[0].body,
        b"grant_type=client_credentials&scope=a+b"
    );
    assert_eq!(
        header(&token_requests[0], "authorization"),
        "Basic YXA6bWFkZS11cCUyMHNlY3JldCUyQjElMkYlMjU0MSUzQXg="
    );
    assert_eq!(service.received().len(), 7);
    assert_not_stored(&project, "made-up-token");
}

#[test]
fn a_refused_token_is_renewed_once_for_all_calls() {
    let issuer = start_issuer();
    let service = Service::start(|request, _| match header(request, "authorization") {
        "Bearer made-up-token-1" => ok(json!(1)),
        _ => ResponseTemplate::new(401),
    });

    run(&seven_calls_at_once(&service, &issuer)).exits(0);

    assert_eq!(issuer.received().len(), 2);
}

#[test]
fn a_call_fails_if_the_renewed_token_is_refused_too() {
    let issuer = start_issuer();
    let service = Service::start(|request, _| {
        let authorization = header(request, "authorization");
        refusal(401, &format!("{authorization} expired"))
    });
    let project = writing_to(&service, &oauth(&issuer.url(), ""));

    run(&project)
        .exits(FAILED)
        .prints("Bearer [redacted] expired")
        .prints("also refused a new token");

    assert_eq!(service.received().len(), 2);
}

#[test]
fn an_expired_token_is_not_used_and_the_issuers_auth_method_is_remembered() {
    // This issuer takes the secret only in the body, and its tokens expire at once.
    let issuer = Service::start(|request, index| {
        let body = String::from_utf8_lossy(&request.body);
        let has_secret = body.contains("client_id=ap&client_secret=made-up+secret%2B1");
        if has_secret && header(request, "authorization").is_empty() {
            token_response(index, json!("0"))
        } else {
            refusal(400, "invalid_request")
        }
    });
    let service = Service::always(ok(json!(1)));
    let project = reading_from(&service, &oauth(&issuer.url(), ""));
    let two_calls = indoc! {"
        steps:
          a:
            call: api
          b:
            call: api
            needs: [a]
    "};
    project.write_workflow("flow", two_calls);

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
    let assert_no_token = |issuers_response: ResponseTemplate, message: &str| {
        let issuer = Service::always(issuers_response);
        let auth = oauth(&issuer.url(), "");
        let capability = http_capability("write", &service.url(), &auth) + "timeout: 5s";
        let project = project_with(&capability);

        assert_fails(&project, message);
        assert_not_stored(&project, "made-up");
    };

    assert_no_token(
        refusal(401, "invalid_client"),
        "check `client_id` and `client_secret`",
    );
    assert_no_token(refusal(400, "invalid_scope"), "check `scope`");
    assert_no_token(refusal(200, "bad_credentials"), "bad_credentials");
    assert_no_token(ResponseTemplate::new(503), "503");
    assert_no_token(
        redirect(307, &service.url()),
        "redirects are not followed with the secret",
    );
    assert_no_token(
        ok(json!({"token": "made-up-token"})),
        "has an `access_token`",
    );
    assert_no_token(
        ok(json!({"access_token": "made-up-token", "token_type": "DPoP"})),
        "only `Bearer`",
    );
    assert_no_token(no_reply(), "cannot get an OAuth token");

    assert!(service.received().is_empty());
}

#[test]
fn the_reason_for_refusing_a_token_is_shown() {
    let assert_reason = |challenge: &str, reason: &str| {
        let response = ResponseTemplate::new(401).insert_header("www-authenticate", challenge);
        let service = Service::always(response);
        assert_fails(&reading_from(&service, ""), reason);
    };

    assert_reason(
        r#"Bearer realm="a, error=b", error="invalid_token", error_description="Expired, sorry""#,
        ": Expired, sorry",
    );
    assert_reason("Bearer error=insufficient_scope", ": insufficient_scope");
}

#[test]
fn an_mcp_server_gets_a_new_token_when_it_connects_and_when_it_calls() {
    let issuer = start_issuer();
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
    let server_keys = format!("url: '{}'\n{}", server.url(), oauth(&issuer.url(), ""));
    let project = project_with_mcp_server(&mcp_capability("write", "act"), &server_keys);

    run_with(&project, r#"{"path": "answer"}"#)
        .exits(0)
        .prints("fine");

    assert_eq!(issuer.received().len(), 3);
}
