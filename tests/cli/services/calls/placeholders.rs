//! Placeholders of other tools in bindings, and the braces and dollars that only look like them.

use super::project_with;
use crate::support::Outcome;

fn check(binding: &str) -> Outcome {
    let schema = "input_schema: {type: object, properties: {id: {type: string}}}";
    let binding = binding.replace("URL", "url: 'https://api.example/x', method: POST");
    let project = project_with(&format!("risk: read_only, {schema}, {binding}"), "");
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {call: api, with: {id: a}}}",
    );
    project.cli("check")
}

#[test]
fn a_placeholder_is_an_error_in_every_part_of_a_binding() {
    for binding in [
        "http: {URL, body: {a: [{b: '${TOKEN}'}]}}",
        "http: {URL, body: 'token=$TOKEN'}",
        "http: {URL, headers: {A: 'Bearer {{token}}'}}",
        "http: {URL, headers: {A: 'Bearer {token}'}}",
        "command: [curl, -H, 'Authorization: Bearer ${TOKEN}']",
        "command: [python3, tool.py, $TOKEN]",
        "command: [docker, run, -e, 'A=${TOKEN}', image]",
    ] {
        check(binding)
            .exits(2)
            .tells("write `${{ secrets.TOKEN }}`");
    }

    for binding in [
        "http: {URL, body: {a: '{{ args.id }}'}}",
        "http: {URL, body: {a: 'No. {{id}}'}}",
        "http: {URL, query: {a: '{id}'}}",
        "http: {url: 'https://api.example/t/{id}'}",
        "http: {url: 'https://api.example/t/{{id}}'}",
        "http: {url: 'https://api.example/t/:id'}",
        "http: {url: 'https://api.example/t?a={id}'}",
        "command: [echo, '{{ args.id }}']",
        "command: [echo, '${id}']",
        "command: [sh, -c, 'echo {{ args.id }}']",
    ] {
        check(binding).exits(2).tells("write `${{ args.id }}`");
    }

    for server in [
        "command: [server, '${TOKEN}']",
        "url: 'https://api.example/{token}/mcp'",
    ] {
        let project = project_with(
            "risk: read_only, mcp: {server: s, tool: t}",
            &format!("mcp_servers: {{s: {{{server}}}}}"),
        );
        project
            .cli("check")
            .exits(2)
            .tells("write `${{ secrets.TOKEN }}`");
    }
}

#[test]
fn the_syntax_of_the_receiver_is_left_alone() {
    for binding in [
        "command: [sh, -c, 'echo ${HOME} $TOKEN']",
        "command: [env, A=1, /bin/bash, -euc, 'echo ${HOME}']",
        "command: [node, -e, 'console.log(`${args.id}`)']",
        "command: [docker, ps, --format, '{{.Id}} {{range .Ports}}{{json .}}{{end}}']",
        "command: [gh, api, graphql, -f, 'query=query($KEY: ID!) {node(id: $KEY) {id}}']",
        "command: [jq, '{id}']",
        "command: [npx, mcp-remote@latest, --header, 'Authorization: ${TOKEN}']",
        r#"command: [echo, "${{ '${TOKEN}' }}"]"#,
        "http: {URL, body: {query: 'query($token: ID!) {a(b: $token) {c {id}}}'}}",
        r#"http: {URL, headers: {Content-Type: text/plain}, body: '{"a": {"b": "$5"}}'}"#,
        "http: {URL, body: {template: 'Hello {{first_name}}, ${greeting}'}}",
        "http: {url: 'https://api.example/a:run?fields=posts{id}&query={id}'}",
    ] {
        check(binding).exits(0);
    }
}
