//! Other tools' placeholders in bindings, and the braces and dollar signs that only look like them.

use indoc::indoc;

use super::{http_capability, mcp_capability, project_with, project_with_mcp_server};
use crate::support::Outcome;

/// Runs `check` on a capability that has these keys, and one argument, `id`.
fn check(capability: &str) -> Outcome {
    let schema = indoc! {"
        input_schema:
          type: object
          properties:
            id: {type: string}
    "};
    let workflow = indoc! {"
        steps:
          a:
            call: api
            with: {id: a}
    "};
    let project = project_with(&format!("{schema}{capability}"));
    project.write_workflow("flow", workflow);
    project.cli("check")
}

fn get(url: &str) -> String {
    http_capability("read_only", url, "")
}

fn post(http_keys: &str) -> String {
    let keys = format!("method: POST\n{http_keys}");
    http_capability("read_only", "https://api.example/x", &keys)
}

fn command(words: &str) -> String {
    format!("risk: read_only\ncommand: {words}")
}

#[test]
fn a_placeholder_is_an_error_in_every_part_of_a_binding() {
    for capability in [
        post("body: {a: [{b: '${TOKEN}'}]}"),
        post("body: 'token=$TOKEN'"),
        post("headers: {A: 'Bearer {{token}}'}"),
        post("headers: {A: 'Bearer {token}'}"),
        command("[curl, -H, 'Authorization: Bearer ${TOKEN}']"),
        command("[python3, tool.py, $TOKEN]"),
        command("[docker, run, -e, 'A=${TOKEN}', image]"),
    ] {
        check(&capability)
            .exits(2)
            .prints("write `${{ secrets.TOKEN }}`");
    }

    for capability in [
        post("body: {a: '{{ args.id }}'}"),
        post("body: {a: 'No. {{id}}'}"),
        post("query: {a: '{id}'}"),
        get("https://api.example/t/{id}"),
        get("https://api.example/t/{{id}}"),
        get("https://api.example/t/:id"),
        get("https://api.example/t?a={id}"),
        command("[echo, '{{ args.id }}']"),
        command("[echo, '${id}']"),
        command("[sh, -c, 'echo {{ args.id }}']"),
    ] {
        check(&capability).exits(2).prints("write `${{ args.id }}`");
    }

    for server in [
        "command: [server, '${TOKEN}']",
        "url: 'https://api.example/{token}/mcp'",
    ] {
        let project = project_with_mcp_server(&mcp_capability("read_only", "t"), server);
        project
            .cli("check")
            .exits(2)
            .prints("write `${{ secrets.TOKEN }}`");
    }
}

#[test]
fn the_syntax_of_the_receiver_is_left_alone() {
    for capability in [
        command("[sh, -c, 'echo ${HOME} $TOKEN']"),
        command("[env, A=1, /bin/bash, -euc, 'echo ${HOME}']"),
        command("[node, -e, 'console.log(`${args.id}`)']"),
        command("[docker, ps, --format, '{{.Id}} {{range .Ports}}{{json .}}{{end}}']"),
        command("[gh, api, graphql, -f, 'query=query($KEY: ID!) {node(id: $KEY) {id}}']"),
        command("[jq, '{id}']"),
        command("[npx, mcp-remote@latest, --header, 'Authorization: ${TOKEN}']"),
        command(r#"[echo, "${{ '${TOKEN}' }}"]"#),
        post("body: {query: 'query($token: ID!) {a(b: $token) {c {id}}}'}"),
        post(indoc! {r#"
            headers: {Content-Type: text/plain}
            body: '{"a": {"b": "$5"}}'
        "#}),
        post("body: {template: 'Hello {{first_name}}, ${greeting}'}"),
        get("https://api.example/a:run?fields=posts{id}&query={id}"),
    ] {
        check(&capability).exits(0);
    }
}
