//! What `check` says about bindings.

use indoc::{formatdoc, indoc};
use serde_json::json;

use super::{http_capability, mcp_capability, project_with, project_with_mcp_server};
use crate::support::{ECHO_HI, Project, assert_lacks};

const CALL_WITHOUT_ARGUMENTS: &str = indoc! {"
    steps:
      a: {call: api}
"};

/// Creates a project whose capability has these keys under `http`.
fn with_http(keys: &str) -> Project {
    let project = project_with(&http_capability("read_only", "https://api.example/x", keys));
    project.write_workflow("flow", CALL_WITHOUT_ARGUMENTS);
    project
}

fn with_url(url: &str) -> Project {
    project_with(&http_capability("read_only", url, ""))
}

/// Asserts that `check` refuses these keys under `http` with this message.
#[track_caller]
fn assert_refused(http_keys: &str, message: &str) {
    with_http(http_keys).cli("check").exits(2).prints(message);
}

#[test]
fn a_shell_variable_is_an_error_that_shows_the_right_form() {
    let right_form = "${{ secrets.TOKEN }}";

    assert_refused("headers: {Authorization: 'Bearer ${TOKEN}'}", right_form);
    assert_refused("headers: {X-Key: $TOKEN}", right_form);
    assert_refused("headers: {X-Key: '${env:TOKEN}'}", right_form);
    assert_refused("headers: {X-Key: '{{ secrets.TOKEN }}'}", right_form);
    assert_refused("query: {key: '${TOKEN:-none}'}", right_form);
    assert_refused("auth: {basic: {user: a, password: $TOKEN}}", right_form);

    let in_query = with_url("https://api.example/?key=$TOKEN");
    let in_path = with_url("https://api.example/bot$TOKEN/send");
    let in_env = project_with(indoc! {"
        risk: read_only
        command: [tool]
        env:
          TOKEN: '${TOKEN}'
    "});
    let in_server_url = project_with_mcp_server(
        &mcp_capability("read_only", "t"),
        "url: 'https://api.example/${TOKEN}/mcp'",
    );
    for project in [in_query, in_path, in_env, in_server_url] {
        project.cli("check").exits(2).prints(right_form);
    }
}

#[test]
fn other_dollar_signs_are_left_alone() {
    let in_query = with_http(indoc! {r#"
        query:
          $filter: 'a/$count gt $5'
          b: US$ONLY
          c: "${{ '$TOKEN' }}"
    "#});
    let in_url = with_url("https://api.example/$metadata?$top=1&$skiptoken=a");

    in_query.cli("check").exits(0);
    in_url.cli("check").exits(0);
}

#[test]
fn mistakes_in_result_are_found() {
    assert_refused("result: respons.body", "did you mean `response`");
    assert_refused("result: response.bdy", "bdy");
    assert_refused("result: secrets.SECRET", "`secrets` is not defined here");
    assert_refused("result: response.headers.ETag", "response.headers['etag']");
    assert_refused("result: {id: response.body.id}", "${{ response.body.id }}");
    assert_refused("result: {a: [{b: args.id}]}", "${{ args.id }}");
}

#[test]
fn mistakes_in_encoding_are_found() {
    let with_content_type = |content_type: &str, key: &str| {
        formatdoc! {"
            headers:
              Content-Type: {content_type}
            {key}
        "}
    };
    let ndjson_as_text = with_content_type("application/x-ndjson", "body: '[${{ args.t }}]'");
    let form_encoded_by_hand = with_content_type(
        "application/x-www-form-urlencoded",
        "body: 'a=${{ args.t|urlencode }}'",
    );
    let xml_escaped_by_hand =
        with_content_type("text/xml", "body: '<a>${{ args.t | escape }}</a>'");
    let xml_without_body = with_content_type("text/xml", "method: POST");
    let multipart = with_content_type("multipart/related", "method: POST");

    assert_refused(r#"body: '{"text": "${{ args.t }}"}'"#, "write it as a map");
    assert_refused("body: '[1, 2]'", "write it as a map");
    assert_refused("body: '${{ args | tojson }}'", "`body: ${{ args }}`");
    assert_refused(&ndjson_as_text, "one item for each line");
    assert_refused(&form_encoded_by_hand, "twice");
    assert_refused(&xml_escaped_by_hand, "twice");
    assert_refused(&xml_without_body, "cannot be encoded as `text/xml`");
    assert_refused(&multipart, "cannot be encoded as `multipart/related`");
    assert_refused("charset: klingon", "a charset");
}

#[test]
fn mistakes_in_paginate_are_found() {
    assert_refused(
        "paginate: {items: body.items}",
        "`body` is not defined here",
    );
    assert_refused("paginate: {param: cursor}", "`param` needs `next`");
    assert_refused(
        "paginate: {next: response.body.n, param: c, in: body}",
        "no body to send the cursor in",
    );
    assert_refused("paginate: {max_pages: 0}", "stipule.yaml");

    let write = project_with(&http_capability(
        "write",
        "https://api.example",
        "paginate: {}",
    ));
    write
        .cli("check")
        .exits(2)
        .prints("a write cannot have `paginate`");
}

#[test]
fn mistakes_in_auth_are_found() {
    let without_secret = indoc! {"
        auth:
          oauth2:
            token_url: https://a.example
            client_id: a
    "};
    let without_scheme = indoc! {"
        auth:
          oauth2:
            token_url: a.example
            client_id: a
            client_secret: b
    "};
    let user_from_arguments = indoc! {"
        auth:
          basic:
            user: ${{ args.user }}
    "};
    let with_header_too = indoc! {"
        auth:
          basic:
            user: a
        headers:
          authorization: b
    "};

    assert_refused(without_secret, "client_secret");
    assert_refused(without_scheme, "http or https");
    assert_refused(user_from_arguments, "`args` is not defined here");
    assert_refused(with_header_too, "cannot set it too");
}

/// Returns whether `check` reports `status` as unused, for a binding whose URL uses only `id`.
#[track_caller]
fn reports_status_as_unused(http_keys: &str) -> bool {
    let schema = indoc! {"
        input_schema:
          type: object
          properties:
            id: {type: string}
            status: {type: string}
    "};
    let url = "https://api.example/${{ args.id }}";
    let project = project_with(&(http_capability("read_only", url, http_keys) + schema));
    project.write_workflow("flow", &call_with("{id: a, status: b}"));

    let diagnostics = project.json("check")["diagnostics"].to_string();
    assert_lacks(&diagnostics, "argument `id`");
    diagnostics.contains("never uses the argument `status`")
}

/// Returns a workflow that calls `api` with these arguments.
fn call_with(arguments: &str) -> String {
    formatdoc! {"
        steps:
          a:
            call: api
            with: {arguments}
    "}
}

#[test]
fn a_declared_argument_that_is_never_sent_is_reported() {
    assert!(reports_status_as_unused(""));
    assert!(reports_status_as_unused("method: POST\nbody: {a: b}"));

    assert!(!reports_status_as_unused("method: POST"));
    assert!(!reports_status_as_unused(
        "query: {s: '${{ args.status }}'}"
    ));
    assert!(!reports_status_as_unused("query: ${{ args }}"));
}

#[test]
fn a_model_is_shown_the_arguments_that_a_get_uses() {
    let project = with_http("query: {q: '${{ args.q }}'}");
    project.write_skill("required_capabilities: [api]");
    project.write_workflow("flow", ECHO_HI);

    project.cli("run flow").exits(0);

    let parameters = &project.model.requests()[0]["tools"][0]["function"]["parameters"];
    assert_eq!(parameters["properties"], json!({"q": {}}));
}

#[test]
fn a_get_without_a_schema_warns_of_the_arguments_that_it_drops() {
    let project = with_http("query: {q: '${{ args.q }}'}");
    let assert_warns = |workflow: &str, warning: &str| {
        project.write_workflow("flow", workflow);
        project.cli("check").exits(0).prints(warning);
    };
    let untyped_input = call_with("${{ input }}");
    let typed_input = formatdoc! {"
        {untyped_input}
        input_schema:
          type: object
          properties:
            limit: {{type: integer}}
    "};

    assert_warns(
        &call_with("{q: a, limit: 5}"),
        "never uses the argument `limit`",
    );
    assert_warns(&typed_input, "never uses the argument `limit`");
    assert_warns(
        &untyped_input,
        "does not send arguments that its binding does not use",
    );

    project.write_workflow("flow", &call_with("{q: a}"));
    assert_eq!(project.json("check")["diagnostics"], json!([]));
}
