//! Files in the requests and responses of `http` bindings.

use indoc::{formatdoc, indoc};
use serde_json::json;
use wiremock::{Request, ResponseTemplate};

use super::{
    CALL_API, PNG, PNG_BASE64, SECRET, SEND_SCAN, TAKES_SCAN, file_value, output, png,
    project_with, run,
};
use crate::support::{Project, ScriptedServer, assert_contains, in_sequence};

const MULTIPART: &str = "headers: {Content-Type: multipart/form-data}";

fn serving(responses: Vec<ResponseTemplate>) -> ScriptedServer {
    ScriptedServer::start(in_sequence(responses))
}

fn ok() -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_json(json!({"id": 1}))
}

fn body(bytes: impl Into<Vec<u8>>, content_type: &str) -> ResponseTemplate {
    ResponseTemplate::new(200).set_body_raw(bytes, content_type)
}

fn calling(server: &ScriptedServer, workflow: &str, keys: &str, http_keys: &str) -> Project {
    let url = server.url();
    let http = format!("http: {{url: '{url}/files/M%C3%A4rz?v=1', {http_keys}}}");
    project_with(workflow, &format!("{keys}\n{http}"))
}

/// Returns the request that a write makes of the scan.
#[track_caller]
fn upload(http_keys: &str) -> Request {
    let server = serving(vec![ok()]);
    run(&calling(&server, SEND_SCAN, "risk: write", http_keys)).exits(0);
    server.received().remove(0)
}

fn content_type(request: &Request) -> &str {
    request.headers["content-type"].to_str().unwrap()
}

#[test]
fn a_form_has_files_and_plain_fields() {
    let fields = "{scans: ['${{ args.scan }}', '${{ args.scan }}'], meta: {page: 2}, none: null}";
    let request = upload(&format!("{MULTIPART}, body: {fields}"));

    let boundary = content_type(&request).strip_prefix("multipart/form-data; boundary=");
    let boundary = boundary.unwrap();
    let start = format!("--{boundary}\r\nContent-Disposition: form-data; name=");
    let file_head =
        format!("{start}\"scans\"; filename=\"scan.png\"\r\nContent-Type: image/png\r\n\r\n");
    let file = [file_head.as_bytes(), PNG, b"\r\n"].concat();
    let end = format!("{start}\"meta[page]\"\r\n\r\n2\r\n--{boundary}--\r\n");
    assert_eq!(request.body, [&file[..], &file, end.as_bytes()].concat());
}

#[test]
fn a_name_cannot_add_a_header_to_its_part() {
    let server = serving(vec![ok()]);
    let mut renamed = png("a\"; x=\"\r\nX-Added: 1");
    renamed["media_type"] = "text/html\r\nX-Added: 2".into();
    let workflow = formatdoc! {"
        steps:
          scan: {{call: load, with: {{path: scan.png}}}}
          a: {{call: api, needs: [scan], with: {{scan: {renamed}}}}}
    "};
    run(&calling(&server, &workflow, "risk: write", MULTIPART)).exits(0);

    assert_contains(
        &String::from_utf8_lossy(&server.received()[0].body),
        "filename=\"a%22; x=%22%0D%0AX-Added: 1\"\r\nContent-Type: image/png\r\n\r\n",
    );
}

#[test]
fn a_body_that_is_one_file_is_its_bytes() {
    let plain = upload("body: '${{ args.scan }}', query: {name: '${{ args.scan.name }}'}");
    assert_eq!(plain.body, PNG);
    assert_eq!(content_type(&plain), "image/png");
    assert_eq!(plain.url.query(), Some("v=1&name=scan.png"));

    let typed = upload(r#"body: "${{ args.scan }}\n", headers: {Content-Type: a/b}"#);
    assert_eq!(typed.body, PNG);
    assert_eq!(content_type(&typed), "a/b");
}

#[test]
fn a_file_in_any_other_body_is_base64() {
    let json_of = |http_keys| upload(http_keys).body_json::<serde_json::Value>().unwrap();
    assert_eq!(json_of("method: PUT"), json!({"scan": PNG_BASE64}));
    assert_eq!(
        json_of("body: [{url: 'data:${{ args.scan.media_type }};base64,${{ args.scan }}'}]"),
        json!([{"url": format!("data:image/png;base64,{PNG_BASE64}")}])
    );

    let xml = upload("headers: {Content-Type: text/xml}, body: '<a>${{ args.scan }}</a>'");
    let xml = String::from_utf8(xml.body).unwrap();
    let document = roxmltree::Document::parse(&xml).unwrap();
    assert_eq!(document.root_element().text(), Some(PNG_BASE64));

    let form = upload("headers: {Content-Type: application/x-www-form-urlencoded}");
    let (_, value) = url::form_urlencoded::parse(&form.body).next().unwrap();
    assert_eq!(value, PNG_BASE64);
}

#[test]
fn a_digest_is_never_sent_in_the_place_of_a_file() {
    let server = serving(vec![ok()]);
    for http_keys in [
        "body: {a: '${{ args | tojson }}'}",
        "query: {a: '${{ args.scan }}'}",
        "query: '${{ args.scan }}'",
        "headers: {X-A: 'see ${{ args.scan }}'}",
    ] {
        run(&calling(&server, SEND_SCAN, "risk: write", http_keys))
            .exits(1)
            .prints("only the digest of the file `scan.png`");
    }
    assert!(server.received().is_empty());
}

#[test]
fn an_upload_is_the_same_after_a_new_token_a_wait_and_a_resend() {
    let token = json!({"access_token": "made-up-token", "token_type": "Bearer"});
    let tokens = serving(vec![ResponseTemplate::new(200).set_body_json(token)]);
    let server = serving(vec![
        ResponseTemplate::new(401),
        ResponseTemplate::new(429).insert_header("retry-after", "0"),
        ResponseTemplate::new(500),
        ok(),
    ]);
    let auth = format!(
        "auth: {{oauth2: {{token_url: '{}', client_id: a, client_secret: made-up-client}}}}",
        tokens.url()
    );
    let keys = "risk: write\nidempotent: true";
    run(&calling(
        &server,
        SEND_SCAN,
        keys,
        &format!("{MULTIPART}, {auth}"),
    ))
    .exits(0);

    let requests = server.received();
    assert_eq!(requests.len(), 4);
    assert!(requests[0].body.windows(PNG.len()).any(|part| part == PNG));
    for request in &requests {
        assert_eq!(request.body, requests[0].body);
        assert_eq!(
            request.headers["idempotency-key"],
            requests[0].headers["idempotency-key"]
        );
    }
}

#[test]
fn a_redirect_keeps_an_upload_and_names_a_download() {
    let moved = ResponseTemplate::new(307).insert_header("location", "/thumbnail.png?sig=1");
    let server = serving(vec![moved, body(PNG, "image/png")]);
    let keys = "risk: read_only\noutput: file";
    let project = calling(
        &server,
        SEND_SCAN,
        keys,
        "method: POST, body: '${{ args.scan }}'",
    );

    assert_eq!(output(&project), png("thumbnail.png"));
    assert_eq!(server.received()[1].body, PNG);
}

#[test]
fn a_response_is_a_file_whose_type_comes_from_its_content() {
    let download = |response, keys: &str, http_keys| {
        let server = serving(vec![response]);
        let keys = format!("risk: read_only\n{keys}");
        output(&calling(&server, CALL_API, &keys, http_keys))
    };
    let schema = "output_schema: {type: file, accept: [image/*]}";
    let named = body(PNG, "image/png")
        .insert_header("content-disposition", "attachment; filename=\"../a b.png\"");

    assert_eq!(download(named, schema, ""), png("a b.png"));
    assert_eq!(
        download(body(PNG, "text/html"), schema, ""),
        png("März.png")
    );
    assert_eq!(
        download(body(PNG, "a/b"), schema, "result: response.body"),
        png("März.png")
    );

    let result = "result: {scan: '${{ response.body }}', status: '${{ response.status }}'}";
    assert_eq!(
        download(body(PNG, "image/png"), "output: file", result),
        json!({"scan": png("März.png"), "status": 200})
    );

    let in_json = body(json!({"data": PNG_BASE64}).to_string(), "application/json");
    let result = "result: {$file: 'data:;base64,${{ response.body.data }}', name: b.png}";
    assert_eq!(download(in_json, schema, result), png("b.png"));
}

#[test]
fn a_download_loses_its_secrets_and_must_be_of_an_accepted_type() {
    let server = serving(vec![body(format!("Hello {SECRET}"), "text/plain")]);
    let header = "headers: {X-Key: '${{ secrets.SECRET }}'}";

    let project = calling(&server, CALL_API, "risk: read_only\noutput: file", header);
    assert_eq!(
        output(&project),
        file_value("März.txt", "text/plain", b"Hello [redacted]")
    );

    let keys = "risk: read_only\noutput_schema: {type: file, accept: application/pdf}";
    run(&calling(&server, CALL_API, keys, header))
        .exits(1)
        .prints("text/plain");
}

#[test]
fn no_secret_is_stored_in_utf_16_or_in_a_binary_file() {
    let text = format!("\u{feff}Hello {SECRET}");
    let utf_16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let server = serving(vec![
        body(utf_16, "text/plain"),
        body(format!("\0\0key={SECRET}\0"), "a/b"),
    ]);
    let header = "headers: {X-Key: '${{ secrets.SECRET }}'}";
    let project = calling(&server, CALL_API, "risk: read_only\noutput: file", header);

    assert_eq!(
        output(&project)["$file"],
        file_value("", "", b"Hello [redacted]")["$file"]
    );
    run(&project).exits(1).prints("contains a secret");
}

#[test]
fn a_download_may_be_larger_than_a_result_but_not_than_a_file() {
    let server = serving(vec![
        body(vec![0; 17 << 20], "a/b"),
        body(vec![0; 101 << 20], "a/b"),
    ]);
    let project = calling(&server, CALL_API, "risk: read_only\noutput: file", "");

    assert_eq!(output(&project)["bytes"], 17 << 20);
    run(&project).exits(1).prints("larger than 100 MiB");
}

#[test]
fn check_explains_a_binding_that_cannot_carry_a_file() {
    let mistakes = indoc! {"
        http: {url: 'http://localhost/${{ args.scan }}'} => `args.scan` is a file
        http: {url: 'http://localhost', query: '${{ args }}'} => send it in `body`
        http: {url: 'http://localhost', paginate: {}}|output: file => cannot have `paginate`
        http: {url: 'http://localhost', method: HEAD}|output: file => has no body
        command: [a]|output: text|output_schema: {type: file} => remove `output`
        command: [a]|output: file|output_schema: {type: string} => is not `type: file`
        files: {root: in, action: read} => `action: write_file`
        files: {root: in, action: read}|output: file => `action: read_file`
    "};
    for line in mistakes.lines() {
        let (keys, message) = line.split_once(" => ").unwrap();
        let keys = format!("risk: read_only\n{TAKES_SCAN}\n{}", keys.replace('|', "\n"));
        project_with(SEND_SCAN, &keys)
            .cli("check")
            .exits(2)
            .prints(message);
    }

    let text_as_form =
        format!("risk: write\nhttp: {{url: 'http://localhost', {MULTIPART}, body: a}}");
    let project = project_with(CALL_API, &text_as_form);
    project
        .cli("check")
        .exits(2)
        .prints("must be a map of fields");
}
