//! What `check` says about bindings.

use serde_json::json;

use super::project_with;
use crate::support::Project;

fn with_http(keys: &str) -> Project {
    let project = project_with(
        &format!("risk: read_only, http: {{url: 'https://api.example/x', {keys}}}"),
        "",
    );
    project.write("workflows/flow.yaml", "steps: {a: {call: api}}");
    project
}

#[test]
fn a_shells_placeholder_is_an_error_that_shows_the_right_form() {
    for keys in [
        "headers: {Authorization: 'Bearer ${TOKEN}'}",
        "headers: {X-Key: $TOKEN}",
        "headers: {X-Key: '${env:TOKEN}'}",
        "headers: {X-Key: '{{ secrets.TOKEN }}'}",
        "query: {key: '${TOKEN:-none}'}",
        "auth: {basic: {user: a, password: $TOKEN}}",
    ] {
        with_http(keys)
            .cli("check")
            .exits(2)
            .tells("${{ secrets.TOKEN }}");
    }

    for (capability, more) in [
        ("http: {url: 'https://api.example/?key=$TOKEN'}", ""),
        ("http: {url: 'https://api.example/bot$TOKEN/send'}", ""),
        ("command: [tool], env: {TOKEN: '${TOKEN}'}", ""),
        (
            "mcp: {server: s, tool: t}",
            "mcp_servers: {s: {url: 'https://api.example/${TOKEN}/mcp'}}",
        ),
    ] {
        project_with(&format!("risk: read_only, {capability}"), more)
            .cli("check")
            .exits(2)
            .tells("${{ secrets.TOKEN }}");
    }
}

#[test]
fn other_dollars_are_left_alone() {
    with_http(r#"query: {$filter: 'a/$count gt $5', b: US$ONLY, c: "${{ '$TOKEN' }}"}"#)
        .cli("check")
        .exits(0);
    project_with(
        "risk: read_only, http: {url: 'https://api.example/$metadata?$top=1&$skiptoken=a'}",
        "",
    )
    .cli("check")
    .exits(0);
}

#[test]
fn mistakes_in_the_new_keys_are_found() {
    for (keys, complaint) in [
        ("result: respons.body", "did you mean `response`"),
        ("result: response.bdy", "bdy"),
        ("result: secrets.SECRET", "`secrets` is not known here"),
        ("result: response.headers.ETag", "response.headers['etag']"),
        ("result: {id: response.body.id}", "${{ response.body.id }}"),
        ("result: {a: [{b: args.id}]}", "${{ args.id }}"),
        (r#"body: '{"text": "${{ args.t }}"}'"#, "write it as a map"),
        ("body: '[1, 2]'", "write it as a map"),
        ("body: '${{ args | tojson }}'", "`body: ${{ args }}`"),
        (
            "headers: {Content-Type: application/x-ndjson}, body: '[${{ args.t }}]'",
            "one item for each line",
        ),
        (
            "headers: {Content-Type: application/x-www-form-urlencoded}, body: 'a=${{ args.t|urlencode }}'",
            "twice",
        ),
        (
            "headers: {Content-Type: text/xml}, body: '<a>${{ args.t | escape }}</a>'",
            "twice",
        ),
        ("paginate: {items: body.items}", "`body` is not known here"),
        ("paginate: {param: cursor}", "`param` needs `next`"),
        (
            "paginate: {next: response.body.n, param: c, in: body}",
            "no body for the cursor",
        ),
        ("paginate: {max_pages: 0}", "stipule.yaml"),
        ("charset: klingon", "a charset"),
        (
            "auth: {oauth2: {token_url: 'https://a.example', client_id: a}}",
            "client_secret",
        ),
        (
            "auth: {oauth2: {token_url: a.example, client_id: a, client_secret: b}}",
            "http or https",
        ),
        (
            "auth: {basic: {user: '${{ args.user }}'}}",
            "`args` is not known here",
        ),
        (
            "auth: {basic: {user: a}}, headers: {authorization: b}",
            "cannot set it too",
        ),
        (
            "method: POST, headers: {Content-Type: text/xml}",
            "cannot be encoded as `text/xml`",
        ),
        (
            "method: POST, headers: {Content-Type: multipart/form-data}",
            "cannot be encoded as `multipart/form-data`",
        ),
    ] {
        with_http(keys).cli("check").exits(2).tells(complaint);
    }

    let paged_write = project_with(
        "risk: write, http: {url: 'https://api.example', paginate: {}}",
        "",
    );
    paged_write
        .cli("check")
        .exits(2)
        .tells("a write cannot have `paginate`");
}

#[test]
fn a_declared_argument_that_is_never_sent_is_reported() {
    let schema =
        "input_schema: {type: object, properties: {id: {type: string}, status: {type: string}}}";
    for (keys, is_reported) in [
        ("", true),
        ("method: POST, body: {a: b}", true),
        ("method: POST", false),
        ("query: {s: '${{ args.status }}'}", false),
        ("query: '${{ args }}'", false),
    ] {
        let http = format!("url: 'https://api.example/${{{{ args.id }}}}', {keys}");
        let project = project_with(&format!("risk: read_only, {schema}, http: {{{http}}}"), "");
        project.write(
            "workflows/flow.yaml",
            "steps: {a: {call: api, with: {id: a, status: b}}}",
        );

        let findings = project.json("check")["diagnostics"].to_string();
        assert_eq!(
            findings.contains("never uses the argument `status`"),
            is_reported,
            "{keys}: {findings}"
        );
        assert!(!findings.contains("argument `id`"));
    }
}

#[test]
fn a_model_is_shown_the_arguments_that_a_get_uses() {
    let project = with_http("query: {q: '${{ args.q }}'}");
    project.skill("required_capabilities: [api]");
    project.write(
        "workflows/flow.yaml",
        "steps: {a: {skill: echo, with: {text: a}}}",
    );

    project.cli("run flow").exits(0);
    let parameters = &project.model.requests()[0]["tools"][0]["function"]["parameters"];
    assert_eq!(parameters["properties"], json!({"q": {}}));
}

#[test]
fn a_get_without_a_schema_drops_no_argument_without_a_word() {
    let project = with_http("query: {q: '${{ args.q }}'}");
    let typed_input = "input_schema: {type: object, properties: {limit: {type: integer}}}";
    for (with, more, words) in [
        ("{q: a, limit: 5}", "", "never uses the argument `limit`"),
        (
            "'${{ input }}'",
            typed_input,
            "never uses the argument `limit`",
        ),
        ("'${{ input }}'", "", "drops any of these arguments"),
    ] {
        project.write(
            "workflows/flow.yaml",
            format!("steps: {{a: {{call: api, with: {with}}}}}\n{more}"),
        );
        project.cli("check").exits(0).tells(words);
    }

    project.write(
        "workflows/flow.yaml",
        "steps: {a: {call: api, with: {q: a}}}",
    );
    assert_eq!(project.json("check")["diagnostics"], json!([]));
}
